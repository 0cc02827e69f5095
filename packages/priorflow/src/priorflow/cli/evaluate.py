"""`priorflow evaluate`: a model's scores on a file, beside those of a baseline."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as Grid

from priorflow import metrics
from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say
from priorflow.io.errors import InputError, listed, quoted
from priorflow.io.reader import TypedTable as Table
from priorflow.io.writer import check_output
from priorflow.table.levels import level_key

MEANINGS = {
    "nll": "log-loss; lower is better",
    "rmse": "typical error of the mean",
    "crps": "error of the whole distribution",
    "coverage_90": "outcomes inside the 90% interval",
    "width_90": "mean width of the 90% interval",
    "calibration_error": "0 if the quantiles are right",
    "brier": "squared error of the probabilities",
    "ece": "gap between confidence and accuracy",
    "accuracy": "rows whose likeliest class is right",
}


@dataclass
class Evaluation:
    """`prediction` is a distribution, class probabilities or log-densities, by task."""

    saved: SavedModel
    table: Table
    outcomes: np.ndarray | None
    prediction: Any
    scores: dict[str, float]
    baseline: dict[str, float]
    warnings: list[str]

    def score_rows(self) -> list[tuple[str, str, str, str]]:
        """Each score's name, its value, the baseline's, and its meaning."""
        return [
            (name, figure(value), figure(self.baseline.get(name)), MEANINGS[name])
            for name, value in self.scores.items()
        ]


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"


def run_evaluate(
    model: Path,
    data: Path,
    target: str | None,
    report: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    if report is not None:
        check_output(report, model, data)
    saved = SavedModel(model)
    target = target or saved.estimator.target_name_
    if (target is None) != (saved.task == "density"):
        problem = (
            "takes no --target" if target else "does not know its target's name: pass --target"
        )
        raise InputError(f"{model}: this {saved.task} model {problem}")
    table = saved.read(data, target=target, **reading)
    with blaming(data):
        evaluation = _evaluate(saved, table)
        if report is not None:
            from priorflow.cli.report import write_report

            write_report(evaluation, report)
    for note in table.sheet.notes:
        say(f"note: {note}")
    for warning in evaluation.warnings:
        say(f"warning: {warning}")
    if as_json:
        about = {"rows": len(table.features), "baseline": _for_json(evaluation.baseline) or None}
        say(json.dumps(_for_json(evaluation.scores) | about), aside=False)
    else:
        say(f"Scores on {len(table.features):,} rows of {data}", aside=False)
        grid = Grid("score", "model", "baseline", "meaning", box=box.SIMPLE_HEAD, show_edge=False)
        for row in evaluation.score_rows():
            grid.add_row(*row)
        Console().print(grid)
    if report is not None:
        say(f"Wrote {report}", aside=as_json)


def _evaluate(saved: SavedModel, table: Table) -> Evaluation:
    estimator, n_rows = saved.estimator, len(table.features)
    warnings = []
    if saved.was_fitted_on(table):
        warnings.append("these are the training rows, so the scores flatter the model")
    if table.target is None:
        prediction = estimator.score_samples(table.features)
        scores = {"nll": -float(np.mean(prediction))}
        return Evaluation(saved, table, None, prediction, scores, {}, warnings)
    if saved.task == "regression":
        outcomes = table.target.to_numpy()
        prediction = estimator.predict_dist(table.features)
        scores = metrics.regression_scores(prediction, outcomes)
        baseline = metrics.regression_scores(estimator.baseline_dist(n_rows), outcomes)
        low, high = estimator.support or (None, None)
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        for number, value in table.target[~table.target.between(*bounds)].items():
            problem = f"{value:g} is outside the support that the model was given, {bounds}"
            raise table.sheet.error(table.target.name, number, problem)
    else:
        classes = estimator.classes_
        outcomes = _as_classes(table, table.target, classes)
        prediction = estimator.predict_proba(table.features)
        scores = metrics.classification_scores(prediction, outcomes, classes)
        prior = np.broadcast_to(estimator.class_prior_, prediction.shape)
        baseline = metrics.classification_scores(prior, outcomes, classes)
    return Evaluation(saved, table, outcomes, prediction, scores, baseline, warnings)


def _as_classes(table: Table, labels: pd.Series, classes: np.ndarray) -> np.ndarray:
    """The labels in the model's own spelling and type."""
    positions = {level_key(str(label)): at for at, label in enumerate(classes)}
    found = labels.map({label: positions.get(level_key(label)) for label in labels.unique()})
    for number, label in labels[found.isna()].items():
        problem = f"{quoted(label)} is not one of the model's classes, {listed(classes, 8)}"
        raise table.sheet.error(labels.name, number, problem)
    return classes[found.to_numpy(int)]


def _for_json(scores: dict[str, float]) -> dict[str, Any]:
    """JSON has no infinity, which is the width of a conformal interval from too few rows."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
