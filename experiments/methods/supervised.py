"""priorflow's `Regressor` and `Classifier`."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.methods.base import Report, Rows
from experiments.methods.estimator import Estimator
from priorflow import Classifier, Regressor


class Supervised(Estimator):
    tasks = ("regression", "classification")

    def new_estimator(self) -> Any:
        if self.problem.task == "classification":
            return Classifier()
        return Regressor(grid=self.problem.grid_step)

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        """The ensemble cross-validates inside all the rows, unless groups or time forbid that."""
        if self.estimator.model != "ensemble" or not self.problem.exchangeable:
            return super().fit_final(train, validation, report)
        self.fit(train.plus(validation), None, report)
        return self.estimator.validation_nll_

    def predict_dist(self, X: pd.DataFrame) -> Any:
        return self.estimator.predict_dist(X)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.by_class(self.estimator.predict_proba(X), self.estimator.classes_)
