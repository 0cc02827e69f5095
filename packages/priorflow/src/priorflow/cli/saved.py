"""A model file as the commands use it: with what it remembers of its training file."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import priorflow
from priorflow.cli.novelty import extents
from priorflow.io.errors import InputError
from priorflow.io.reader import TypedTable, read_for_model

ESTIMATORS = {
    "regression": "Regressor",
    "classification": "Classifier",
    "density": "DensityEstimator",
}

_KEY = "training_file"


def remember(estimator: Any, table: TypedTable) -> None:
    estimator.metadata_[_KEY] = table.memory | {"sha256": _digest(table), "extents": extents(table)}


class SavedModel:
    """A loaded estimator, which the command line or Python may have fitted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.estimator = priorflow.load(path)
        self.task = {name: task for task, name in ESTIMATORS.items()}[type(self.estimator).__name__]
        self._memory = self.estimator.metadata_.get(_KEY, {})

    def read(self, data: Path, **options: Any) -> TypedTable:
        kinds = self.estimator.column_kinds_
        memory = {"target": self.estimator.target_name_} | self._memory
        table = read_for_model(data, kinds, self.task, memory, **options)
        if self.task == "regression" and self.estimator.predict(table.features[:1]).size > 1:
            raise InputError(
                f"{self.path}: a model of several targets can be used from Python only"
            )
        return table

    def synthetic_rows(self, n_rows: int, seed: int) -> pd.DataFrame:
        rows = self.estimator.sample(n_rows, random_state=seed)
        return pd.DataFrame(rows, columns=list(self.estimator.column_kinds_)).infer_objects()

    def was_fitted_on(self, table: TypedTable) -> bool:
        return self._memory.get("sha256") == _digest(table)


@contextmanager
def blaming(data: Path) -> Iterator[None]:
    """Name the file in the estimators' errors, which know only columns and rows."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, FloatingPointError) as error:
        raise InputError(f"{data}: {error}") from error


def _digest(table: TypedTable) -> str:
    """Of the first rows as they were read, so that it is the same in every file format."""
    head = table.features[:100].to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(f"{len(table.features)}\n{head}".encode()).hexdigest()
