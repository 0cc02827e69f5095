"""The lines that open the results page, computed from the same scores as its tables."""

from collections.abc import Iterator

import pandas as pd

from experiments.reporting.scores import finished
from experiments.reporting.table import Estimate
from experiments.reporting.tables import REFERENCES, compared, differences


def conclusions(scores: pd.DataFrame) -> Iterator[str]:
    for task, reference in REFERENCES.items():
        cells = compared(scores, task)
        ours = cells[cells["model"] == reference]
        rivals = differences(cells[cells["model"] != reference].assign(variant_of=reference), ours)
        if len(rivals):
            yield f"**{task.capitalize()}.** Against each set's best rival, {_standing(rivals)}"
        if task == "regression" and len(ours):
            yield from _coverage(ours)


def notes(scores: pd.DataFrame) -> Iterator[str]:
    """A file of scores may have a column `note`. A cell that is run again loses its note."""
    cells = finished(scores)
    for note, noted in cells.groupby("note") if "note" in cells else ():
        models = ", ".join(f"`{model}`" for model in noted["model"].unique())
        yield f"{len(noted):,} fits of {models}: {note}"


def _standing(rivals: pd.DataFrame) -> str:
    verdicts: dict[str, list[str]] = {"ahead": [], "not clearly different": [], "behind": []}
    for dataset, of_dataset in rivals.groupby("dataset", sort=False):
        gaps = {name: Estimate.of(each) for name, each in of_dataset.groupby("model")["difference"]}
        rival = min(gaps, key=lambda name: gaps[name].mean)
        gap = gaps[rival]
        verdict = "ahead" if gap.mean > 0 else "behind"
        verdicts[verdict if gap.is_clear else "not clearly different"].append(
            f"{dataset} ({rival} {gap.mean:+.3f}{', one split' * (gap.n == 1)})".replace(" -", " −")
        )
    parts = (f"{verdict} on {', '.join(sets)}" for verdict, sets in verdicts.items() if sets)
    return f"`{rivals['variant_of'].iloc[0]}` is {'; '.join(parts)}."


def _coverage(cells: pd.DataFrame) -> Iterator[str]:
    """On a grid, intervals must cover more than their level, so those sets are left out."""
    held = cells[cells["grid_step"].isna()].groupby("dataset")["coverage_90"].mean()
    if len(held):
        model = cells["model"].iloc[0]
        yield (
            f"**Intervals.** On continuous targets, the 90% intervals of `{model}` "
            f"hold from {held.min():.1%} ({held.idxmin()}) to {held.max():.1%} ({held.idxmax()})."
        )
