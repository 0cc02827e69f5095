"""NGBoost (Duan et al. 2020) with a normal distribution, at the library's defaults."""

import contextlib
import io
from typing import Any

import pandas as pd
from ngboost import NGBRegressor
from sklearn.tree import DecisionTreeRegressor

from experiments.methods.base import Problem, Report, Rows
from experiments.methods.boosting import Boosting
from experiments.methods.features import dense_encoder
from experiments.methods.normal_mixture import NormalMixture


class NGBoost(Boosting):
    tasks = ("regression",)

    def __init__(
        self, problem: Problem, learning_rate: float = 0.01, depth: int = 3, **boosting: Any
    ) -> None:
        super().__init__(problem, **boosting)
        self.learning_rate, self.depth = learning_rate, depth

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        self.encoder = dense_encoder(self.problem.column_kinds)
        self.model = self._new_model(self.max_trees)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints even when told not to
            self.model.fit(
                self.encoder.fit_transform(train.X),
                train.y,
                X_val=self.encoder.transform(validation.X),
                Y_val=validation.y,
                early_stopping_rounds=self.patience,
            )
        self.n_trees = self.model.best_val_loss_itr + 1
        curves = self.model.evals_result
        self.report_rounds(report, curves["train"]["LOGSCORE"], curves["val"]["LOGSCORE"])

    def grow(self, rows: Rows) -> None:
        self.model = self._new_model(self.n_trees).fit(self.encoder.fit_transform(rows.X), rows.y)

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        normal = self.model.pred_dist(self.encoder.transform(X), max_iter=self.n_trees)
        return NormalMixture(normal.loc, normal.scale, self.problem)

    def _new_model(self, n_trees: int) -> NGBRegressor:
        # The library's own tree is unseeded, and breaks ties between splits at random.
        tree = DecisionTreeRegressor(max_depth=self.depth, random_state=self.problem.seed)
        return NGBRegressor(
            Base=tree,
            n_estimators=n_trees,
            learning_rate=self.learning_rate,
            random_state=self.problem.seed,
            verbose=False,
        )
