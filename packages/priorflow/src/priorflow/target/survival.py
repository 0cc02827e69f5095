"""What scores of censored outcomes are made of. Ranges are their `low` and `high` ends, (N,)."""

import math
from collections.abc import Callable

import numpy as np

from priorflow.plain import Floats, Indices
from priorflow.target.censoring import known_values, self_consistent

_N_TIMES = 50
# Past this share of the rows, few are still observed and their weights grow without bound.
_LAST_SHARE = 0.9


def is_right_censored(low: Floats, high: Floats) -> bool:
    """Whether each outcome is exact, or known only to lie above its low end."""
    return bool(((low == high) | np.isposinf(high)).all())


def observed_survival(low: Floats, high: Floats, times: Floats) -> Floats:
    """P(Y > time) without a model: Kaplan and Meier's, or for other ranges Turnbull's.

    >>> observed_survival(np.arange(1.0, 5), np.array([1, np.inf, 3, 4]), np.array([1.0, 3.0]))
    array([0.75 , 0.375])
    """
    if is_right_censored(low, high):
        from scipy import stats

        return stats.ecdf(stats.CensoredData.right_censored(low, low < high)).sf.evaluate(times)
    points, masses, _ = self_consistent(low, high, np.ones(len(low)))
    return 1 - np.append(0.0, masses.cumsum())[np.searchsorted(points, times, "right")]


def scored_times(low: Floats, high: Floats) -> Floats:
    """Evenly spaced times, from the first outcome to where a tenth of the rows are left."""
    first, last = np.quantile(known_values(low, high), [0, _LAST_SHARE]).tolist()
    return np.linspace(first, last, _N_TIMES)


def integrated_brier(cdf: Callable[[Floats], Floats], low: Floats, high: Floats) -> float:
    """The Brier score's mean over `scored_times`, for right-censored rows (Graf et al. 1999).

    A row counts inversely to its chance of being still observed, taken to be alike for all rows.
    """
    is_event, times = low == high, scored_times(low, high)
    # At a tie the event comes first: it ends the row's observation just before that time.
    ends = np.where(is_event, np.nextafter(low, -np.inf), low)
    observed = observed_survival(ends, np.where(is_event, np.inf, low), np.append(ends, times))
    of_rows, of_times = np.split(np.maximum(observed, 1e-12), [len(low)])
    scores = []
    for time, still_observed in zip(times, of_times, strict=True):
        by_then = cdf(np.full(len(low), time))
        ended = (is_event & (low <= time)) * (1 - by_then) ** 2 / of_rows
        scores.append(np.mean(ended + (low > time) * by_then**2 / still_observed))
    return float(np.mean(np.add(scores[1:], scores[:-1])) / 2)


def concordance(predicted: Floats, low: Floats, high: Floats) -> float:
    """The share of the pairs of outcomes in a known order that `predicted` puts in that order.

    A tie in `predicted` counts half. With no such pair it is NaN.
    """
    starts = np.where(low == high, low, np.nextafter(low, np.inf))
    latest_first = np.argsort(-starts, kind="stable")
    n_later = np.searchsorted(-starts[latest_first], -high)
    ranks = np.unique(predicted, return_inverse=True)[1]
    n_wrong = sum(_count_below(ranks[latest_first], n_later, ranks + tie) for tie in (0, 1)) / 2
    return float(1 - n_wrong / n_later.sum()) if n_later.any() else math.nan


def _count_below(ranks: Indices, lengths: Indices, bounds: Indices) -> int:
    """The sum over i of how many of `ranks[:lengths[i]]` are under `bounds[i]`.

    A length is a sum of powers of two, so each prefix is a few blocks, which are sorted once.
    """
    count, n = 0, len(ranks)
    for power in range(n.bit_length()):
        keys = np.sort((np.arange(n) >> power) * (n + 1) + ranks)
        has_block = (lengths >> power) % 2 == 1
        blocks = (lengths[has_block] >> power) - 1
        found = np.searchsorted(keys, blocks * (n + 1) + bounds[has_block])
        count += int((found - (blocks << power)).sum())
    return count
