"""What the adapters of priorflow's own estimators share."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from experiments.errors import unknown
from experiments.methods.base import Method, Problem, Report, Rows
from priorflow.model_file import load
from priorflow.progress import Progress

_SET_BY_THE_PIPELINE = {"column_kinds", "random_state", "grid"}


class Estimator(Method):
    """An entry's `params` are the estimator's keywords. The saved model is an ordinary one."""

    def __init__(self, problem: Problem, **params: Any) -> None:
        super().__init__(problem)
        self.estimator = self.new_estimator()
        allowed = self.estimator.get_params().keys() - _SET_BY_THE_PIPELINE
        if wrong := params.keys() - allowed:
            raise ValueError(unknown("parameter", min(wrong), allowed))
        self.estimator.set_params(
            column_kinds=problem.column_kinds, random_state=problem.seed, **params
        )
        self.estimator._validate_params()

    def new_estimator(self) -> Any:
        raise NotImplementedError

    def fit(self, train: Rows, validation: Rows | None, report: Report) -> None:
        def measured(check: Progress) -> None:
            if not math.isnan(check.validation_loss):
                report(check.step, check.train_loss, check.validation_loss)

        self.estimator.fit(
            *train,
            validation_data=validation.X if validation and validation.y is None else validation,
            callback=measured,
        )

    def is_unfamiliar(self, X: pd.DataFrame) -> np.ndarray:
        return self.estimator.is_unfamiliar(X)

    def save(self, path: Path) -> None:
        self.estimator.save(path)

    @classmethod
    def load(cls, path: Path, problem: Problem) -> Self:
        method = cls(problem)
        method.estimator = load(path)
        return method
