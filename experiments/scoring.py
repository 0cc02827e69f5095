"""Score a saved model on test rows, and keep what its figures need."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.fitting import alone, load_method
from experiments.methods.base import Method, Rows
from priorflow import metrics

_MOST_PLOTTED_ROWS = 150


def run_evaluation(fit_record: dict[str, Any], model: bytes, test: Rows) -> dict[str, Any]:
    with alone(fit_record["method"]), tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(model)
        method = load_method(fit_record, Path(folder, "model"))
        start = time.process_time()
        prediction = method.prediction(test.X)
        scores = prediction.scores(test.y)
        more_scores, arrays = _EXTRAS[method.problem.task](method, prediction, test)
        cpu_seconds = time.process_time() - start
    return {
        "scores": scores | more_scores,
        "arrays": {name: np.asarray(values).tolist() for name, values in arrays.items()},
        "cpu_seconds": cpu_seconds,
    }


# What the report shows of a task beside the prediction's own scores: more scores, and arrays.
Extras = tuple[dict[str, float], dict[str, Any]]


def _regression(method: Method, prediction: Any, test: Rows) -> Extras:
    shown = method.prediction(test.X[:_MOST_PLOTTED_ROWS]).to_frame()
    arrays = {"mean": shown["mean"], "low": shown["lower"], "high": shown["upper"]}
    pit = metrics.pit(prediction.dist, test.y)
    return {}, {"y": test.y[:_MOST_PLOTTED_ROWS], **arrays, "pit": pit}


def _classification(method: Method, prediction: Any, test: Rows) -> Extras:
    bins = metrics.confidence_bins(prediction.probabilities, test.y, prediction.classes)
    return {}, dict(zip(("stated", "observed", "counts"), bins, strict=True))


def _density(method: Method, prediction: Any, test: Rows) -> Extras:
    return {"log_likelihood": -prediction.scores()["nll"]}, {}


_EXTRAS = {"regression": _regression, "classification": _classification, "density": _density}
