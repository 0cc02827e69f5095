"""Scores of predictive distributions and class probabilities.

They use only a distribution's public methods, so that every model is scored by the same code.
"""

from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "Distribution",
    "classification_scores",
    "confidence_bins",
    "crps",
    "interval_coverage",
    "pit",
    "regression_scores",
]

Floats = NDArray[np.float64]

_CRPS_NODES = 97
_NODES_AT_ONCE = 16
_GRID_TOLERANCE = 1e-3  # of a step: grid values such as 0.1 * 3 carry rounding errors
_SMALLEST_PROBABILITY = 1e-15


class Distribution(Protocol):
    """What scoring needs of N predictive distributions. `cdf` takes (N,) or (K, N) values."""

    @property
    def grid_step(self) -> float | None: ...
    @property
    def mean(self) -> Floats: ...
    @property
    def std(self) -> Floats: ...
    def log_prob(self, y: Any, /) -> Floats: ...
    def cdf(self, y: Any, /) -> Floats: ...
    def interval(self, level: float, /) -> tuple[Floats, Floats]: ...


def regression_scores(dist: Distribution, y: ArrayLike) -> dict[str, float]:
    """Score N distributions against N outcomes, in the outcomes' units.

    Returns `nll`, `rmse`, `crps`, the `coverage_90` and mean `width_90` of the central 90%
    intervals, and `calibration_error`: the mean distance between a quantile's level (1% to 99%)
    and the share of outcomes below it.
    """
    y = _outcomes(dist, y)
    low, high = dist.interval(0.9)
    levels = np.arange(1, 100) / 100
    shares_below = np.searchsorted(np.sort(pit(dist, y)), levels, side="right") / len(y)
    return {
        "nll": float(-np.mean(dist.log_prob(y))),
        "rmse": float(np.sqrt(np.mean((dist.mean - y) ** 2))),
        "crps": float(np.mean(_crps(dist, y, low, high))),
        "coverage_90": float(np.mean(is_inside(y, low, high, dist.grid_step))),
        "width_90": float(np.mean(high - low)),
        "calibration_error": float(np.mean(np.abs(shares_below - levels))),
    }


def is_inside(y: Floats, low: Floats, high: Floats, grid_step: float | None) -> NDArray[np.bool_]:
    """Whether each interval holds its outcome. Both ends count as inside."""
    slack = _GRID_TOLERANCE * (grid_step or 0.0)
    return (low - slack <= y) & (y <= high + slack)


def pit(dist: Distribution, y: ArrayLike) -> Floats:
    """The probability integral transform, (N,): uniform when the distributions are calibrated.

    On a grid, each value is drawn (with a fixed seed) within the jump of the cdf at the outcome.
    """
    y = _outcomes(dist, y)
    if dist.grid_step is None:
        return dist.cdf(y)
    below, above = dist.cdf(np.stack([y - dist.grid_step / 2, y + dist.grid_step / 2]))
    return below + np.random.default_rng(0).random(len(y)) * (above - below)


def interval_coverage(pit_values: ArrayLike) -> tuple[Floats, Floats]:
    """Levels from 0 to 1, and the share of outcomes inside the central interval of each.

    >>> levels, shares = interval_coverage([0.01, 0.4, 0.6, 0.8])
    >>> float(levels[10]), float(shares[10])
    (0.5, 0.5)
    """
    levels = np.arange(21) / 20
    smallest_covering_level = np.sort(np.abs(2 * np.asarray(pit_values, dtype=float) - 1))
    covered = np.searchsorted(smallest_covering_level, levels, side="right")
    return levels, covered / len(smallest_covering_level)


def crps(dist: Distribution, y: ArrayLike) -> Floats:
    """The continuous ranked probability score of each row, (N,), by quadrature of the cdf."""
    return _crps(dist, _outcomes(dist, y), *dist.interval(0.9))


def _crps(dist: Distribution, y: Floats, low: Floats, high: Floats) -> Floats:
    """Integrate F² below the outcome and (1 − F)² above it, by the trapezoid rule.

    Nodes are dense inside the 90% interval and spread geometrically beyond it, out to ten
    standard deviations. On a grid they are grid values, and the sum is exact where they touch.
    """
    step = dist.grid_step or 0.0
    slack = _GRID_TOLERANCE * step
    centre = (low + high) / 2
    scale = np.maximum((high - low) / 4, max(step, np.finfo(float).tiny))
    reach = np.fmin(10 * dist.std + np.abs(dist.mean - centre), 1e3 * scale)
    extent = np.arcsinh(np.maximum(reach / scale, 8.0))

    def area(nodes: Floats, heights: Floats) -> Floats:
        widths = np.diff(nodes, axis=0)
        trapezoids = widths * (heights[1:] + heights[:-1])
        stair_corrections = np.minimum(widths, step) * (heights[:-1] - heights[1:])
        return (trapezoids + stair_corrections).sum(axis=0) / 2

    cdf_at_y = dist.cdf(y + slack)
    positions = np.linspace(-1, 1, _CRPS_NODES)[:, None]
    total = np.zeros_like(y)
    for start, stop in pairwise(range(0, _CRPS_NODES, _NODES_AT_ONCE)):
        nodes = centre + scale * np.sinh(positions[start : stop + 1] * extent)
        if step:
            nodes = low + step * np.round((nodes - low) / step)
        cdf = dist.cdf(nodes + slack)
        total += area(np.minimum(nodes, y), np.minimum(cdf, cdf_at_y) ** 2)
        total += area(np.maximum(nodes, y), (1 - np.maximum(cdf, cdf_at_y)) ** 2)
        if start == 0:
            total += np.maximum(nodes[0] - y, 0)
    return total + np.maximum(y - nodes[-1], 0)


def _outcomes(dist: Distribution, y: ArrayLike) -> Floats:
    y = np.array(y, dtype=float)
    if y.shape != dist.mean.shape or y.ndim != 1 or not len(y):
        raise ValueError(f"y needs one outcome a row, shape {dist.mean.shape}; got {y.shape}")
    if not np.isfinite(y).all():
        raise ValueError(f"y is missing or infinite at position {np.argmin(np.isfinite(y))}")
    return y


def classification_scores(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike
) -> dict[str, float]:
    """Score (N, C) probabilities, whose columns follow `classes`, against N labels.

    Returns `nll` (log-loss), `brier` (halved for two classes, as in scikit-learn), `ece` (of the
    top class, in 15 equal bins) and `accuracy`. A label outside `classes` has probability 1e-15.

    >>> scores = classification_scores([[0.8, 0.2], [0.6, 0.4]], ["no", "yes"], ["no", "yes"])
    >>> round(scores["brier"], 3), scores["accuracy"]
    (0.2, 0.5)
    """
    log_probs = class_log_probs(probabilities, labels, classes)
    probabilities, is_label = _one_hot(probabilities, labels, classes)
    of_label = (probabilities * is_label).sum(axis=1)
    squared_error = (probabilities**2).sum(axis=1) - 2 * of_label + 1
    confidence, accuracy, counts = _confidence_bins(probabilities, is_label, 15)
    return {
        "nll": -float(np.mean(np.maximum(log_probs, np.log(_SMALLEST_PROBABILITY)))),
        "brier": float(np.mean(squared_error) / (2 if probabilities.shape[1] == 2 else 1)),
        "ece": float(np.average(np.abs(accuracy - confidence), weights=counts)),
        "accuracy": float(np.average(accuracy, weights=counts)),
    }


def class_log_probs(probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike) -> Floats:
    """Each label's log-probability, (N,): −inf for one that is no class."""
    probabilities, is_label = _one_hot(probabilities, labels, classes)
    with np.errstate(divide="ignore"):
        return np.log((probabilities * is_label).sum(axis=1))


def confidence_bins(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike, n_bins: int = 15
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The top class's mean probability, its accuracy and the row count, in each occupied bin."""
    return _confidence_bins(*_one_hot(probabilities, labels, classes), n_bins)


def _confidence_bins(
    probabilities: Floats, is_label: NDArray[np.bool_], n_bins: int
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    confidence = probabilities.max(axis=1)
    correct = is_label[np.arange(len(is_label)), probabilities.argmax(axis=1)]
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(bins, confidence) / counts, np.bincount(bins, correct) / counts, counts


def _one_hot(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike
) -> tuple[Floats, NDArray[np.bool_]]:
    probabilities = np.asarray(probabilities, dtype=float)
    is_label = np.asarray(labels, dtype=object)[:, None] == np.asarray(classes, dtype=object)
    if probabilities.shape != is_label.shape or not len(is_label):
        raise ValueError(
            f"probabilities need a row per label and a column per class, shape {is_label.shape}; "
            f"got {probabilities.shape}"
        )
    return probabilities, is_label
