"""The density of whole rows, by a normalizing flow."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from bayes.seeding import SeededBuilding, seeded_training
from flows import MAF, NSF, RealNVP
from priorflow.constraints import COUNT, Interval, StrOptions
from priorflow.density.codec import EncodedRows, TableCodec
from priorflow.density.fitting import WeightedRows, fit_density
from priorflow.density.network import RowDensity, StateModel
from priorflow.density.support import check_inside, read_supports
from priorflow.estimators import keywords
from priorflow.estimators.base import TableEstimator
from priorflow.estimators.supervised import SHARED_CONSTRAINTS
from priorflow.likelihoods.weights import trimmed
from priorflow.members.networks.freezing import checked_device, state_arrays, with_state
from priorflow.progress import Progress
from priorflow.recipe import Validation
from priorflow.stack.folds import Splitter
from priorflow.table.copies import merged_weights
from priorflow.table.familiarity import Cause, Familiarity
from priorflow.table.frames import as_pandas
from priorflow.table.kinds import KINDS, base_kinds

_MODELS = ("maf", "realnvp", "nsf", "nsf_coupling")
_MOST_VALIDATION_ROWS = 4000
_N_POINTS = 16
_SHARED = (
    *("hidden_size", "n_hidden", "learning_rate", "batch_size", "max_steps", "patience"),
    *("validation_fraction", "column_kinds", "device", "random_state"),
)


class DensityEstimator(DensityMixin, TableEstimator):
    """The joint distribution of a table's rows: score them, or draw new ones.

    Numbers and dates are modelled by a flow, given the rest of the row. Categories, gaps and values
    that many rows share exactly (a constant column, a spike at zero) get probabilities from an
    autoregressive network. A column on a grid is dequantised, and scored by its bin's mass over the
    step.

    Parameters
    ----------
    model : "nsf" (autoregressive splines), "nsf_coupling", "maf" or "realnvp".
    n_blocks, hidden_size, n_hidden : the flow has `n_blocks` networks, each of `n_hidden + 1`
        hidden layers of `hidden_size`. None, here and below, lets the estimator choose.
    bins : the pieces of each spline.
    lu, actnorm, batch_norm : the layers that follow each block.
    mixture_components : ends the flow in a mixture-of-Gaussians MADE; 0 for none. By default only
        an affine flow of one column has it, since that would otherwise be a single Gaussian.
    learning_rate, batch_size, max_steps : for Adam, whose rate warms up and then falls to zero.
    weight_decay : half of this, times the flow's squared weights, is added to the mean NLL. By
        default D² / 4N for D columns in the flow and N training rows, and at most 0.05.
    patience : stop after this many of the 25 validation checks without a gain. The best weights
        are kept.
    validation_fraction : the share of rows held out, unless `fit` gets `validation_data`.
    column_kinds : overrules the inferred kinds, as in `{"zip": "categorical"}`.
    column_support : bounds of numeric columns, as in `{"share": (0, 1), "price": (0, None)}`.
        A row outside them scores `-inf`, and none is drawn there.

    >>> table = pd.DataFrame({"size": np.linspace(1, 2, 40) ** 3, "kind": ["a", "b"] * 20})
    >>> model = DensityEstimator(max_steps=10, random_state=0).fit(table)
    >>> model.score_samples(table).shape, list(model.sample(3).columns)
    ((40,), ['size', 'kind'])
    """

    _parameter_constraints: dict[str, Any] = {  # noqa: RUF012
        **{name: SHARED_CONSTRAINTS[name] for name in _SHARED},
        **{name: ["boolean"] for name in ("lu", "actnorm", "batch_norm")},
        "model": [StrOptions(set(_MODELS))],
        "n_blocks": COUNT,
        "column_support": [dict, None],
        "weight_decay": [Interval(Real, 0, None, closed="left"), None],
        "bins": [Interval(Integral, 2, None, closed="left")],
        "mixture_components": [Interval(Integral, 0, None, closed="left"), None],
    }

    _saved: ClassVar[tuple[str, ...]] = (
        *TableEstimator._saved,
        *("_codec", "_familiarity", "_architecture", "_gives_frames"),
    )

    def __init__(
        self,
        model: str = "nsf",
        *,
        n_blocks: int | None = None,
        hidden_size: int | None = None,
        n_hidden: int | None = None,
        bins: int = 8,
        lu: bool = True,
        actnorm: bool = False,
        batch_norm: bool = False,
        mixture_components: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        max_steps: int | None = None,
        patience: int | None = None,
        validation_fraction: float = 0.2,
        column_kinds: dict[Any, str] | None = None,
        column_support: dict[Any, tuple[float | None, float | None]] | None = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.n_blocks = n_blocks
        self.hidden_size = hidden_size
        self.n_hidden = n_hidden
        self.bins = bins
        self.lu = lu
        self.actnorm = actnorm
        self.batch_norm = batch_norm
        self.mixture_components = mixture_components
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.column_kinds = column_kinds
        self.column_support = column_support
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: None = None,
        sample_weight: Any = None,
        *,
        validation_data: Any = None,
        callback: Callable[[Progress], None] | None = None,
    ) -> "DensityEstimator":
        """Fit to the rows of `X`. `validation_data` is a table like it; `y` is ignored."""
        self._validate_params()
        frame = self._read_training_table(X, self.column_kinds)
        weights = self._read_weights(sample_weight, len(frame))
        kinds = base_kinds(self.column_kinds_)
        if "text" in kinds.values():
            raise ValueError("a density has no column kind 'text': drop it, or call it categorical")
        supports = read_supports(self.column_support, kinds)
        check_inside(frame, supports, "X")
        weights = merged_weights(frame, kinds, None, weights)
        self._gives_frames = isinstance(as_pandas(X), pd.DataFrame)
        rng, device = np.random.default_rng(self._seed()), checked_device(self.device)
        if not self.model.startswith("nsf"):
            keywords.warn_of_idle(self, [(("bins",), f"model={self.model!r} has no splines")])
        training = np.flatnonzero(weights)
        if validation_data is None:
            training, held = Splitter(Validation(fraction=self.validation_fraction), rng).hold_out(
                training
            )
            held_frame, held_weights = frame.iloc[held], weights[held]
        else:
            keywords.warn_of_idle(self, [keywords.IDLE_FRACTION])
            held_frame = self._read_table(validation_data)
            held_weights = np.ones(len(held_frame))
            if not len(held_frame):
                raise ValueError("validation_data has no rows")
            check_inside(held_frame, supports, "validation_data")
        frame = frame.iloc[training]
        self._codec = TableCodec.fit(frame, kinds, supports)
        rows = self._codec.encode(frame)
        self._familiarity = Familiarity.fit(_centres(rows))
        chosen = rng.permutation(len(held_frame))[:_MOST_VALIDATION_ROWS]
        held_rows = self._codec.encode(held_frame).take(torch.from_numpy(chosen))

        self._architecture = self._choose_architecture()
        with SeededBuilding(int(rng.integers(2**31))):
            network = self._build_network(_N_POINTS).to(device, torch.float32)
        with seeded_training(int(rng.integers(2**31)), device):
            history = fit_density(
                network,
                WeightedRows(rows, trimmed(weights[training])),
                WeightedRows(held_rows, trimmed(held_weights[chosen])),
                self.get_params(),
                callback,
            )
        self._network = network
        self._finish(history, min(check.validation_loss for check in history))
        return self

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """(N,): each row's log-density in X's units, with dates in days.

        A gap in a column that had none in training is integrated out, roughly.
        """
        rows = self._encode(X).to(self.device, torch.float64)
        with torch.no_grad():
            return self._in_float64().log_prob(rows).cpu().numpy()

    def score(self, X: Any, y: None = None) -> float:
        """The mean log-density of the rows."""
        return float(self.score_samples(X).mean())

    def sample(self, n: int = 1, random_state: Any = None) -> Any:
        """`n` new rows: a DataFrame if the training table was one, else an array.

        Numbers are rounded as the training values were, and on a grid stay within their range.
        """
        check_is_fitted(self)
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be a whole number of rows, got {n!r}")
        rng = np.random.default_rng(random_state)
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))
        with torch.no_grad():
            states, coordinates = self._in_float64().sample(n, generator)
        frame = self._codec.decode(states.cpu(), coordinates.cpu(), rng)
        frame = pd.DataFrame(
            {n: KINDS[kind].write(frame[n]) for n, kind in self.column_kinds_.items()}
        )
        return frame if self._gives_frames else frame.to_numpy()

    def is_unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        """(N,): True for a row with numbers far from the training rows', or a new level or gap."""
        return self._are_unfamiliar(X)

    def _causes(self, X: Any) -> Iterator[Cause]:
        frame = self._read_table(X)
        names = [name for name, column in self._codec.columns.items() if column.has_coordinate]
        yield from self._familiarity.causes(_centres(self._codec.encode(frame)), names)
        yield from self._codec.causes(frame)

    def _encode(self, X: Any) -> EncodedRows:
        check_is_fitted(self)
        return self._codec.encode(self._read_table(X))

    def _in_float64(self) -> RowDensity:
        """A private copy in which rounding no longer ties a row's score to its batch."""
        return copy.deepcopy(self._network).to(self.device, torch.float64)

    def _choose_architecture(self) -> dict[str, Any]:
        """The flow's keywords. They are saved, so that files outlive a change of defaults."""
        n_columns, is_spline = self._codec.n_coordinates, self.model.startswith("nsf")
        n_components = self.mixture_components
        if n_components is None and n_columns == 1 and not is_spline:
            n_components = 5
        return {
            "n_blocks": self.n_blocks or (3 if self.model == "nsf" else 5),
            "hidden_size": self.hidden_size or max(64, min(2 * n_columns, 512), n_columns),
            "n_hidden": 1 if self.n_hidden is None else self.n_hidden,
            "cond_label_size": sum(self._codec.state_counts) or None,
            "lu": self.lu,
            "actnorm": self.actnorm,
            "batch_norm": self.batch_norm,
            "mixture_components": n_components or None,
        }

    def _build_flow(self, n_columns: int) -> nn.Module:
        """A module with `log_prob(z)`, or `log_prob(z, y)` if there is a `cond_label_size`."""
        spline_flow = partial(NSF, bins=self.bins, coupling=self.model == "nsf_coupling")
        family: Any = {"maf": MAF, "realnvp": RealNVP}.get(self.model, spline_flow)
        return family(input_size=n_columns, **self._architecture)

    def _build_network(self, n_points: int) -> RowDensity:
        counts, n_columns = self._codec.state_counts, self._codec.n_coordinates
        state_model = StateModel(counts, self._architecture["hidden_size"]) if counts else None
        return RowDensity(
            state_model, self._build_flow(n_columns) if n_columns else None, n_columns, n_points
        )

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"network": state_arrays(self._network)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        with SeededBuilding():
            network = self._build_network(len(state["network"]["points"]))
            self._network = with_state(network, state["network"]).float()


def _centres(rows: EncodedRows) -> NDArray[np.float32]:
    """(N, max(D, 1)): the coordinates, with zero for those that a row lacks."""
    centres = (rows.low + rows.width / 2).nan_to_num().float().numpy()
    return centres if centres.shape[1] else np.zeros((len(centres), 1), np.float32)
