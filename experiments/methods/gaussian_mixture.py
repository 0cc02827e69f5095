"""The floor for density estimation: a mixture of full-covariance Gaussians."""

import warnings

import numpy as np
import pandas as pd
from sklearn import exceptions, mixture, preprocessing

from experiments.methods.base import Method, Problem, Report, Rows

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_VARIANCE_FLOORS = (1e-6, 1e-4, 1e-2)
_PATIENCE = 2  # sizes without a gain


class GaussianMixture(Method):
    """The number of components and the floor on their variances are chosen on validation rows."""

    tasks = ("density",)

    def __init__(self, problem: Problem, max_components: int = 128) -> None:
        super().__init__(problem)
        if others := [name for name, kind in problem.column_kinds.items() if kind != "numeric"]:
            raise ValueError(f"a Gaussian mixture takes numbers only; drop column {others[0]!r}")
        self.max_components = max_components

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        self.scaler = preprocessing.StandardScaler()
        rows = self.scaler.fit_transform(train.X)
        best_nll, best_model, stale = np.inf, None, 0
        for size in _SIZES:
            if size > min(self.max_components, len(rows)) or stale == _PATIENCE:
                break
            stale += 1
            for floor in _VARIANCE_FLOORS:
                self.model = mixture.GaussianMixture(
                    size, reg_covar=floor, random_state=self.problem.seed
                )
                with warnings.catch_warnings(
                    action="ignore", category=exceptions.ConvergenceWarning
                ):
                    self.model.fit(rows)
                if (nll := self.nll(validation)) < best_nll:
                    best_nll, best_model, stale = nll, self.model, 0
            self.model = best_model
            report(size, self.nll(train), best_nll)

    def score_samples(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.score_samples(self.scaler.transform(X)) - np.log(self.scaler.scale_).sum()
