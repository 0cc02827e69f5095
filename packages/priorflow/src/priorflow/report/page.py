"""The evaluation as one HTML page, which needs no other file and runs no script."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from priorflow.atomic import atomic_path
from priorflow.io.text import as_text
from priorflow.report.actuals import actuals_of
from priorflow.report.breakdowns import breakdowns, periods_of
from priorflow.report.coverage import coverages
from priorflow.report.evaluation import Evaluation, figure, is_conformal
from priorflow.report.findings import findings
from priorflow.report.importance import importances
from priorflow.report.panels import panels

_SURPRISING_ROWS = 6
_SHOWN_COLUMNS = 10


def write_report(
    evaluation: Evaluation, model_name: str, path: Path, origin: str = "", *, saved: Any = None
) -> None:
    """`origin` says where the rows and the model come from, if that needs saying."""
    table, ranked, by_level = evaluation.table, importances(evaluation), {}
    dist, actuals, periods = evaluation.prediction, actuals_of(evaluation), periods_of(evaluation)
    if evaluation.has_exact_numbers:
        conformal = is_conformal(evaluation.estimator)
        by_level = coverages(dist, evaluation.outcomes, conformal, evaluation.clusters)
    template = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    html = page.render(
        subject="Whole rows" if table.target is None else table.target.name,
        task=table.task,
        model_file=model_name,
        data_file=table.sheet.source.path.name,
        n_rows=len(table.features),
        warning=evaluation.flattery,
        findings=findings(evaluation, by_level, actuals),
        origin=origin,
        exposure=table.roles.get("exposure"),
        scores=evaluation.score_rows(),
        has_baseline=evaluation.baseline is not None,
        panels=panels(evaluation, by_level, ranked, actuals, periods),
        breakdowns=breakdowns(evaluation, actuals, periods, list(ranked.rises.index)),
        surprises=_surprises(evaluation, list(ranked.rises.index[:_SHOWN_COLUMNS])),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(html, encoding="utf-8")


def _surprises(evaluation: Evaluation, names: list[str]) -> list[list[Any]]:
    """A header, and the rows that the model found least likely."""
    table, rows = evaluation.table, np.argsort(evaluation.log_probs)[:_SURPRISING_ROWS]
    columns: list[tuple[Any, Any]] = [(table.sheet.unit, table.features.index[rows])]
    if table.target is not None and evaluation.ends is not None:
        ranges = map(_range, *(end[rows] for end in evaluation.ends))
        medians = map(figure, evaluation.prediction[rows].quantile(0.5))
        columns += [(table.target.name, ranges), ("predicted median", medians)]
    elif table.target is not None:
        predictions = evaluation.estimator.predict(table.features.iloc[rows]).ravel()
        shown = map(figure, predictions) if table.task == "regression" else predictions
        columns += [(table.target.name, _shown(table.target.iloc[rows])), ("predicted", shown)]
    columns.append(("NLL", map(figure, -evaluation.log_probs[rows])))
    columns += [(name, _shown(table.features[name].iloc[rows])) for name in names]
    header, cells = zip(*columns, strict=True)
    return [list(header), *map(list, zip(*cells, strict=True))]


def _range(low: float, high: float) -> str:
    if np.isinf(high - low):
        return f"over {low:.7g}" if np.isinf(high) else f"at most {high:.7g}"
    return f"{low:.7g}" if low == high else f"{low:.7g} to {high:.7g}"


def _shown(column: pd.Series) -> pd.Series:
    is_numeric = column.dtype.kind == "f"
    return as_text(column.map("{:.7g}".format, na_action="ignore") if is_numeric else column)
