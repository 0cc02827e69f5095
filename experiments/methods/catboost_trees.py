"""CatBoost: `RMSEWithUncertainty` for regression, log-loss for classes, native categories."""

from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor, Pool

from experiments.methods.base import Problem, Report, Rows
from experiments.methods.boosting import Boosting
from experiments.methods.features import categorical_columns, numbers_and_text
from experiments.methods.normal_mixture import NormalMixture


class CatBoost(Boosting):
    tasks = ("regression", "classification")

    def __init__(
        self, problem: Problem, learning_rate: float | None = None, depth: int = 6, **boosting: Any
    ) -> None:
        super().__init__(problem, **boosting)
        self.learning_rate, self.depth = learning_rate, depth

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        if self.problem.task == "classification":
            seen = np.isin(validation.y, train.y)  # it refuses other labels
            validation = Rows(validation.X[seen], validation.y[seen])
        self.model = self._new_model(self.max_trees).fit(
            self._pool(*train),
            eval_set=self._pool(*validation),
            early_stopping_rounds=self.patience,
        )
        self.n_trees, self.learning_rate = self.model.tree_count_, self.model.learning_rate_
        curves = self.model.get_evals_result()
        self.report_rounds(report, *curves["learn"].values(), *curves["validation"].values())

    def grow(self, rows: Rows) -> None:
        self.model = self._new_model(self.n_trees).fit(self._pool(*rows))

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        mean, variance = self.model.predict(self._pool(X), thread_count=1).T
        return NormalMixture(mean, np.sqrt(variance), self.problem)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        probabilities = self.model.predict_proba(self._pool(X), thread_count=1)
        return self.by_class(probabilities, self.model.classes_)

    def _pool(self, X: pd.DataFrame, y: Any = None) -> Pool:
        kinds = self.problem.column_kinds
        return Pool(
            numbers_and_text(X, kinds), y, cat_features=categorical_columns(kinds), thread_count=1
        )

    def _new_model(self, n_trees: int) -> Any:
        shared = {
            "iterations": n_trees,
            "learning_rate": self.learning_rate,
            "depth": self.depth,
            "random_seed": self.problem.seed,
            "thread_count": 1,
            "verbose": False,
            "allow_writing_files": False,
        }
        if self.problem.task == "regression":
            return CatBoostRegressor(loss_function="RMSEWithUncertainty", **shared)
        return CatBoostClassifier(**shared)
