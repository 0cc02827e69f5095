"""The evaluation as one HTML page, which needs no other file and runs no script."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from priorflow.atomic import atomic_path
from priorflow.io.text import as_text
from priorflow.report.breakdowns import backtest_table, breakdowns
from priorflow.report.charts import charts
from priorflow.report.evaluation import Evaluation, ScoreRow
from priorflow.report.findings import findings
from priorflow.report.importance import importances
from priorflow.report.segments import Segments
from priorflow.report.verdict import Verdict, verdict_of
from priorflow.report.words import figure, plain, rounded

_SURPRISING_ROWS = 6
_SHOWN_COLUMNS = 10


def write_report(
    evaluation: Evaluation,
    model_name: str,
    path: Path,
    origin: str = "",
    *,
    saved: Any = None,
    segments: Sequence[Segments] = (),
) -> Verdict:
    """`origin` says where the rows and the model come from, if that needs saying.

    `saved` is the model in the file, with its fit's warnings, if a trial fit was evaluated for it.
    """
    table, ranked = evaluation.table, importances(evaluation)
    notes = (evaluation.estimator if saved is None else saved).metadata_
    backtest, names = notes.get("backtest"), list(ranked.rises.index)
    verdict = verdict_of(evaluation, ranked, backtest)
    tables = [backtest_table(backtest)] if backtest else []
    tables += [each.table() for each in segments]
    tables += breakdowns(evaluation, [] if segments else names)
    template = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    html = page.render(
        subject=evaluation.target_name,
        task=table.task,
        model_file=model_name,
        data_file=table.sheet.source.path.name,
        n_rows=len(table.features),
        verdict=verdict,
        warnings=notes.get("warnings", ()),
        findings=findings(evaluation),
        origin=origin,
        exposure=table.roles.get("exposure"),
        scores=_score_rows(evaluation),
        charts=charts(evaluation, ranked),
        breakdowns=tables,
        surprises=_surprises(evaluation, names[:_SHOWN_COLUMNS]),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(html, encoding="utf-8")
    return verdict


def _score_rows(evaluation: Evaluation) -> list[ScoreRow]:
    rows = evaluation.score_rows()
    if evaluation.table.target is not None:
        return rows
    independent, auc, independent_auc = evaluation.judgement
    rows = [rows[0]._replace(baseline=figure(-independent.mean()))]
    if not np.isnan(auc):
        meaning = "how well a detector tells draws from these rows; 0.5 is right"
        rows.append(ScoreRow("", "Detection AUC", figure(auc), figure(independent_auc), meaning))
    return rows


def _surprises(evaluation: Evaluation, names: list[str]) -> list[list[Any]]:
    """A header, and the rows whose outcomes lie furthest out."""
    table, dist = evaluation.table, evaluation.prediction
    chances = np.exp(evaluation.log_probs.clip(max=0))
    if table.task == "regression":  # a density is low wherever outcomes are spread widely
        chances = np.minimum(evaluation.pit_ranges[1], 1 - evaluation.pit_ranges[0])
    ties = evaluation.log_probs
    rows = np.lexsort([ties, chances])[:_SURPRISING_ROWS]
    columns: list[tuple[Any, Any]] = [(table.sheet.unit, table.features.index[rows])]
    if table.target is None:
        columns.append(("NLL", map(figure, -ties[rows])))
    else:
        outcomes: Any = _shown(table.target.iloc[rows])
        if evaluation.ends is not None:
            outcomes = map(_range, *(end[rows] for end in evaluation.ends))
            predicted = "predicted median", map(figure, dist[rows].quantile(0.5))
        elif table.task == "regression":
            predicted = "predicted", map(figure, dist.mean[rows])
        else:
            predicted = "predicted", dist[rows].decision
        columns += [(table.target.name, outcomes), predicted, ("chance", map(_odds, chances[rows]))]
    columns += [(name, _shown(table.features[name].iloc[rows])) for name in names]
    header, cells = zip(*columns, strict=True)
    return [list(header), *map(list, zip(*cells, strict=True))]


def _odds(chance: float) -> str:
    if chance > 0.1:
        return f"{chance:.0%}"
    return f"1 in {rounded(1 / chance, 2)}" if chance > 1e-6 else "under 1 in a million"


def _range(low: float, high: float) -> str:
    if np.isinf(high - low):
        return f"over {plain(low)}" if np.isinf(high) else f"at most {plain(high)}"
    return " to ".join(dict.fromkeys(map(plain, (low, high))))


def _shown(column: pd.Series) -> pd.Series:
    is_numeric = column.dtype.kind == "f"
    return as_text(column.map(plain, na_action="ignore") if is_numeric else column)
