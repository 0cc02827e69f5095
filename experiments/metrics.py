"""Scores beyond each task's own. A line under `metrics` in params.yaml adds one to a study.

A metric takes the test rows' prediction and their outcomes, and returns a number.
"""

from typing import Any

import numpy as np

from priorflow import metrics


def pinball_90(dist: metrics.Distribution, y: np.ndarray) -> float:
    """The mean pinball loss of the 5% and 95% quantiles."""
    low, high = dist.interval(0.9)
    losses = [
        np.maximum(q * (y - end), (q - 1) * (y - end)) for q, end in ((0.05, low), (0.95, high))
    ]
    return float(np.mean(losses))


def pit_coverage_90(dist: metrics.Distribution, y: np.ndarray) -> float:
    """Coverage that should be 90% on a grid too: an interval's end bins count only in part."""
    return float(np.mean(np.abs(metrics.pit(dist, y) - 0.5) <= 0.45))


def auc(prediction: Any, y: np.ndarray) -> float:
    return metrics.auc(prediction.probabilities, y, prediction.classes)
