"""`priorflow conformalize`: a saved model's intervals or sets, calibrated on fresh rows."""

from pathlib import Path
from typing import Any

from priorflow import metrics
from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say, say_notes
from priorflow.io.errors import InputError
from priorflow.io.writer import check_output
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import figure


def run_conformalize(
    model: Path, data: Path, output: Path, target: str | None, reading: dict[str, Any]
) -> None:
    check_output(output, model, data)
    saved = SavedModel(model)
    if saved.task == "density":
        raise InputError(f"{model}: a {saved.task} model has no intervals to calibrate")
    table, estimator = saved.read_with_outcomes(data, target, **reading), saved.estimator
    with blaming(data, table.sheet.unit):
        before = Evaluation.of(estimator, table)
        if before.flattery:
            raise InputError(f"{data}: the guarantee needs fresh rows, but {before.flattery}")
        after = estimator.conformalize(table.features, table.outcomes).predict_dist(table.features)
    estimator.save(output)
    say_notes([*table.sheet.notes, *before.caveats])
    for when, dist in (("Before", before.prediction), ("Now", after)):
        say(f"{when}: {_describe(dist, before.outcomes)}", aside=False)
    say(f"Wrote {output}, calibrated on {len(table.features):,} rows", aside=False)


def _describe(dist: Any, y: Any) -> str:
    if hasattr(dist, "sets"):
        sets = dist.sets(0.9)
        held, size = sets[y[:, None] == dist.classes].mean(), sets.sum(1).mean()
        return f"the 90% sets hold {held:.1%}, with {size:.2f} classes on average"
    low, high = dist.interval(0.9)
    held = metrics.is_inside(y, low, high, dist.grid_step).mean()
    return f"the 90% intervals hold {held:.1%}, at a mean width of {figure((high - low).mean())}"
