"""What every estimator does at its doors: reading tables, seeding, and saving."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted
from torch import Tensor

from priorflow.model_file import write_model
from priorflow.table.schema import infer_column_kinds
from priorflow.training import Progress

MAX_COLUMNS = 5000


class TableEstimator(BaseEstimator):
    """The base of the estimators. A subclass extends `_state` and `_restore` to be saved."""

    column_kinds: dict[Any, str] | None
    device: str
    random_state: int | np.random.RandomState | None
    validation_fraction: float

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically. `priorflow.load` opens it."""
        check_is_fitted(self)
        name = next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("priorflow."))
        write_model(path, name, *self._state())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def _read_training_table(self, X: Any) -> pd.DataFrame:
        """Start a fit: check the parameters, and note the columns of `X` and their kinds."""
        self._validate_params()
        for name in ("history_", "feature_names_in_"):
            if hasattr(self, name):
                delattr(self, name)
        frame = _as_frame(X)
        if not 0 < frame.shape[1] <= MAX_COLUMNS:
            raise ValueError(f"X must have from 1 to {MAX_COLUMNS} columns, got {frame.shape[1]}")
        if len(frame) < 2:
            raise ValueError(f"fitting needs at least 2 rows, got n_samples={len(frame)}")
        self.column_kinds_ = infer_column_kinds(frame, self.column_kinds)
        self.n_features_in_ = frame.shape[1]
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)
        self.metadata_: dict[str, Any] = {}
        self.target_name_: str | None = None
        return frame

    def _read_table(self, X: Any) -> pd.DataFrame:
        """The training columns of `X`: by name if both tables have names, else by position."""
        frame, names = _as_frame(X), list(self.column_kinds_)
        missing = [name for name in names if name not in frame.columns]
        if isinstance(X, pd.DataFrame) and not missing:
            return frame[names]
        if isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            raise ValueError(f"X lacks the training column(s) {', '.join(map(repr, missing))}")
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(names)} features as input"
            )
        return frame.set_axis(names, axis=1)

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

    def _hold_out(
        self, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Split `rows` at random into those to train on and `validation_fraction` of them."""
        n_held = min(max(1, round(len(rows) * self.validation_fraction)), len(rows) - 1)
        shuffled = rng.permutation(rows)
        return np.sort(shuffled[n_held:]), np.sort(shuffled[:n_held])

    @contextmanager
    def _seeded(self) -> Iterator[np.random.Generator]:
        """Seed torch from `random_state` inside the block only, and give a NumPy generator."""
        source = self.random_state
        source = np.random.RandomState() if source is None else check_random_state(source)
        seed = int(source.randint(2**31 - 1))
        device = torch.device(self.device)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {self.device!r}, but this torch has no usable CUDA device")
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(seed)
            yield np.random.default_rng(seed)

    def _finish(self, history: list[Progress], validation_nll: float) -> None:
        """End a fit. Only now does the estimator count as fitted."""
        self.validation_nll_ = validation_nll
        self.history_ = [
            {name: value for name, value in asdict(check).items() if value is not None}
            for check in history
        ]

    def _state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The fitted model as JSON and tensors."""
        parameters = {**self.get_params(deep=False), "device": "cpu"}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        state = {
            "parameters": parameters,
            "column_kinds": self.column_kinds_,
            "has_names": hasattr(self, "feature_names_in_"),
            "target_name": self.target_name_,
            "metadata": self.metadata_,
            "validation_nll": self.validation_nll_,
            "history": self.history_,
        }
        return state, {}

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """The inverse of `_state`, on an estimator made from its parameters."""
        self.column_kinds_ = state["column_kinds"]
        self.n_features_in_ = len(self.column_kinds_)
        if state["has_names"]:
            self.feature_names_in_ = np.array(list(self.column_kinds_), dtype=object)
        self.target_name_ = state["target_name"]
        self.metadata_ = state["metadata"]
        self.validation_nll_ = state["validation_nll"]
        self.history_ = state["history"]


def _as_frame(X: Any) -> pd.DataFrame:
    """`X` with unique text names, sharing its memory: nothing downstream writes to it."""
    if not isinstance(X, pd.DataFrame):
        # Without `object`, one text cell in a list of rows would turn every number into text.
        dtype = object if isinstance(X, list | tuple) else None
        array = np.array(X, dtype=dtype) if dtype else X
        X = pd.DataFrame(check_array(array, dtype=None, ensure_all_finite=False), copy=False)
    names = pd.Index([str(name) for name in X.columns], dtype=object)
    if names.has_duplicates:
        raise ValueError(f"X has more than one column named {names[names.duplicated()][0]!r}")
    frame = X.copy(deep=False)
    frame.columns = names
    return frame
