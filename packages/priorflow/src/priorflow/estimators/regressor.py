"""The estimator for numeric targets."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from priorflow.distributions.joint import JointPredictive
from priorflow.distributions.predictive import Predictive
from priorflow.distributions.predictor import Constant
from priorflow.ensemble.folds import Splitter
from priorflow.estimators.supervised import SHARED_CONSTRAINTS, SupervisedEstimator
from priorflow.members import Member
from priorflow.members.networks.member import COUNT, POSITIVE
from priorflow.members.networks.outputs import FLOW_MODELS
from priorflow.members.task import Examples
from priorflow.outcome.marginal import summarise
from priorflow.outcome.observed import Observed
from priorflow.outcome.screening import screen
from priorflow.outcome.target import Target, detect_grid_step
from priorflow.plain import Floats
from priorflow.progress import Progress
from priorflow.table.rows import Rows
from priorflow.table.schema import read_numbers

MAX_TARGETS = 100


class Regressor(RegressorMixin, SupervisedEstimator):
    """A predictive distribution of a numeric target, or of several jointly, for each row.

    A parameter left at None is chosen from the table's size or its held-out rows.

    Args:
        model: `ensemble`, one `bayesian_mlp`, the linear `wide` model, or a conditional flow:
            `maf`, `realnvp` or `nsf`.
        preset: `fast` trains fewer members, and the networks once, for fewer steps.
        members: what the ensemble stacks, from `priorflow.members`, as objects or by name. The
            keywords from `head` to `patience` are those of its networks.
        head: `gaussian`, `mixture` or `spline`. `auto` is the mixture for the ensemble, and the
            Gaussian for the other networks.
        embedding: `none` feeds the ensemble plain numbers, without their embeddings.
        n_members: how many settings of the networks compete in their first round.
        hidden_size, n_hidden: the width and number of the hidden layers.
        n_blocks: the depth of a flow, or the number of splines in the spline head.
        dropout, kl_weight: one value for all members, in place of the ensemble's own choice. The
            loss of a row is its NLL + `kl_weight` · KL / rows, so 1 is the plain ELBO.
        weight_uncertainty: False trains point estimates, with no prior.
        prior_sigma_1, prior_sigma_2, prior_pi: the scale-mixture prior. `prior_pi=1` is a Gaussian,
            and is the ensemble's default; the other networks' is 0.8.
        learning_rate, batch_size, max_steps: Adam's peak rate, and its batches, for each round.
        patience: stop after this many validation checks without a gain, and keep the best weights.
        validation_fraction: the share of rows to hold out, unless `fit` gets `validation_data`.
        support: `(low, high)`, either of which may be None. No mass is put outside.
        grid: `auto` detects a target on a grid; None rules it out, and a number is its step.
        conformal: set aside `validation_fraction` of the rows, to give `interval` a guarantee.
        column_kinds: `numeric`, `categorical` or `date` by column name, where the guess is wrong.
        crossed_columns: pairs of column names whose interaction the `wide` model learns.

    Attributes:
        member_weights_: each kind of member's weight in the stack, by name.
        history_: a dict for each validation check of the networks, with the fields of `Progress`.
        validation_nll_: the NLL of the held-out rows, in the target's units.
        column_kinds_, grid_step_, target_name_: what was made of the table.
        metadata_: a dict for notes of your own, saved with the model as JSON.

    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"dose": rng.uniform(size=200), "site": rng.choice(["a", "b"], 200)})
    >>> y = 3 * X["dose"] + rng.normal(scale=0.1, size=200)
    >>> model = Regressor(preset="fast", max_steps=100, random_state=0).fit(X, y)
    >>> low, high = model.predict_dist(X).interval(0.9)
    >>> bool(((low <= y) & (y <= high)).mean() > 0.8)
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "model": [StrOptions({"ensemble", "bayesian_mlp", "wide", *FLOW_MODELS})],
        "head": [StrOptions({"auto", "gaussian", "mixture", "spline"})],
        "n_blocks": COUNT,
        "support": [tuple, list, None],
        "grid": [StrOptions({"auto"}), POSITIVE, None],
        "conformal": ["boolean"],
    }

    _saved: ClassVar[tuple[str, ...]] = (
        *SupervisedEstimator._saved,
        *("_targets", "_marginal", "_is_column", "_conformal_tails"),
    )

    def __init__(
        self,
        model: str = "ensemble",
        *,
        preset: str = "default",
        members: Sequence[Member | str] | None = None,
        head: str = "auto",
        embedding: str = "auto",
        n_members: int | None = None,
        hidden_size: int | None = None,
        n_hidden: int | None = None,
        n_blocks: int | None = None,
        dropout: float | None = None,
        weight_uncertainty: bool = True,
        prior_sigma_1: float = 1.0,
        prior_sigma_2: float = 0.002,
        prior_pi: float | None = None,
        kl_weight: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        max_steps: int | None = None,
        patience: int | None = None,
        validation_fraction: float = 0.2,
        support: tuple[float | None, float | None] | None = None,
        grid: str | float | None = "auto",
        conformal: bool = False,
        column_kinds: dict[Any, str] | None = None,
        crossed_columns: list[tuple[str, str]] | None = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.preset = preset
        self.members = members
        self.head = head
        self.embedding = embedding
        self.n_members = n_members
        self.hidden_size = hidden_size
        self.n_hidden = n_hidden
        self.n_blocks = n_blocks
        self.dropout = dropout
        self.weight_uncertainty = weight_uncertainty
        self.prior_sigma_1 = prior_sigma_1
        self.prior_sigma_2 = prior_sigma_2
        self.prior_pi = prior_pi
        self.kl_weight = kl_weight
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.support = support
        self.grid = grid
        self.conformal = conformal
        self.column_kinds = column_kinds
        self.crossed_columns = crossed_columns
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation_data: tuple[Any, Any] | None = None,
        callback: Callable[[Progress], None] | None = None,
    ) -> "Regressor":
        """Learn from `X`, a DataFrame or (N, columns) array, and `y`, (N,) or (N, T).

        `validation_data`, a pair like `X` and `y`, is used in place of held-out rows, and never
        trained on. `callback` gets a `Progress` at each validation check.
        """
        frame, targets, weights = self._read_training_set(X, y, sample_weight)
        self._is_column = len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) == 2
        if targets.shape[1] > 1 and (self.conformal or self.support is not None):
            raise ValueError("conformal and support need a single target")
        self._conformal_tails, used = None, np.flatnonzero(weights)
        screened, splitter = targets.copy(), Splitter(self.validation_fraction, self._generator())
        for position, column in enumerate(targets[used].T):
            name = self.target_name_ or ("y" if targets.shape[1] == 1 else f"y{position}")
            screened[used, position] = screen(column, name, frame.index[used])
        if self.conformal:
            if len(used) < 3:
                raise ValueError("conformal=True needs at least 3 rows")
            calibration = splitter.hold_out(used).held
            weights[calibration] = 0
        outcome = self._fit_members(frame, screened, weights, splitter, validation_data, callback)
        if self.conformal:
            rows = self._encoder.encode(frame.iloc[calibration])
            dist = Predictive(self._predictor, rows, self._targets[0])
            self._conformal_tails = dist.tails(targets[calibration, 0])
        self._finish(*outcome)
        return self

    def predict(self, X: Any) -> Floats:
        """The predictive means: (N,), or (N, T) if `y` had columns."""
        mean = self.predict_dist(X).mean
        return mean[:, None] if self._is_column and mean.ndim == 1 else mean

    def predict_dist(self, X: Any) -> Any:
        """Each row's distribution: a `Predictive`, or for several targets a `JointPredictive`."""
        rows = self._encode(X)
        if len(self._targets) > 1:
            return JointPredictive(self._predictor, rows, self._targets)
        return Predictive(self._predictor, rows, self._targets[0], self._conformal_tails)

    def baseline_dist(self, n_rows: int) -> Predictive:
        """The training targets' own distribution, `n_rows` times: the answer without features."""
        check_is_fitted(self)
        if len(self._targets) > 1:
            raise ValueError("baseline_dist needs a single target")
        nothing = np.zeros((n_rows, 1), np.float32), np.zeros((n_rows, 0), np.int32)
        rows = Rows(*nothing, [], np.zeros((2, 1)))
        return Predictive(Constant(self._marginal), rows, self._targets[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def grid_step_(self) -> float | None:
        """The step of the (first) target's grid, or None if it is continuous."""
        return self._targets[0].grid_step

    def _bounds(self) -> tuple[float, float]:
        low, high = self.support if self.support and len(self.support) == 2 else (None, None)
        bounds = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        if not bounds[0] < bounds[1] or (self.support is not None and len(self.support) != 2):
            raise ValueError(f"support must be (low, high) with low < high, got {self.support!r}")
        return bounds

    def _read_target(self, y: Any) -> Floats:
        if isinstance(y, pd.Series):
            y = y.to_frame("y" if y.name is None else y.name)
        elif not isinstance(y, pd.DataFrame):
            y = pd.DataFrame(np.asarray(y))
            y.columns = ["y"] if y.shape[1] == 1 else [f"y{column}" for column in y.columns]
        if not 0 < y.shape[1] <= MAX_TARGETS:
            raise ValueError(f"y must have from 1 to {MAX_TARGETS} columns, got {y.shape[1]}")
        values = np.stack([read_numbers(column) for _, column in y.items()], 1)
        low, high = self._bounds()
        for is_bad, problem in (
            (np.isnan(values), "is missing (NaN)"),
            ((values < low) | (values > high), f"is outside the support ({low:g}, {high:g})"),
        ):
            if is_bad.any():
                row, column = np.argwhere(is_bad)[0]
                raise ValueError(
                    f"the target {y.columns[column]!r} {problem} in row {y.index[row]}"
                )
        return values

    def _learn_target(self, y: Floats) -> Floats:
        self._targets = [
            Target.fit(
                column,
                detect_grid_step(column) if isinstance(self.grid, str) else self.grid,
                self._bounds(),
            )
            for column in y.T
        ]
        z = np.stack([t.to_z(column) for t, column in zip(self._targets, y.T, strict=True)], 1)
        self._marginal = summarise(z[:, 0])
        return z[:, :4]

    def _examples(self, rows: Rows, y: Floats, weights: Floats) -> Examples:
        targets = self._targets
        if y.shape[1] != len(targets):
            raise ValueError(f"expected {len(targets)} target(s), got {y.shape[1]}")
        observed = Observed.jointly(targets, y) if len(targets) > 1 else targets[0].observe(y[:, 0])
        return Examples(rows, observed, weights, targets=targets)
