"""`priorflow evaluate`: a model's scores on a file, beside those of a baseline."""

import json
import math
from pathlib import Path
from typing import Any

from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say, say_notes, say_table
from priorflow.io.writer import check_output
from priorflow.report.evaluation import Evaluation
from priorflow.report.novelty import describe_drift
from priorflow.report.segments import Segments


def run_evaluate(
    model: Path,
    data: Path,
    target: str | None,
    report: Path | None,
    as_json: bool,
    by: list[str],
    costs: list[str] | None,
    reading: dict[str, Any],
) -> None:
    if report is not None:
        check_output(report, model, data)
    saved = SavedModel(model)
    saved.set_costs(costs)
    table = saved.read_with_outcomes(data, target, **reading)
    with blaming(data, table.sheet.unit):
        evaluation = Evaluation.of(saved.estimator, table)
        scores, baseline = evaluation.scores, evaluation.baseline_scores
        segments = [Segments.of(evaluation, name) for name in dict.fromkeys(by)]
        if report is not None:
            from priorflow.report.page import write_report

            verdict = write_report(evaluation, model.name, report, segments=segments)
    say_notes([*table.sheet.notes, *evaluation.caveats])
    if evaluation.flattery:
        say(f"warning: {evaluation.flattery}")
    if drift := describe_drift(saved.estimator, table.features):
        say(f"warning: {drift}")
    if as_json:
        about: dict[str, Any] = {"rows": len(table.features), "baseline": baseline or None}
        if segments:
            about["by"] = {each.parts.column: each.records() for each in segments}
        say(json.dumps(_for_json(scores | about)), aside=False)
    else:
        say(f"Scores on {len(table.features):,} rows of {data}", aside=False)
        say_scores(evaluation)
        for each in segments:
            shown = each.table()
            say(f"{shown.title}. {shown.caption}", aside=False)
            say_table([each.parts.column, *shown.header[1:]], shown.rows)
    if report is not None:
        say(f"Wrote {report}. Its verdict: {verdict.title.lower()}", aside=as_json)


def say_scores(evaluation: Evaluation) -> None:
    rows = ((row.name, row.model, row.baseline, row.meaning) for row in evaluation.score_rows())
    say_table(("score", "model", "baseline", "meaning"), rows)


def _for_json(value: Any) -> Any:
    """JSON has no infinity, which is the width of a conformal interval from too few rows."""
    if isinstance(value, dict):
        return {name: _for_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
