"""priorflow's `Regressor` and `Classifier`."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.methods.base import Report, Rows
from experiments.methods.estimator import RELATIONS, Estimator
from priorflow import Classifier, Regressor


class Supervised(Estimator):
    tasks = ("regression", "classification")
    takes = ("weight", "group_by", "censoring")

    def new_estimator(self) -> Any:
        problem = self.problem
        relations = {role: name for role, name in problem.roles.items() if role in RELATIONS}
        if problem.task == "classification":
            return Classifier().set_params(**relations)
        # Amounts over an exposure, and the ends of ranges, do not show the grid as values do.
        is_plain = "exposure" not in relations and not problem.is_censored
        grid, atoms = (
            problem.grid_step if is_plain else "auto",
            "auto" if problem.may_have_atoms else None,
        )
        return Regressor(grid=grid, atoms=atoms).set_params(**relations)

    def facts(self) -> dict[str, Any]:
        estimator = self.estimator
        is_plain = estimator.model == "ensemble" and getattr(estimator, "head", None) != "spline"
        atoms = getattr(estimator, "atoms_", [])
        return {"atoms": atoms, "libraries_for_fitting": ["torch"] if is_plain else []}

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        """The ensemble cross-validates inside all the rows, if it knows how they relate."""
        is_told = self.problem.exchangeable or self.problem.roles.keys() & {"group_by", "order_by"}
        if self.estimator.model != "ensemble" or not is_told:
            return super().fit_final(train, validation, report)
        self.fit(train.plus(validation), None, report)
        return self.estimator.validation_nll_

    def predict_dist(self, X: pd.DataFrame) -> Any:
        return self.estimator.predict_dist(X)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.by_class(self.estimator.predict_proba(X), self.estimator.classes_)
