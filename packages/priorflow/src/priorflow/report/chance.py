"""What chance alone would give. Rows of one cluster, a group or a period, may err together."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from priorflow.plain import Floats, Indices


class Estimate(NamedTuple):
    """A `mean` of rows, with its standard `error` and that one's degrees of `freedom`."""

    mean: float
    error: float
    freedom: int

    @classmethod
    def of(
        cls, values: Floats, clusters: Indices | None, least_variance: float = 0.0
    ) -> "Estimate":
        """`least_variance` is that which a row has if the model is right."""
        n_clusters = len(values) if clusters is None else len(np.unique(clusters))
        if n_clusters < 2 or not np.isfinite(values).all():
            return cls(0.0, np.inf, 1)
        variance = values.var(ddof=1) / effective_sample_size(values, clusters)
        error = np.sqrt(max(variance, least_variance / len(values)))
        return cls(float(values.mean()), float(error) + 1e-300, n_clusters - 1)

    @property
    def p_value(self) -> float:
        """Of a t-test that the mean is zero."""
        return float(2 * stats.t.sf(abs(self.mean) / self.error, self.freedom))

    def is_above(self, value: float, chance: float) -> bool:
        return self.mean > value and self._replace(mean=self.mean - value).p_value < chance

    def is_below(self, value: float, chance: float) -> bool:
        return self._replace(mean=-self.mean).is_above(-value, chance)


def effective_sample_size(values: Floats, clusters: Indices | None) -> int:
    """How many independent rows would fix the mean of `values` as closely as these N do.

    It is from the cluster-robust variance, which assumes nothing of how a cluster's rows relate.
    """
    if clusters is None or not values.std():
        return len(values)
    codes = np.unique(clusters, return_inverse=True)[1]
    if not codes.any():
        return 1
    sums = np.bincount(codes, values - values.mean())
    variance = sums.var(ddof=1) * len(sums) / len(values) ** 2
    return round(values.var() / max(variance, values.var() / len(values))) or 1
