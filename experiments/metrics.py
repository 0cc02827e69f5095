"""Scores beyond each task's own. A line under `metrics` in params.yaml adds one to a study.

A metric takes the test rows' prediction and their outcomes, and returns a number, or None for
a model that it cannot score. It also gets those of `X`, `train` and `model` that it names: the test
rows' features, the rows that the fit was given, and the fitted method.
"""

from typing import Any

import numpy as np

from priorflow import metrics

LEVELS = np.arange(0.05, 1, 0.1)


def pinball_90(dist: metrics.Distribution, y: np.ndarray) -> float:
    """The mean pinball loss of the 5% and 95% quantiles."""
    return pinball_loss(np.column_stack(dist.interval(0.9)), y, np.array([0.05, 0.95]))


def pinball(dist: metrics.Distribution, y: np.ndarray) -> float:
    """The mean pinball loss of the quantiles at 5%, 15%, ..., 95%."""
    lows, highs = zip(*(dist.interval(1 - 2 * level) for level in LEVELS[:5]), strict=True)
    return pinball_loss(np.column_stack([*lows, *highs[::-1]]), y)


def pinball_loss(quantiles: np.ndarray, y: Any, levels: np.ndarray = LEVELS) -> float:
    """Of (N, Q) quantiles at the Q `levels`.

    >>> pinball_loss(np.array([[1.0, 3.0]]), [2.0], np.array([0.25, 0.75]))
    0.25
    """
    errors = np.asarray(y)[:, None] - quantiles
    return float(np.maximum(levels * errors, (levels - 1) * errors).mean())


def pit_coverage_90(dist: metrics.Distribution, y: np.ndarray) -> float:
    """Coverage that should be 90% on a grid too: an interval's end bins count only in part."""
    return float(np.mean(np.abs(metrics.pit(dist, y) - 0.5) <= 0.45))


def auc(prediction: Any, y: np.ndarray) -> float:
    return metrics.auc(prediction.probabilities, y, prediction.classes)
