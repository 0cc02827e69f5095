"""The density of whole rows: synthetic rows, filled gaps and anomalies."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from bayes.seeding import SeededBuilding, seeded_training
from flows import MAF, NSF, RealNVP
from priorflow.constraints import COUNT, Interval, StrOptions
from priorflow.density import blend, filling, layout
from priorflow.density.chain import Chain
from priorflow.density.codec import EncodedRows, TableCodec
from priorflow.density.fitting import Settings, Split, fit_flow
from priorflow.density.masking import Trainer
from priorflow.density.network import RowDensity, StateModel
from priorflow.density.support import check_inside, read_supports
from priorflow.density.tables import MaskedModel, as_row
from priorflow.estimators import keywords
from priorflow.estimators.base import TableEstimator
from priorflow.estimators.parameters import SHARED_CONSTRAINTS
from priorflow.likelihoods.weights import trimmed
from priorflow.members.networks.freezing import checked_device, state_arrays, with_state
from priorflow.plain import Floats
from priorflow.progress import Progress, Recorder
from priorflow.recipe import Validation
from priorflow.stack.folds import Splitter
from priorflow.table.copies import merged_weights
from priorflow.table.familiarity import Cause, Familiarity
from priorflow.table.frames import as_pandas
from priorflow.table.kinds import KINDS, base_kinds

MAX_MASKED_COLUMNS = 100

_LAYERS = ("lu", "actnorm", "batch_norm")
_OF_FLOWS = ("n_hidden", "bins", *_LAYERS, "mixture_components", "weight_decay")
_DRAWS_FOR_A_STUDENT, _STEPS_OF_A_STUDENT = 10_000, 1000
_MODELS = ("auto", "masked", "maf", "realnvp", "nsf", "nsf_coupling")
_MOST_VALIDATION_ROWS = 4000
_N_POINTS = 16
_SHARED = (
    *("hidden_size", "n_hidden", "learning_rate", "batch_size", "max_steps", "patience"),
    *("validation_fraction", "column_kinds", "device", "random_state"),
)


class DensityEstimator(DensityMixin, TableEstimator):
    """The joint distribution of a table's rows: score them, draw new ones, and fill their gaps.

    Categories, gaps and values that many rows share exactly (a constant column, a spike at zero)
    are scored by their probability. A rounded number is scored by its mass over the step.

    Parameters
    ----------
    model : "masked" is a network that predicts any cell from any others. It keeps round numbers
        and the rules that hold between columns. "nsf" (autoregressive splines), "nsf_coupling",
        "maf" and "realnvp" are flows of the numbers, given the categories. "auto" is the masked
        network, mixed with "nsf" if that helps on held-out rows; past 100 columns, "nsf" alone.
    n_blocks, hidden_size, n_hidden : the flow has `n_blocks` networks, each of `n_hidden + 1`
        hidden layers of `hidden_size`; the masked network has `n_blocks` residual blocks of that
        size. None, here and below, lets the estimator choose.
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

    Attributes
    ----------
    flow_share_ : the flow's weight in the mixture, from 0 to 1.

    >>> table = pd.DataFrame({"size": np.linspace(1, 2, 40) ** 3, "kind": ["a", "b"] * 20})
    >>> model = DensityEstimator(max_steps=10, random_state=0).fit(table)
    >>> model.score_samples(table).shape, list(model.sample(3).columns)
    ((40,), ['size', 'kind'])
    """

    _parameter_constraints: dict[str, Any] = {  # noqa: RUF012
        **{name: SHARED_CONSTRAINTS[name] for name in _SHARED},
        **{name: ["boolean"] for name in _LAYERS},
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
        *("_chain", "flow_share_"),
    )
    _chain: Chain | None = None
    _student: Chain | None = None
    _network: RowDensity | None
    _architecture: Any

    def __init__(
        self,
        model: str = "auto",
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
        X = as_pandas(X)
        frame, weights = self._read_training_table(X, self.column_kinds, sample_weight)
        kinds = base_kinds(self.column_kinds_)
        if "text" in kinds.values():
            raise ValueError("a density has no column kind 'text': drop it, or call it categorical")
        if self.model == "masked":
            _check_width(len(kinds), "model='masked'")
        supports = read_supports(self.column_support, kinds)
        check_inside(frame, supports, "X")
        weights = merged_weights(frame, kinds, None, weights)
        self._gives_frames = isinstance(X, pd.DataFrame)
        rng, recorder = np.random.default_rng(self._seed()), Recorder(callback)
        checked_device(self.device)
        self._warn_of_idle(validation_data is not None)
        used = np.flatnonzero(weights)
        everyone = training = Split(frame.iloc[used], trimmed(weights[used]))
        if validation_data is None:
            splitter = Splitter(Validation(fraction=self.validation_fraction), rng)
            training, held = map(everyone.take, splitter.hold_out(np.arange(len(used))))
        else:
            held_frame = self._read_table(validation_data)
            if not len(held_frame):
                raise ValueError("validation_data has no rows")
            check_inside(held_frame, supports, "validation_data")
            held = Split(held_frame, np.ones(len(held_frame)))
        held = held.take(rng.permutation(len(held.frame))[:_MOST_VALIDATION_ROWS])

        is_masked = self.model in ("auto", "masked") and len(kinds) <= MAX_MASKED_COLUMNS
        learned = everyone if is_masked else training
        self._codec = TableCodec.fit(learned.frame, kinds, supports)
        self._familiarity = Familiarity.fit(_centres(self._codec.encode(learned.frame)))
        self._chain = self._student = self._network = self._architecture = None
        if is_masked:
            nll = self._fit_masked(everyone, training, held, rng, recorder)
        else:
            self.flow_share_, nll = 1.0, self._fit_flow(training, held, rng, recorder)
        self._finish(recorder.checks, nll)
        return self

    def score_samples(self, X: Any) -> Floats:
        """(N,): each row's log-density in X's units, with dates in days.

        A gap in a column that had none in training is integrated out, roughly.
        """
        check_is_fitted(self)
        frame = self._read_table(X)
        if self._chain is None:
            return self._flow_log_prob(frame)
        of_chain = self._masked().log_prob(frame)
        if self._network is None:
            return of_chain
        return blend.mixed(of_chain, self._flow_log_prob(frame), self.flow_share_)

    def score(self, X: Any, y: None = None) -> float:
        """The mean log-density of the rows."""
        return float(self.score_samples(X).mean())

    def sample(
        self, n: int = 1, random_state: Any = None, *, given: Mapping[Any, Any] | None = None
    ) -> Any:
        """`n` new rows: a DataFrame if the training table was one, else an array.

        Numbers are rounded as the training values were. `given` fixes some columns, as in
        `{"region": "north", "age": 40}`, and the others are drawn to go with them. A condition
        that no row can meet raises `ValueError`.
        """
        check_is_fitted(self)
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be a whole number of rows, got {n!r}")
        if not isinstance(given, Mapping | None):
            raise TypeError(f"given must be a dict from column names to values, got {given!r}")
        rng = np.random.default_rng(random_state)
        if given := {str(name): value for name, value in (given or {}).items()}:
            row = self._read_table(as_row(given, list(self.column_kinds_)))
            frame = self._written(self._masked().draw_given(n, given, row, rng))
        else:
            frame = self._written(self._draw(n, rng))
        return frame if self._gives_frames else frame.to_numpy()

    def impute(self, X: Any, n_draws: int | None = None, random_state: Any = None) -> Any:
        """`X` with its gaps filled, and all else as it was: an array, or pandas' DataFrame.

        A number gets its median given the rest of its row, and a category its likeliest label.
        With `n_draws`, the answer is a list of that many tables whose gaps are drawn at random.

        >>> table = pd.DataFrame({"size": np.arange(60.0) % 2 + 1, "kind": ["a", "b"] * 30})
        >>> table["weight"] = np.linspace(1, 2, 60)
        >>> model = DensityEstimator(max_steps=10, random_state=0).fit(table)
        >>> model.impute(table[:2].assign(size=np.nan))["size"].tolist()
        [1.0, 2.0]
        """
        check_is_fitted(self)
        if n_draws is not None and (not isinstance(n_draws, Integral) or n_draws < 1):
            raise ValueError(f"n_draws must be None or a whole number from 1, got {n_draws!r}")
        X, rng, model = as_pandas(X), np.random.default_rng(random_state), self._masked()
        frame = self._read_table(X)
        is_gap = filling.gaps(frame)
        rows = np.flatnonzero(is_gap.any(1))
        tables = model.fill(frame.iloc[rows], is_gap[rows], n_draws, rng)
        filled = [filling.filled(X, is_gap, self._written(table)) for table in tables]
        return filled[0] if n_draws is None else filled

    def cell_anomalies(self, X: Any) -> pd.DataFrame:
        """(N, columns): how odd each cell is, as −log₁₀ of the chance of one as extreme.

        So 3 means one in a thousand, whatever the column's kind and units. The chance is taken
        alone and given the rest of the row, and the smaller one counts.
        """
        check_is_fitted(self)
        frame = self._read_table(X)
        return pd.DataFrame(self._masked().surprises(frame), frame.index, frame.columns)

    def anomaly_scores(self, X: Any) -> Floats:
        """(N,): how odd each row is, on the scale of `cell_anomalies`. Higher is odder.

        It is −log₁₀ of the harmonic mean of the cells' chances, which the oddest cell rules.
        """
        cells = self.cell_anomalies(X).to_numpy() * math.log(10)
        return (logsumexp(cells, 1) - math.log(cells.shape[1])) / math.log(10)

    def is_unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        """(N,): True for a row with numbers far from the training rows', or a new level or gap."""
        return self._are_unfamiliar(X)

    def _causes(self, X: Any) -> Iterator[Cause]:
        frame = self._read_table(X)
        names = [name for name, column in self._codec.columns.items() if column.has_coordinate]
        yield from self._familiarity.causes(_centres(self._codec.encode(frame)), names)
        yield from self._codec.causes(frame)

    def _warn_of_idle(self, has_validation_data: bool) -> None:
        reasons: list[tuple[tuple[str, ...], str]] = []
        if has_validation_data:
            reasons.append(keywords.IDLE_FRACTION)
        if self.model == "masked":
            reasons.append((_OF_FLOWS, "model='masked' has no such flow"))
        elif self.model in ("maf", "realnvp"):
            reasons.append((("bins",), f"model={self.model!r} has no splines"))
        keywords.warn_of_idle(self, reasons)

    def _fit_masked(
        self, everyone: Split, training: Split, held: Split, rng: Generator, recorder: Recorder
    ) -> float:
        """Fit the chain, and a flow if one may help. Returns the held rows' NLL."""
        trainer = Trainer(self._codec, everyone, self._settings(), rng)
        best_step, self.flow_share_ = trainer.fit(training, held, recorder), 0.0
        log_probs = MaskedModel(self._codec, trainer.chain()).log_prob(held.frame)
        if self.model == "auto" and blend.suits_a_flow(trainer.layout):
            self._fit_flow(training, held, rng, recorder)
            of_flow = self._flow_log_prob(held.frame)
            self.flow_share_ = blend.best_share(log_probs, of_flow, held.weights)
            log_probs = blend.mixed(log_probs, of_flow, self.flow_share_)
        if not self.flow_share_:
            self._network = self._architecture = None
        if training is not everyone:
            trainer.refit(everyone, best_step)
        self._chain = trainer.chain()
        return -float(np.average(log_probs, weights=held.weights))

    def _fit_flow(self, training: Split, held: Split, rng: Generator, recorder: Recorder) -> float:
        self._architecture, device = self._choose_architecture(), torch.device(self.device)
        with SeededBuilding(int(rng.integers(2**31))):
            self._network = network = self._build_network(_N_POINTS).to(device, torch.float32)
        with seeded_training(int(rng.integers(2**31)), device):
            return fit_flow(network, self._codec, training, held, self._settings(), recorder)

    def _settings(self) -> Settings:
        return Settings(*(getattr(self, name) for name in Settings._fields))

    def _flow_log_prob(self, frame: pd.DataFrame) -> Floats:
        rows = self._codec.encode(frame).to(self.device, torch.float64)
        with torch.no_grad():
            return self._in_float64().log_prob(rows).cpu().numpy()

    def _independent_log_probs(self, frame: pd.DataFrame) -> Floats:
        if self._chain is not None:
            return layout.independent_log_prob(self._codec, self._chain.layout.variables, frame)
        drawn = self._draw_from_flow(_DRAWS_FOR_A_STUDENT, np.random.default_rng(0))
        variables = layout.fit_variables(self._codec, drawn)
        return layout.independent_log_prob(self._codec, variables, frame)

    def _draw(self, n: int, rng: Generator) -> pd.DataFrame:
        if self._chain is None:
            return self._draw_from_flow(n, rng)
        model, n_due = self._masked(), rng.binomial(n, self.flow_share_)
        parts: list[pd.DataFrame] = []
        # A flow knows no rules, so it draws again for each row that breaks one.
        while n_due and len(parts) < self._chain.most_redraws:
            drawn = self._draw_from_flow(n_due, rng)
            parts.append(drawn[model.keeps_the_rules(drawn)])
            n_due -= len(parts[-1])
        parts.append(model.draw(n - sum(map(len, parts)), rng))
        frame = pd.concat([part for part in parts if len(part)] or parts[-1:])
        return frame.iloc[rng.permutation(n)].reset_index(drop=True)

    def _draw_from_flow(self, n: int, rng: Generator) -> pd.DataFrame:
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))
        with torch.no_grad():
            states, coordinates = self._in_float64().sample(n, generator)
        return self._codec.decode(states.cpu(), coordinates.cpu(), rng)

    def _written(self, frame: pd.DataFrame) -> pd.DataFrame:
        kinds = self.column_kinds_
        return pd.DataFrame({name: KINDS[kind].write(frame[name]) for name, kind in kinds.items()})

    def _masked(self) -> MaskedModel:
        """A flow has no conditionals, so on first need a masked network learns from its draws."""
        if (chain := self._chain or self._student) is None:
            _check_width(self.n_features_in_, "conditioning on cells")
            rng = np.random.default_rng(0)
            drawn = self._draw_from_flow(_DRAWS_FOR_A_STUDENT, rng)
            rows = Split(drawn, np.ones(len(drawn)))
            n_steps = min(self.max_steps or _STEPS_OF_A_STUDENT, _STEPS_OF_A_STUDENT)
            trainer = Trainer(self._codec, rows, Settings(), rng)
            trainer.train(rows, n_steps, trainer.rate)
            chain = self._student = trainer.chain()
        return MaskedModel(self._codec, chain)

    def _in_float64(self) -> RowDensity:
        """A private copy in which rounding no longer ties a row's score to its batch."""
        assert self._network is not None
        return copy.deepcopy(self._network).to(self.device, torch.float64)

    def _choose_architecture(self) -> dict[str, Any]:
        """The flow's keywords. They are saved, so that files outlive a change of defaults."""
        n_columns, is_spline = self._codec.n_coordinates, self.model not in ("maf", "realnvp")
        n_components = self.mixture_components
        if n_components is None and n_columns == 1 and not is_spline:
            n_components = 5
        return {
            "n_blocks": self.n_blocks or (3 if self.model in ("auto", "nsf") else 5),
            "hidden_size": self.hidden_size or max(64, min(2 * n_columns, 512), n_columns),
            "n_hidden": 1 if self.n_hidden is None else self.n_hidden,
            "cond_label_size": sum(self._codec.state_counts) or None,
            **{name: getattr(self, name) for name in _LAYERS},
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
        flow = self._build_flow(n_columns) if n_columns else None
        return RowDensity(state_model, flow, n_columns, n_points)

    def _state(self) -> dict[str, Any]:
        arrays = None if self._network is None else state_arrays(self._network)
        return super()._state() | {"network": arrays}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore({"_chain": None, "flow_share_": 1.0} | state)  # earlier files are flows
        self._student = self._network = None
        if not 0 <= self.flow_share_ <= 1:
            raise ValueError("the flow's share is impossible")
        if not self.flow_share_:
            return
        with SeededBuilding():
            network = self._build_network(len(state["network"]["points"]))
            self._network = with_state(network, state["network"]).float()


def _check_width(n_columns: int, what: str) -> None:
    if n_columns > MAX_MASKED_COLUMNS:
        raise ValueError(f"{what} takes up to {MAX_MASKED_COLUMNS} columns, got {n_columns}")


def _centres(rows: EncodedRows) -> NDArray[np.float32]:
    """(N, max(D, 1)): the coordinates, with zero for those that a row lacks."""
    centres = (rows.low + rows.width / 2).nan_to_num().float().numpy()
    return centres if centres.shape[1] else np.zeros((len(centres), 1), np.float32)
