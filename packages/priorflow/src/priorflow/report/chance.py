"""What chance alone would give. Rows of one cluster, a group or a period, may err together."""

import numpy as np
from scipy import stats

from priorflow.plain import Floats, Indices


def p_value(gains: Floats, clusters: Indices | None) -> float:
    """Of a t-test that the mean of `gains`, (N,), is zero."""
    n_clusters = len(gains) if clusters is None else len(np.unique(clusters))
    if n_clusters < 2 or not np.isfinite(gains).all() or not gains.any():
        return 1.0
    error = gains.std(ddof=1) / np.sqrt(independent_rows(gains, clusters))
    return float(2 * stats.t.sf(abs(gains.mean()) / error, n_clusters - 1)) if error else 0.0


def independent_rows(values: Floats, clusters: Indices | None) -> int:
    """How many independent rows would fix the mean of `values` as closely as these N do."""
    if clusters is None or not values.std():
        return len(values)
    codes = np.unique(clusters, return_inverse=True)[1]
    if not codes.any():
        return 1
    sums = np.bincount(codes, values - values.mean())
    variance = sums.var(ddof=1) * len(sums) / len(values) ** 2
    return round(values.var() / max(variance, values.var() / len(values))) or 1
