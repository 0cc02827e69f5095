"""`priorflow evaluate`: a model's scores on a file, beside those of a baseline."""

import json
import math
from pathlib import Path
from typing import Any

from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say, say_table
from priorflow.io.writer import check_output
from priorflow.report.evaluation import Evaluation


def run_evaluate(
    model: Path,
    data: Path,
    target: str | None,
    report: Path | None,
    as_json: bool,
    by: list[str],
    costs: dict[str, float] | None,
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
        if report is not None:
            from priorflow.report.page import write_report

            write_report(evaluation, model.name, report)
    for note in [*table.sheet.notes, *evaluation.caveats]:
        say(f"note: {note}")
    if evaluation.flattery:
        say(f"warning: {evaluation.flattery}")
    if as_json:
        about = {"rows": len(table.features), "baseline": _for_json(baseline) or None}
        say(json.dumps(_for_json(scores) | about), aside=False)
    else:
        say(f"Scores on {len(table.features):,} rows of {data}", aside=False)
        say_scores(evaluation)
    if report is not None:
        say(f"Wrote {report}", aside=as_json)


def say_scores(evaluation: Evaluation) -> None:
    rows = ((row.name, row.model, row.baseline, row.meaning) for row in evaluation.score_rows())
    say_table(("score", "model", "baseline", "meaning"), rows)


def _for_json(scores: dict[str, float]) -> dict[str, Any]:
    """JSON has no infinity, which is the width of a conformal interval from too few rows."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
