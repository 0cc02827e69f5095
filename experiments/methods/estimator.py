"""What the adapters of priorflow's own estimators share."""

import math
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from experiments.errors import unknown
from experiments.methods.base import Method, Problem, Report, Rows
from priorflow import load
from priorflow.progress import Progress

RELATIONS = ("group_by", "order_by", "exposure")
_SET_BY_THE_PIPELINE = {"column_kinds", "random_state", "grid", "cv"}


class Estimator(Method):
    """An entry's `params` are the estimator's keywords. The saved model is an ordinary one."""

    takes: ClassVar[tuple[str, ...]] = ("weight",)

    def __init__(self, problem: Problem, **params: Any) -> None:
        super().__init__(problem)
        self.estimator = self.new_estimator()
        allowed = self.estimator.get_params().keys() - _SET_BY_THE_PIPELINE
        if misplaced := params.keys() & RELATIONS:
            raise ValueError(f"`{min(misplaced)}` is a key of the data set, whose splits follow it")
        if wrong := params.keys() - allowed:
            raise ValueError(unknown("parameter", min(wrong), allowed))
        kinds = problem.column_kinds | dict.fromkeys(problem.text_columns, "text")
        if "group_by" in self.takes and "group_by" in problem.roles:
            kinds[problem.roles["group_by"]] = "categorical"
        self.estimator.set_params(column_kinds=kinds, random_state=problem.seed, **params)
        self.estimator._validate_params()

    def new_estimator(self) -> Any:
        raise NotImplementedError

    def fit(self, train: Rows, validation: Rows | None, report: Report) -> None:
        def measured(check: Progress) -> None:
            if not math.isnan(check.validation_loss):
                report(check.step, check.train_loss, check.validation_loss)

        train, weight = self._in_zones(train), self.problem.roles.get("weight")
        validation = validation and self._in_zones(validation)
        self.estimator.fit(
            train.X.drop(columns=weight or []),
            train.y,
            sample_weight=train.X[weight] if weight else None,
            validation_data=validation.X if validation and validation.y is None else validation,
            callback=measured,
        )

    def _in_zones(self, rows: Rows) -> Rows:
        """An estimator learns a column's local calendar, and reads later dates in UTC by it."""
        zoned = {
            name: rows.X[name].dt.tz_localize("UTC").dt.tz_convert(zone)
            for name, zone in self.problem.zones.items()
        }
        return rows._replace(X=rows.X.assign(**zoned)) if zoned else rows

    def settings(self) -> dict[str, Any]:
        keywords = self.estimator.get_params(deep=False)
        hidden = {*_SET_BY_THE_PIPELINE, "recipe"}
        return {name: each for name, each in keywords.items() if name not in hidden}

    def is_unfamiliar(self, X: pd.DataFrame) -> np.ndarray:
        return self.estimator.is_unfamiliar(X)

    def save(self, path: Path) -> None:
        self.estimator.save(path)

    @classmethod
    def load(cls, path: Path, problem: Problem) -> Self:
        method = cls(problem)
        method.estimator = load(path)
        return method
