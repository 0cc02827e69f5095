"""The floor for supervised tasks: ridge or logistic regression."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.features import dense_encoder
from experiments.methods.normal_mixture import NormalMixture


class Linear(Method):
    """The penalty, unless given, and the noise's sd are chosen on the validation rows."""

    tasks = ("regression", "classification")

    def __init__(self, problem: Problem, penalty: float | None = None) -> None:
        super().__init__(problem)
        self.penalties = [100.0, 10.0, 1.0, 0.1, 0.001] if penalty is None else [penalty]

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        self.encoder = dense_encoder(self.problem.column_kinds)
        features = self.encoder.fit_transform(train.X)
        candidates = []
        self.sd = 0.0
        for penalty in self.penalties:
            if self.problem.task == "regression":
                self.model = Ridge(penalty).fit(features, train.y)
                errors = self.predict_dist(validation.X).mean - validation.y
                self.sd = float(np.sqrt(np.mean(errors**2))) or 1e-12
            else:
                self.model = LogisticRegression(C=1 / penalty, max_iter=1000).fit(features, train.y)
            candidates.append((self.nll(validation), penalty, self.model, self.sd))
        _, self.penalty, self.model, self.sd = min(candidates, key=lambda each: each[0])

    def settings(self) -> dict[str, Any]:
        return {"penalty": self.penalty} if hasattr(self, "penalty") else {}

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        return NormalMixture(self.model.predict(self.encoder.transform(X)), self.sd, self.problem)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        probabilities = self.model.predict_proba(self.encoder.transform(X))
        return self.by_class(probabilities, self.model.classes_)
