"""A model file as the commands use it: with what it remembers of its training file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import priorflow
from priorflow.io.errors import InputError
from priorflow.io.reader import TypedTable, read_for_model
from priorflow.report.memory import memory_of

ESTIMATORS = {
    "regression": "Regressor",
    "classification": "Classifier",
    "density": "DensityEstimator",
}

_KEY = "training_file"


def remember(estimator: Any, table: TypedTable) -> None:
    estimator.metadata_[_KEY] = memory_of(table)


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


@contextmanager
def blaming(data: Path) -> Iterator[None]:
    """Name the file in the estimators' errors, which know only columns and rows."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, FloatingPointError) as error:
        raise InputError(f"{data}: {error}") from error
