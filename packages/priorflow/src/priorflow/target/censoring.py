"""Outcomes that are only known to lie in a range."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_ndtr

from priorflow.plain import Floats

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
_RANGE = np.dtype([("low", np.float64), ("high", np.float64)])
_N_ROUNDS = 200
_PAST_THE_END = 0.5  # sds from the last known value to the mass that censoring leaves beyond it


def censored(low: ArrayLike, high: ArrayLike) -> NDArray[np.void]:
    """A target, (N,), whose values are above `low` and at most `high`, or exact where they meet.

    A `high` of inf is right-censored, and a `low` of -inf is left-censored.

    >>> censored([2.0, 5.0], [2.0, np.inf]).tolist()
    [(2.0, 2.0), (5.0, inf)]
    """
    lows, highs = np.broadcast_arrays(np.asarray(low, np.float64), np.asarray(high, np.float64))
    if lows.ndim != 1:
        raise ValueError(f"low and high must have one value for each row, got shape {lows.shape}")
    for is_bad, problem in (
        (np.isnan(lows) | np.isnan(highs), "has a missing end (an open one is inf or -inf)"),
        (lows > highs, "has its low end above its high end"),
        (np.isinf(lows) & np.isinf(highs), "has no finite end"),
    ):
        if is_bad.any():
            raise ValueError(f"the range at position {is_bad.argmax()} {problem}")
    ranges = np.empty(len(lows), _RANGE)
    ranges["low"], ranges["high"] = lows, highs
    return ranges


def has_ranges(y: Any) -> bool:
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def are_times(y: Any) -> bool:
    """Whether `y` is scikit-survival's array: whether the event was seen, and a time."""
    return has_ranges(y) and len(y.dtype) == 2 and y.dtype[0].kind == "b"


def read_ranges(y: Any) -> NDArray[np.void]:
    """Either kind of structured array, as `censored` makes them."""
    if are_times(y):
        event, time = (y[name] for name in y.dtype.names)
        return censored(time, np.where(event, time, np.inf))
    if y.dtype.names != _RANGE.names:
        raise ValueError(
            "a structured y must come from censored(low, high), or hold a boolean event and then "
            f"a time; got the fields {y.dtype.descr}"
        )
    return censored(y["low"], y["high"])


def known_values(low: Floats, high: Floats) -> Floats:
    """Each range's middle, or its one finite end."""
    return np.where(np.isinf(low), high, low) / 2 + np.where(np.isinf(high), low, high) / 2


def self_consistent(low: Floats, high: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The points and masses that make the ranges most likely (Turnbull 1976), and rows' means.

    Under right censoring the masses are Kaplan and Meier's.
    """
    known = known_values(low, high)
    step = _PAST_THE_END * (known.std() or 1.0)
    beyond = known.min() - step, known.max() + step
    points = np.unique(np.append(known[np.isfinite(high)], beyond))
    first = np.searchsorted(points, low, "right") - (low == high)
    stop = np.searchsorted(points, high, "right")
    masses = np.full(len(points), 1 / len(points))

    def within(values: Floats) -> Floats:
        totals = np.append(0.0, values.cumsum())
        return totals[stop] - totals[first]

    for _ in range(_N_ROUNDS):
        shares = weights / weights.sum() / np.maximum(within(masses), 1e-12)
        opened, closed = (np.bincount(end, shares, len(points) + 1) for end in (first, stop))
        masses = masses * (opened - closed).cumsum()[:-1].clip(0)
    means = within(masses * points) / np.maximum(within(masses), 1e-12)
    return points, masses, means.clip(low, high)


def log_normal_mass(low: Floats, high: Floats) -> Floats:
    """log(Φ(high) − Φ(low)), mirrored into the lower tail, where Φ keeps its precision."""
    is_upper = low + high > 0
    log_low = log_ndtr(np.where(is_upper, -high, low))
    log_high = log_ndtr(np.where(is_upper, -low, high))
    return log_high + np.log(-np.expm1(np.minimum(log_low - log_high, -1e-100)))


def normal_moments(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a standard normal value that lies between finite ends."""
    is_point = high - low < 1e-4
    log_mass = log_normal_mass(low, np.where(is_point, low + 1, high)) + LOG_ROOT_TWO_PI
    at_low, at_high = (np.exp(np.minimum(-end * end / 2 - log_mass, 50)) for end in (low, high))
    mean = np.where(is_point, low, at_low - at_high).clip(low, high)
    variance = 1 + low * at_low - high * at_high - mean**2
    return mean, np.where(is_point, 0.0, variance.clip(0, 1))
