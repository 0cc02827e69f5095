"""The usual first generator of rows: each column's own values, joined by normal correlations."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp, ndtr, ndtri

from experiments.methods.base import Method, Report, Rows
from experiments.methods.coded_table import CodedTable

_MOST_KERNELS = 1000


class GaussianCopula(Method):
    """Draws take the training values' quantiles, with gaps below all values.

    The density, which takes only numbers without gaps, smooths those values by a normal kernel.
    """

    tasks = ("density",)

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        self.table = CodedTable(train.X, self.problem.column_kinds)
        values = np.nan_to_num(self.table.encode(train.X), nan=-np.inf)
        self.sorted = np.sort(values, axis=0)
        scores = ndtri((stats.rankdata(values, axis=0) - 0.5) / len(values))
        products = scores.T @ scores + np.eye(scores.shape[1])
        self.correlations = products / np.sqrt(np.outer(*[products.diagonal()] * 2))

    def sample(self, n: int, random_state: int) -> pd.DataFrame:
        rng, centre = np.random.default_rng(random_state), np.zeros(len(self.correlations))
        levels = ndtr(rng.multivariate_normal(centre, self.correlations, n))
        ranks = (levels * len(self.sorted)).astype(int).clip(max=len(self.sorted) - 1)
        values = np.take_along_axis(self.sorted, ranks, 0)
        return self.table.decode(np.where(np.isinf(values), np.nan, values))

    def score_samples(self, X: pd.DataFrame) -> np.ndarray:
        values = self.table.encode(X)
        if self.table.is_label.any() or not np.isfinite(values.sum() + self.sorted.sum()):
            raise ValueError("a Gaussian copula's density takes only numbers, without gaps")
        kernels = self.sorted[:: len(self.sorted) // _MOST_KERNELS + 1]
        widths = kernels.std(0) * len(kernels) ** -0.2  # Scott's rule
        scores, log_density = np.empty_like(values), np.zeros(len(values))
        for column, width in enumerate(widths):
            distances = (values[:, [column]] - kernels[:, column]) / width
            scores[:, column] = ndtri(ndtr(distances).mean(1).clip(1e-12, 1 - 1e-12))
            log_density += logsumexp(stats.norm.logpdf(distances), 1) - np.log(len(kernels) * width)
        joint = stats.multivariate_normal(cov=self.correlations).logpdf(scores)
        return log_density + joint - stats.norm.logpdf(scores).sum(1)
