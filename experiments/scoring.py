"""Score a saved model on test rows, and keep its predictions and what its figures need."""

import inspect
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.engine.plugins import load_function
from experiments.epistemic import epistemic_scores
from experiments.errors import PipelineError
from experiments.fitting import alone, load_method
from experiments.methods.base import Method, Rows
from experiments.methods.predictions import prediction_of
from priorflow import metrics

SCORES = {
    "regression": ["nll", "rmse", "crps", "coverage_90", "width_90", "calibration_error"],
    "censored": ["nll", "concordance", "integrated_brier", "calibration_error"],
    "classification": ["nll", "brier", "ece", "accuracy"],
    "density": ["nll", "log_likelihood"],
}
EPISTEMIC_SCORES = ["joint_nll", "rmse_surest_half", "shift_auc"]
DECISION_SCORES = ["cost", "set_coverage_90", "set_size_90"]
_MOST_PLOTTED_ROWS = 150
# What only some models have. A metric that reads one is left out for the others.
_OPTIONAL = {
    *("epistemic_std", "aleatoric_std", "quantile", "sample", "sum", "sf", "cdf_below", "atoms"),
    *("estimator", "is_unfamiliar", "impute"),
}


def run_evaluation(
    fit_record: dict[str, Any],
    model: bytes,
    test: Rows,
    train: Rows,
    about: pd.DataFrame,
    functions: dict[str, str],
) -> tuple[dict[str, Any], bytes]:
    """The record of scores, and a Parquet file with each row's prediction.

    `train` has all the rows that the fit was given. `about` has `has_twin` among its columns.
    `functions` are the extra metrics, by name.
    """
    with alone(fit_record["method"]), tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(model)
        method = load_method(fit_record, Path(folder, "model"))
        test, train, start = method.own(test), method.own(train), time.process_time()
        prediction: Any = prediction_of(method, test.X)
        rows = pd.concat([about, _outcomes(test.y), prediction.to_frame()], axis=1)
        rows["log_prob"] = prediction.log_prob(test.y)
        more_scores, arrays = _EXTRAS[method.problem.task](method, prediction, test, rows)
        scores = prediction.scores(test.y) | more_scores | _without_twins(prediction, test, rows)
        if "y" in arrays:  # outcomes that are plain numbers
            epistemic, curves = epistemic_scores(method, prediction.dist, test, train)
            scores, arrays = scores | epistemic, arrays | curves
            if epistemic:
                rows["epistemic_std"] = prediction.dist.epistemic_std
        for name, function in functions.items():
            if (value := _measure(name, function, method, prediction, test, train)) is not None:
                scores[name] = value
        if "regret" in fit_record:
            scores["regret"] = fit_record["regret"]
        cpu_seconds = time.process_time() - start
    arrays = {name: np.asarray(values).tolist() for name, values in arrays.items()}
    return {"scores": scores, "arrays": arrays, "cpu_seconds": cpu_seconds}, rows.to_parquet()


def loss_by(
    name: str, function: str | None, goal: str, method: Method, rows: Rows, train: Rows
) -> float:
    """A search's judge: the score `name`, turned by `goal` so that lower is better."""
    prediction: Any = prediction_of(method, rows.X)
    if function:
        value = _measure(name, function, method, prediction, rows, train)
    elif name in EPISTEMIC_SCORES:
        value = epistemic_scores(method, prediction.dist, rows, train)[0].get(name)
    else:
        scores = prediction.scores(rows.y)
        value = (scores | {"log_likelihood": -scores["nll"]}).get(name)
    if value is None:
        raise ValueError(f"the search follows {name}, which this model does not give")
    if not math.isfinite(value):
        raise FloatingPointError(f"the validation {name} is {value}")
    return {"lowest": value, "highest": -value, "near 0.9": abs(value - 0.9)}[goal]


def _measure(
    name: str, path: str, method: Method, prediction: Any, rows: Rows, train: Rows
) -> float | None:
    """The metric's value, or None if it has none for this model."""
    function = load_function(f"metrics.{name}", path)
    offered = {"X": rows.X, "train": train, "model": method}
    asked = list(inspect.signature(function).parameters)[2:]
    # Copies, so that no metric can change what the next one sees.
    more = {key: _own(offered[key]) for key in asked if key in offered}
    try:
        value = function(getattr(prediction, "dist", prediction), _own(rows.y), **more)
        return None if value is None else float(value)
    except Exception as error:
        if isinstance(error, AttributeError) and error.name in _OPTIONAL:
            return None
        raise PipelineError(f"metrics.{name} failed: {type(error).__name__}: {error}") from None


def _own(given: Any) -> Any:
    if isinstance(given, Rows):
        return Rows(*map(_own, given))
    return given.copy() if isinstance(given, pd.DataFrame | np.ndarray) else given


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
