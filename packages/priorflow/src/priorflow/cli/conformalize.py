"""`priorflow conformalize`: a saved model's intervals, calibrated on fresh rows."""

from pathlib import Path
from typing import Any

from priorflow import metrics
from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say
from priorflow.io.errors import InputError
from priorflow.io.writer import check_output
from priorflow.report.evaluation import Evaluation, figure


def run_conformalize(
    model: Path, data: Path, output: Path, target: str | None, reading: dict[str, Any]
) -> None:
    check_output(output, model, data)
    saved = SavedModel(model)
    if saved.task != "regression":
        raise InputError(f"{model}: a {saved.task} model has no intervals to calibrate")
    table, estimator = saved.read_with_outcomes(data, target, **reading), saved.estimator
    with blaming(data, table.sheet.unit):
        before = Evaluation.of(estimator, table)
        if before.flattery:
            raise InputError(f"{data}: the guarantee needs fresh rows, but {before.flattery}")
        after = estimator.conformalize(table.features, table.outcomes).predict_dist(table.features)
    estimator.save(output)
    for note in [*table.sheet.notes, *before.caveats]:
        say(f"note: {note}")
    for when, dist in (("Before", before.prediction), ("Now", after)):
        low, high = dist.interval(0.9)
        held = metrics.is_inside(table.target, low, high, dist.grid_step).mean()  # type: ignore[arg-type]
        width = figure((high - low).mean())
        say(f"{when}: the 90% intervals hold {held:.1%}, at a mean width of {width}", aside=False)
    say(f"Wrote {output}, calibrated on {len(table.features):,} rows", aside=False)
