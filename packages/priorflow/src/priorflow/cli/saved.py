"""A model file as the commands use it: with what it remembers of its training file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import priorflow
from priorflow.cli.choices import ESTIMATORS, read_pairs
from priorflow.cli.messages import in_our_terms
from priorflow.cli.shell import end_start_up
from priorflow.io.columns import ColumnReader
from priorflow.io.errors import InputError
from priorflow.io.reader import TypedTable, read_for_model
from priorflow.table.relations import Relations

_KEY = "training_file"


def remember(estimator: Any, table: TypedTable, warnings: Iterable[str] = ()) -> None:
    from priorflow.report.memory import memory_of

    estimator.metadata_[_KEY] = memory_of(table)
    estimator.metadata_["warnings"] = list(warnings)
    reader = ColumnReader(table.sheet)
    marks = {name: list(reader._marks(name).values()) for name in table.kinds}
    estimator._gap_marks = {name: own for name, own in marks.items() if own}
    if table.target is not None:  # censored outcomes come with no name
        estimator.target_name_ = str(table.target.name)


class SavedModel:
    """A loaded estimator, which the command line or Python may have fitted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.estimator = priorflow.load(path)
        end_start_up()
        self.task = {name: task for task, name in ESTIMATORS.items()}[type(self.estimator).__name__]
        self._memory = self.estimator.metadata_.get(_KEY, {})

    def require(self, task: str, why: str, remedy: str = "") -> None:
        if self.task != task:
            raise InputError(f"{self.path}: {why}, and this is a {self.task} model{remedy}")

    def set_costs(self, texts: list[str] | None) -> None:
        """In place of the model's own, if any are given."""
        if texts:
            self.require("classification", "--cost is for classes")
            with blaming(self.path):
                self.estimator.set_params(costs=read_pairs("costs", texts))._cost_matrix()

    def read(self, data: Path, **options: Any) -> TypedTable:
        kinds = self.estimator.column_kinds_
        memory = {"target": self.estimator.target_name_} | self._memory
        relations = getattr(self.estimator, "_relations", Relations())
        roles = {role: name for role, name in asdict(relations).items() if name is not None}
        memory["roles"] = memory.get("roles", {}) | roles
        table = read_for_model(data, kinds, self.task, memory, **options)
        with blaming(data, table.sheet.unit):
            if self.task == "regression" and self.estimator.predict(table.features[:1]).size > 1:
                problem = "a model of several targets can be used from Python only"
                raise InputError(f"{self.path}: {problem}")
        return table

    def read_with_outcomes(self, data: Path, target: str | None, **options: Any) -> TypedTable:
        target = target or self.estimator.target_name_
        if (target is None) != (self.task == "density"):
            problem = "takes no" if target else "does not know its target's name: pass"
            raise InputError(f"{self.path}: this {self.task} model {problem} --target")
        if self.task != "regression" and any(options.get("censoring", {}).values()):
            raise InputError(f"{self.path}: --event and --upper do not apply to {self.task}")
        table = self.read(data, target=target, **options)
        if table.ranges is None and getattr(self.estimator, "is_censored_", False):
            table.sheet.notes.append(
                "the model was fitted on censored outcomes, but all of these count as exact; "
                "if they are not, pass --event or --upper"
            )
        return table


@contextmanager
def blaming(data: Path, unit: str = "row") -> Iterator[None]:
    """Name the file in the estimators' errors, which know only columns and rows."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, FloatingPointError) as error:
        raise InputError(f"{data}: {in_our_terms(str(error), unit)}") from error
