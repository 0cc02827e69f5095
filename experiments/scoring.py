"""Score a saved model on test rows, and keep what its figures need."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from experiments.fitting import load_method
from experiments.methods.base import Method, Rows
from priorflow import metrics

_MOST_PLOTTED_ROWS = 150


def run_evaluation(fit_record: dict[str, Any], model: bytes, test: Rows) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(model)
        method = load_method(fit_record, Path(folder, "model"))
    start = time.process_time()
    with threadpool_limits(1):
        scores, arrays = _SCORERS[method.problem.task](method, test)
    return {
        "scores": scores,
        "arrays": {name: np.asarray(values).tolist() for name, values in arrays.items()},
        "cpu_seconds": time.process_time() - start,
    }


def _regression(method: Method, test: Rows) -> tuple[dict[str, float], dict[str, Any]]:
    dist = method.predict_dist(test.X)
    shown = method.predict_dist(test.X[:_MOST_PLOTTED_ROWS])
    low, high = shown.interval(0.9)
    arrays = {"y": test.y[:_MOST_PLOTTED_ROWS], "mean": shown.mean, "low": low, "high": high}
    return metrics.regression_scores(dist, test.y), arrays | {"pit": metrics.pit(dist, test.y)}


def _classification(method: Method, test: Rows) -> tuple[dict[str, float], dict[str, Any]]:
    outcome = (method.predict_proba(test.X), test.y, method.problem.classes)
    bins = zip(("stated", "observed", "counts"), metrics.confidence_bins(*outcome), strict=True)
    return metrics.classification_scores(*outcome), dict(bins)


def _density(method: Method, test: Rows) -> tuple[dict[str, float], dict[str, Any]]:
    nll = method.nll(test)
    return {"nll": nll, "log_likelihood": -nll}, {}


_SCORERS = {"regression": _regression, "classification": _classification, "density": _density}
