"""What every estimator does at its doors: reading tables, seeding, and saving."""

import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from priorflow.progress import Progress
from priorflow.storage.model_file import write_model
from priorflow.table.familiarity import Cause
from priorflow.table.frames import as_pandas, with_text_names
from priorflow.table.kinds import read_columns
from priorflow.table.marks import without_marks
from priorflow.table.profile import Drift, Profile
from priorflow.table.schema import infer_column_kinds

MAX_COLUMNS = 5000


class TableEstimator(BaseEstimator):
    """The base of the estimators. A subclass adds its own fitted attributes to `_saved`."""

    _saved: ClassVar[tuple[str, ...]] = (
        *("column_kinds_", "target_name_", "metadata_", "validation_nll_", "history_"),
    )

    # Files of earlier releases lack these, and then have the class's values.
    _added: ClassVar[tuple[str, ...]] = ("_profile", "_gap_marks")
    _profile: Profile | None = None
    _gap_marks: dict[str, list[str]] | None = None  # by column, as the command line was told

    column_kinds: dict[Any, str] | None
    device: str
    random_state: int | np.random.RandomState | None
    validation_fraction: float

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically. `priorflow.load` opens it."""
        check_is_fitted(self)
        name = next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("priorflow."))
        write_model(path, name, self._state())

    def drifted_columns(self, X: Any) -> pd.DataFrame:
        """The columns in which the batch `X` differs clearly from the training rows.

        Each has a row, the furthest first: its name, its population stability index `psi`, and its
        clearest `change` in words. Dates, text and batches of under 20 rows are not judged.

        >>> from priorflow import Regressor
        >>> X = pd.DataFrame(np.random.default_rng(0).gamma(4, size=(300, 2)), columns=["a", "b"])
        >>> model = Regressor(members=["linear"], random_state=0).fit(X[:200], X["a"][:200])
        >>> model.drifted_columns(X[200:].assign(b=X["b"] / 10))["column"].tolist()
        ['b']
        """
        check_is_fitted(self)
        if self._profile is None:
            raise ValueError("this model's file keeps no histograms of its columns: fit it again")
        return pd.DataFrame(self._profile.drifts(self._read_table(X)), columns=list(Drift._fields))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def _causes(self, X: Any) -> Iterator[Cause]:
        """Why rows of `X` are unfamiliar."""
        raise NotImplementedError

    def _roles(self) -> dict[str, Any]:
        """The columns that say how rows relate, by role."""
        return {}

    def _are_unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return reduce(np.logical_or, (cause.rows for cause in self._causes(X)))

    def _read_training_table(
        self, X: Any, kinds: dict[Any, str] | None, sample_weight: Any
    ) -> tuple[pd.DataFrame, NDArray[np.float64]]:
        """`X` and its rows' weights. Notes its columns' kinds, of which some are declared."""
        for name in ("history_", "feature_names_in_", *self._added):
            self.__dict__.pop(name, None)
        X = as_pandas(X)
        frame = with_text_names(X)
        if not 0 < frame.shape[1] <= MAX_COLUMNS:
            raise ValueError(f"X must have from 1 to {MAX_COLUMNS} columns, got {frame.shape[1]}")
        if len(frame) < 2:
            raise ValueError(f"fitting needs at least 2 rows, got n_samples={len(frame)}")
        self.column_kinds_ = infer_column_kinds(frame, kinds)
        self.n_features_in_ = frame.shape[1]
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)
        self.metadata_: dict[str, Any] = {}
        self.target_name_: str | None = None
        frame = read_columns(frame, self.column_kinds_)
        self._settle_columns(frame)
        weights = self._read_weights(sample_weight, len(frame))
        used = frame if weights.all() else frame[weights > 0]
        self._profile = Profile.fit(used, self.column_kinds_, self._roles())
        return frame, weights

    def _settle_columns(self, frame: pd.DataFrame) -> None:
        """Revise the columns' kinds, and find their roles."""

    def _read_table(self, X: Any) -> pd.DataFrame:
        """The training columns of `X`: by name if both tables have names, else by position."""
        X, group_by = as_pandas(X), self._roles().get("group_by")
        frame, names = with_text_names(X), list(self.column_kinds_)
        is_named = isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")
        lacks_groups = group_by not in frame if is_named else frame.shape[1] == len(names) - 1
        if lacks_groups:  # they are no feature, so new rows need none
            names = [name for name in names if name != group_by]
        missing = [name for name in names if name not in frame.columns]
        if isinstance(X, pd.DataFrame) and not missing:
            frame = frame if frame.columns.tolist() == names else frame[names]
            return self._read_cells(frame)
        if is_named:
            raise ValueError(f"X lacks the training column(s) {', '.join(map(repr, missing))}")
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(names)} features as input"
            )
        if hasattr(self, "feature_names_in_"):
            warnings.warn(  # in scikit-learn's words, which users' filters know
                f"X does not have valid feature names, but {type(self).__name__} was fitted with "
                f"feature names: its columns are taken to be {', '.join(map(repr, names[:5]))}"
                f"{' and so on' * (len(names) > 5)}, in that order",
                stacklevel=4,
            )
        return self._read_cells(frame.set_axis(names, axis=1))

    def _read_cells(self, frame: pd.DataFrame) -> pd.DataFrame:
        return read_columns(without_marks(frame, self._gap_marks or {}), self.column_kinds_)

    @staticmethod
    def _read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
        """Row weights, (N,). They are relative: the positive ones are scaled to a mean of one."""
        weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != (n_rows,):
            raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("sample_weight must be finite, and not negative")
        if np.count_nonzero(weights) < 2:
            raise ValueError("sample_weight must be above zero for at least 2 rows")
        return weights / weights[weights > 0].mean()

    def _seed(self) -> int:
        """The source of all of one fit's chance."""
        source = self.random_state
        source = np.random.RandomState() if source is None else check_random_state(source)
        return int(source.randint(2**31 - 1))

    def _finish(self, history: list[Progress], validation_nll: float) -> None:
        """End a fit. Only now does the estimator count as fitted."""
        self.validation_nll_ = validation_nll
        self.history_ = [
            {name: value for name, value in asdict(check).items() if value is not None}
            for check in history
            if not math.isnan(check.validation_loss)
        ]

    def _state(self) -> dict[str, Any]:
        """The fitted model as plain data."""
        parameters = {**self.get_params(deep=False), "device": "cpu"}
        if not isinstance(parameters.get("cv"), int | None):  # a splitter is code, and is spent
            parameters["cv"] = None
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        state = {"parameters": parameters, "has_names": hasattr(self, "feature_names_in_")}
        return state | {name: getattr(self, name) for name in (*self._saved, *self._added)}

    def _restore(self, state: dict[str, Any]) -> None:
        """The inverse of `_state`, on an estimator made from its parameters."""
        for name in self._saved:
            setattr(self, name, state[name])
        self.__dict__.update({name: state[name] for name in self._added if name in state})
        self.n_features_in_ = len(self.column_kinds_)
        if state["has_names"]:
            self.feature_names_in_ = np.array(list(self.column_kinds_), dtype=object)
