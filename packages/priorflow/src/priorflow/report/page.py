"""The evaluation as one HTML page, which needs no other file and runs no script."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from priorflow.atomic import atomic_path
from priorflow.io.text import as_text
from priorflow.report.coverage import coverages
from priorflow.report.evaluation import Evaluation, figure
from priorflow.report.findings import findings
from priorflow.report.importance import importances
from priorflow.report.panels import panels

_SURPRISING_ROWS = 6
_SHOWN_COLUMNS = 10


def write_report(evaluation: Evaluation, model_name: str, path: Path) -> None:
    table, ranked, by_level = evaluation.table, importances(evaluation), {}
    if table.task == "regression":
        is_conformal = evaluation.estimator.conformal
        by_level = coverages(evaluation.prediction, evaluation.outcomes, is_conformal)
    template = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    html = page.render(
        subject="Whole rows" if table.target is None else table.target.name,
        task=table.task,
        model_file=model_name,
        data_file=table.sheet.source.path.name,
        n_rows=len(table.features),
        warning=evaluation.flattery,
        findings=findings(evaluation, by_level),
        scores=evaluation.score_rows(),
        has_baseline=evaluation.baseline is not None,
        panels=panels(evaluation, by_level, ranked),
        surprises=_surprises(evaluation, list(ranked.rises.index[:_SHOWN_COLUMNS])),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(html, encoding="utf-8")


def _surprises(evaluation: Evaluation, names: list[str]) -> list[list[Any]]:
    """A header, and the rows that the model found least likely."""
    table, rows = evaluation.table, np.argsort(evaluation.log_probs)[:_SURPRISING_ROWS]
    columns: list[tuple[Any, Any]] = [(table.sheet.unit, table.features.index[rows])]
    if table.target is not None:
        predictions = evaluation.estimator.predict(table.features.iloc[rows]).ravel()
        shown = map(figure, predictions) if table.task == "regression" else predictions
        columns += [(table.target.name, _shown(table.target.iloc[rows])), ("predicted", shown)]
    columns.append(("NLL", map(figure, -evaluation.log_probs[rows])))
    columns += [(name, _shown(table.features[name].iloc[rows])) for name in names]
    header, cells = zip(*columns, strict=True)
    return [list(header), *map(list, zip(*cells, strict=True))]


def _shown(column: pd.Series) -> pd.Series:
    is_numeric = column.dtype.kind == "f"
    return as_text(column.map("{:.7g}".format, na_action="ignore") if is_numeric else column)
