"""Row weights, and how much evidence they leave."""

import numpy as np

from priorflow.plain import Floats


def effective_rows(weights: Floats) -> float:
    """How many equally weighted rows would say as much (Kish 1965).

    >>> effective_rows(np.array([1.0, 1.0, 4.0]))
    2.0
    """
    return float(weights.sum() ** 2 / (weights @ weights))


def trimmed(weights: Floats) -> Floats:
    """`weights`, (N,), capped so that no row holds more than 1/√N of their sum.

    A few heavy rows would otherwise be learned by heart, and then set every range's width. The cap
    is that of truncated importance sampling (Ionides 2008), and fades as rows are added.

    >>> trimmed(np.array([1.0, 1.0, 1.0, 100.0]))
    array([1., 1., 1., 3.])
    """
    largest, root = np.sort(weights)[::-1], np.sqrt(len(weights))
    n_capped = np.arange(int(np.ceil(root)))
    caps = largest[::-1].cumsum()[::-1][n_capped] / (root - n_capped)
    fits = np.flatnonzero(largest[n_capped] <= caps)
    return np.minimum(weights, caps[fits[0]]) if len(fits) else weights


def as_evidence(weights: Floats) -> Floats:
    """The trimmed `weights`, scaled to add up to the number of rows that they are worth."""
    weights = trimmed(weights)
    return weights * (effective_rows(weights) / weights.sum())
