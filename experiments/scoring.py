"""Score a saved model on test rows, and keep its predictions and what its figures need."""

import pkgutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.errors import PipelineError
from experiments.fitting import alone, load_method
from experiments.methods.base import Method, Rows
from priorflow import metrics

_MOST_PLOTTED_ROWS = 150


def run_evaluation(
    fit_record: dict[str, Any],
    model: bytes,
    test: Rows,
    about: pd.DataFrame,
    functions: dict[str, str],
) -> tuple[dict[str, Any], bytes]:
    """The record of scores, and a Parquet file with each row's prediction.

    `about` has `has_twin` among its columns; `functions` are the extra metrics, by name.
    """
    with alone(fit_record["method"]), tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(model)
        method = load_method(fit_record, Path(folder, "model"))
        start = time.process_time()
        prediction = method.prediction(test.X)
        rows = pd.concat([about, _outcomes(test.y), prediction.to_frame()], axis=1)
        rows["log_prob"] = prediction.log_prob(test.y)
        more_scores, arrays = _EXTRAS[method.problem.task](method, prediction, test, rows)
        scores = prediction.scores(test.y) | more_scores | _without_twins(prediction, test, rows)
        for name, function in functions.items():
            scores[name] = _measure(name, function, getattr(prediction, "dist", prediction), test.y)
        cpu_seconds = time.process_time() - start
    arrays = {name: np.asarray(values).tolist() for name, values in arrays.items()}
    return {"scores": scores, "arrays": arrays, "cpu_seconds": cpu_seconds}, rows.to_parquet()


def metric_function(name: str, path: str) -> Callable[..., Any]:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise PipelineError(f"metrics.{name}: cannot load {path}: {error}") from None


def _measure(name: str, path: str, prediction: Any, y: Any) -> float:
    function = metric_function(name, path)
    try:
        return float(function(prediction, None if y is None else y.copy()))
    except Exception as error:
        raise PipelineError(f"metrics.{name} failed: {type(error).__name__}: {error}") from None


def _outcomes(y: Any) -> pd.DataFrame:
    if y is None:
        return pd.DataFrame()
    return pd.DataFrame(y).add_prefix("y_") if y.dtype.names else pd.DataFrame({"y": y})


def _without_twins(prediction: Any, test: Rows, rows: pd.DataFrame) -> dict[str, float]:
    """A model can recall a row that it has seen, so the others are scored apart."""
    is_new = ~rows["has_twin"].to_numpy()
    scores = {"twin_share": 1 - float(is_new.mean())}
    if not is_new.any():
        return scores
    if hasattr(prediction, "classes"):  # their score has a floor, for unseen classes
        return scores | {"nll_new_rows": prediction[is_new].scores(test.y[is_new])["nll"]}
    return scores | {"nll_new_rows": -float(rows["log_prob"].to_numpy()[is_new].mean())}


# What the report shows of a task beside the prediction's own scores: more scores, and arrays.
Extras = tuple[dict[str, float], dict[str, Any]]


def _regression(method: Method, prediction: Any, test: Rows, rows: pd.DataFrame) -> Extras:
    pit = metrics.pit(prediction.dist, test.y)
    if method.problem.is_censored:
        return {}, {"pit": pit}
    shown = rows[:_MOST_PLOTTED_ROWS]
    arrays = {"mean": shown["mean"], "low": shown["lower"], "high": shown["upper"]}
    return {}, {"y": test.y[:_MOST_PLOTTED_ROWS], **arrays, "pit": pit}


def _classification(method: Method, prediction: Any, test: Rows, rows: pd.DataFrame) -> Extras:
    bins = metrics.confidence_bins(prediction.probabilities, test.y, prediction.classes)
    return {}, dict(zip(("stated", "observed", "counts"), bins, strict=True))


def _density(method: Method, prediction: Any, test: Rows, rows: pd.DataFrame) -> Extras:
    return {"log_likelihood": -prediction.scores()["nll"]}, {}


_EXTRAS = {"regression": _regression, "classification": _classification, "density": _density}
