"""The fit that `Regressor` and `Classifier` share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from bayes import quantile_knots
from priorflow.estimators.base import TableEstimator
from priorflow.fitting import Examples, Fit
from priorflow.heads.base import Head
from priorflow.networks import Blueprint
from priorflow.plan import FLOW_MODELS, make_plan
from priorflow.posterior import Posterior
from priorflow.table.encoder import Encoder, Floats, Rows
from priorflow.table.familiarity import Familiarity
from priorflow.training import Progress

_MOST_VALIDATION_ROWS = 4000
_MOST_VALIDATION_OUTPUTS = 500_000  # rows times the head's parameters
_WANTED_VALIDATION_ROWS = 50
_MOST_FOLDS = 3
_ROWS_FOR_KNOTS = 100_000

COUNT = [Interval(Integral, 1, None, closed="left"), None]
POSITIVE = Interval(Real, 0, None, closed="neither")
SHARED_CONSTRAINTS = {
    "preset": [StrOptions({"default", "fast"})],
    "embedding": [StrOptions({"auto", "none"})],
    "n_members": COUNT,
    "hidden_size": COUNT,
    "n_hidden": [Interval(Integral, 0, None, closed="left"), None],
    "dropout": [Interval(Real, 0, 1, closed="left"), None],
    "weight_uncertainty": ["boolean"],
    "prior_sigma_1": [POSITIVE],
    "prior_sigma_2": [POSITIVE],
    "prior_pi": [Interval(Real, 0, 1, closed="both"), None],
    "kl_weight": [Interval(Real, 0, None, closed="left"), None],
    "learning_rate": [POSITIVE, None],
    "batch_size": COUNT,
    "max_steps": COUNT,
    "patience": COUNT,
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "column_kinds": [dict, None],
    "crossed_columns": [list, tuple, None],
    "device": [str, torch.device],
    "random_state": ["random_state"],
}


class SupervisedEstimator(TableEstimator, ABC):
    """Table → encoder → networks → head. A subclass says what its target is."""

    model: str
    dropout: float | None
    crossed_columns: list[tuple[str, str]] | None

    @abstractmethod
    def _read_target(self, y: Any) -> NDArray[Any]:
        """`y`, checked, as an array with one entry for each row."""

    @abstractmethod
    def _learn_target(self, y: NDArray[Any]) -> Floats:
        """Note what the training targets are like, and sum each up in a few numbers, (N, T)."""

    @abstractmethod
    def _cells(self, y: NDArray[Any]) -> tuple[NDArray[Any], Floats]:
        """What the head scores, (N, c), and what to add to its log-likelihoods, (N,)."""

    @abstractmethod
    def _make_head(self) -> Head: ...

    def is_unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        """(N,): True for a row unlike the training rows, whose prediction deserves less trust.

        That is a number well outside their range, a combination of numbers that they do not show,
        a new category, or a gap in a column that had none.
        """
        outside = self._encode(X).numbers[:, : len(self._familiarity.whitening)]
        is_new = self._encoder.has_unseen_level(self._read_table(X))
        return self._familiarity.is_outside(outside) | is_new

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _encode(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._encoder.encode(self._read_table(X))

    def _read_training_set(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[pd.DataFrame, NDArray[Any], Floats]:
        frame = self._read_training_table(X)
        if self.dropout and self.model in ("bayesian_mlp", "wide"):
            raise ValueError(f"model={self.model!r} has no dropout")
        if self.crossed_columns and self.model != "wide":
            raise ValueError("crossed_columns is for model='wide'")
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if isinstance(y, pd.Series) and y.name is not None:
            self.target_name_ = str(y.name)
        return frame, self._matching(frame, y), self._read_weights(sample_weight, len(frame))

    def _matching(self, frame: pd.DataFrame, y: Any) -> NDArray[Any]:
        targets = self._read_target(y)
        if len(targets) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}")
        return targets

    def _fit_posterior(
        self,
        frame: pd.DataFrame,
        y: NDArray[Any],
        weights: Floats,
        validation_data: tuple[Any, Any] | None,
        callback: Callable[[Progress], None] | None,
        rng: np.random.Generator,
    ) -> tuple[list[Progress], float]:
        """Fit to the rows that have a weight. Returns the history and the held-out NLL."""
        training = np.flatnonzero(weights)
        held_out: tuple[pd.DataFrame, NDArray[Any], Floats | None] | None = None
        if validation_data is not None:
            held_frame = self._read_table(validation_data[0])
            if not len(held_frame):
                raise ValueError("validation_data has no rows")
            held_out = held_frame, self._matching(held_frame, validation_data[1]), None
        elif self.model != "ensemble":
            training, rest = self._hold_out(training, rng)
            held_out = frame.iloc[rest], y[rest], weights[rest]
        if len(training) < len(frame):
            frame, y, weights = frame.iloc[training], y[training], weights[training]

        signal = self._learn_target(y)
        self._encoder, rows = Encoder.fit(frame, self.column_kinds_, signal, rng)
        self._familiarity = Familiarity.fit(rows.numbers[:, : max(1, len(self._encoder.numbers))])
        examples = self._examples(rows, y, weights)
        head = self._make_head()
        plan = make_plan(self.get_params(), len(frame), self._encoder.n_numbers, head)
        most_rows = min(_MOST_VALIDATION_ROWS, _MOST_VALIDATION_OUTPUTS // head.n_params)
        if held_out is None:
            folds = self._folds(len(frame), most_rows, _MOST_FOLDS if plan.n_finalists else 1, rng)
        else:
            extra = self._examples(self._encoder.encode(held_out[0]), *held_out[1:])
            examples = Examples(*map(torch.cat, zip(examples, extra, strict=True)))
            folds = len(frame) + rng.permutation(len(held_out[0]))[None, :most_rows]

        sample = torch.from_numpy(rows.numbers[:: len(frame) // _ROWS_FOR_KNOTS + 1])
        knots = quantile_knots(sample, plan.n_knots)
        posterior = Posterior(head, knots, plan.n_draws, int(rng.integers(2**31)))
        self._posterior = posterior.to(self.device, torch.float32)
        blueprint = Blueprint(
            kind="ensemble" if self.model in FLOW_MODELS else self.model,
            n_numbers=self._encoder.n_numbers,
            n_levels=self._encoder.n_levels,
            n_outputs=head.n_params,
            hidden_dims=plan.hidden_dims,
            prior=plan.prior,
            crosses=[
                (self._encoder.position(str(a)), self._encoder.position(str(b)))
                for a, b in self.crossed_columns or ()
            ],
        )
        held = torch.from_numpy(folds).to(self.device)
        fit = Fit(self._posterior, blueprint, plan, examples, len(frame), held, callback)
        nll = fit.run()
        self._posterior.eval()
        return fit.history, nll

    def _folds(
        self, n_rows: int, most_rows: int, most_folds: int, rng: np.random.Generator
    ) -> NDArray[np.intp]:
        """Disjoint held-out sets, (K, n): more than one only if one would be too small to judge."""
        size = min(max(1, round(n_rows * self.validation_fraction)), n_rows - 1)
        size = min(size, most_rows)
        n_folds = min(math.ceil(_WANTED_VALIDATION_ROWS / size), most_folds, n_rows // size)
        return rng.permutation(n_rows)[: n_folds * size].reshape(n_folds, size)

    def _examples(self, rows: Rows, y: NDArray[Any], weights: Floats | None) -> Examples:
        weights = np.ones(len(y)) if weights is None else weights / weights.mean()
        tensors = map(torch.from_numpy, (*rows, *self._cells(y), weights))
        return Examples(
            *(t.to(self.device, torch.float32 if t.is_floating_point() else None) for t in tensors)
        )

    def _state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state, tensors = super()._state()
        state |= {"encoder": self._encoder.to_json(), "posterior": self._posterior.to_json()}
        tensors |= self._posterior.state_dict(prefix="posterior.")
        for name, array in vars(self._familiarity).items():
            tensors[f"familiarity.{name}"] = torch.from_numpy(array.copy())
        return state, tensors

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

        super()._restore(state, tensors)
        self._encoder = Encoder.from_json(state["encoder"])
        self._familiarity = Familiarity(**{n: t.numpy() for n, t in under("familiarity.").items()})
        head = self._make_head()
        self._posterior = Posterior.restore(head, state["posterior"], under("posterior."))
