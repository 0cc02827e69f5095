"""The fit that `Regressor` and `Classifier` share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from priorflow.ensemble.fitting import fit_members
from priorflow.ensemble.folds import Splitter
from priorflow.estimators import keywords
from priorflow.estimators.base import TableEstimator
from priorflow.members import Forest, Kernel, Linear, Member, Networks, Trees
from priorflow.members.networks.member import COUNT, POSITIVE
from priorflow.members.task import Examples, Task
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress
from priorflow.table.columns import Signal
from priorflow.table.encoder import Encoder
from priorflow.table.frames import as_pandas
from priorflow.table.rows import Rows

_MEMBERS = {kind().name: kind for kind in (Networks, Trees, Linear, Forest, Kernel)}
SHARED_CONSTRAINTS = {
    "preset": [StrOptions({"default", "fast"})],
    "embedding": [StrOptions({"auto", "none"})],
    "members": [list, tuple, None],
    **Networks._parameter_constraints,
    "weight_uncertainty": ["boolean"],
    "prior_sigma_1": [POSITIVE],
    "prior_sigma_2": [POSITIVE],
    "prior_pi": [Interval(Real, 0, 1, closed="both"), None],
    "patience": COUNT,
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "column_kinds": [dict, None],
    "crossed_columns": [list, tuple, None],
    "device": "no_validation",
    "random_state": ["random_state"],
}


class SupervisedEstimator(TableEstimator, ABC):
    """Table → encoder → members → stack. A subclass says what its target is."""

    _saved: ClassVar[tuple[str, ...]] = (
        *TableEstimator._saved,
        *("_encoder", "_predictor", "member_weights_"),
    )
    model: str
    members: Sequence[Member | str] | None
    crossed_columns: list[tuple[str, str]] | None

    @abstractmethod
    def _read_target(self, y: Any) -> NDArray[Any]:
        """`y`, checked, as an array with one entry for each row."""

    @abstractmethod
    def _learn_target(self, y: NDArray[Any]) -> Floats:
        """Note what the training targets are like, and sum each up in a few numbers, (N, T)."""

    @abstractmethod
    def _examples(self, rows: Rows, y: NDArray[Any], weights: Floats) -> Examples: ...

    def is_unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        """(N,): True for a row unlike the training rows, whose prediction deserves less trust.

        That is a number well outside their range, a combination of numbers that they do not show,
        a new category, or a gap in a column that had none.
        """
        check_is_fitted(self)
        return self._encoder.is_unfamiliar(self._read_table(X))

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
        frame, y = self._read_training_table(X), as_pandas(y)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if isinstance(y, pd.Series) and y.name is not None:
            self.target_name_ = str(y.name)
        return frame, self._matching(frame, y), self._read_weights(sample_weight, len(frame))

    def _matching(self, frame: pd.DataFrame, y: Any) -> NDArray[Any]:
        targets = self._read_target(as_pandas(y))
        if len(targets) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}")
        return targets

    def _options(self, n_targets: int, has_validation_data: bool) -> dict[str, Any]:
        """The parameters, checked against each other, with `members` as objects."""
        options = self.get_params(deep=False)
        if self.members is not None:
            members = [
                _MEMBERS[m]() if isinstance(m, str) and m in _MEMBERS else m for m in self.members
            ]
            if not members or not all(isinstance(member, Member) for member in members):
                raise ValueError(
                    "members must be a list of members, such as [Networks(), Trees()], or of their "
                    f"names ({', '.join(_MEMBERS)}); got {self.members!r}"
                )
            for member in members:
                member._validate_params()  # type: ignore[union-attr]
            options["members"] = members
        keywords.refuse_conflicts(options, n_targets)
        keywords.warn_of_idle(self, keywords.idle_keywords(options, n_targets))
        if has_validation_data and not options.get("conformal"):
            keywords.warn_of_idle(self, [keywords.IDLE_FRACTION])
        if keywords.networks_only(options, n_targets):
            options["members"] = options["members"] or [Networks()]
        return options

    def _fit_members(
        self,
        frame: pd.DataFrame,
        y: NDArray[Any],
        weights: Floats,
        splitter: Splitter,
        validation_data: tuple[Any, Any] | None,
        callback: Callable[[Progress], None] | None,
    ) -> tuple[list[Progress], float]:
        """Fit to the rows that have a weight. Returns the history and the held-out NLL."""
        options = self._options(y[0].size if y.ndim > 1 else 1, validation_data is not None)
        training, held_out = np.flatnonzero(weights), None
        if validation_data is not None:
            held_frame = self._read_table(validation_data[0])
            if not len(held_frame):
                raise ValueError("validation_data has no rows")
            held_y = self._matching(held_frame, validation_data[1])
            held_out = held_frame, held_y, np.ones(len(held_y))
        elif self.model != "ensemble":
            training, held = splitter.hold_out(training)
            held_out = frame.iloc[held], y[held], weights[held] / weights[held].mean()
        if len(training) < len(frame):
            frame, y, weights = frame.iloc[training], y[training], weights[training]

        signal = Signal(self._learn_target(y), splitter.parts(training))
        self._encoder, rows = Encoder.fit(frame, self.column_kinds_, signal)
        examples = self._examples(rows, y, weights / weights.mean())
        everyone: Indices = np.arange(len(rows))
        if held_out is None:
            folds = splitter.among(training).folds(everyone)
        else:
            examples = examples.plus(
                self._examples(self._encoder.encode(held_out[0]), *held_out[1:])
            )
            folds = splitter.given(everyone, np.arange(len(rows), len(examples)))
        options["crosses"] = [
            (self._encoder.position(str(a)), self._encoder.position(str(b)))
            for a, b in self.crossed_columns or ()
        ]
        history: list[Progress] = []

        def report(check: Progress) -> None:
            history.append(check)
            if callback is not None:
                callback(check)

        task = Task(examples, everyone, folds, options, report)
        fit = fit_members(task, options["members"], splitter.rng)
        self._predictor, self.member_weights_ = fit.predictor, fit.member_weights
        if self.model != "ensemble":  # the same rows and weights, as training measured them
            return history, min(check.validation_loss for check in history)
        return history, fit.validation_nll
