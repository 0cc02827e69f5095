"""`priorflow evaluate`: a model's scores on a file, beside those of a baseline."""

import json
import math
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say
from priorflow.io.errors import InputError
from priorflow.io.writer import check_output
from priorflow.report.evaluation import Evaluation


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
        evaluation = Evaluation.of(saved.estimator, table)
        scores, baseline = evaluation.scores, evaluation.baseline_scores
        if report is not None:
            from priorflow.report.page import write_report

            write_report(evaluation, model.name, report)
    for note in table.sheet.notes:
        say(f"note: {note}")
    if evaluation.flattery:
        say(f"warning: {evaluation.flattery}")
    if as_json:
        about = {"rows": len(table.features), "baseline": _for_json(baseline) or None}
        say(json.dumps(_for_json(scores) | about), aside=False)
    else:
        say(f"Scores on {len(table.features):,} rows of {data}", aside=False)
        grid = Grid("score", "model", "baseline", "meaning", box=box.SIMPLE_HEAD, show_edge=False)
        for row in evaluation.score_rows():
            grid.add_row(row.name, row.model, row.baseline, row.meaning)
        Console().print(grid)
    if report is not None:
        say(f"Wrote {report}", aside=as_json)


def _for_json(scores: dict[str, float]) -> dict[str, Any]:
    """JSON has no infinity, which is the width of a conformal interval from too few rows."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
