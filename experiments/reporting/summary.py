"""The tables that `make experiment` prints."""

import pandas as pd

from experiments.reporting import comparisons, statistics
from experiments.reporting.scores import METRICS, extra_metrics, finished, with_unlike_atoms
from experiments.reporting.table import Entry, Estimate, Table

LABELS = {
    "nll": "NLL",
    "nll_new_rows": "NLL, rows without a twin",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage_90": "90% coverage",
    "width_90": "90% width",
    "calibration_error": "PIT error",
    "integrated_brier": "integrated Brier",
    "brier": "Brier",
    "ece": "ECE",
    "log_likelihood": "log-likelihood",
    "fit_seconds": "fit, CPU s",
    "search_seconds": "search, CPU s",
}
# Scores that compare whatever the atoms.
FAIR_SCORES = {"regression": "crps", "censored": "calibration_error"}


def summary_tables(scores: pd.DataFrame) -> list[Table]:
    """For each task, a row for each data set and model, the lowest NLL first if NLLs compare."""
    tables = [_of_task(*pair) for pair in finished(scores).groupby("task", sort=False)]
    return [table for table in [*tables, search_table(scores)] if table.rows]


def search_table(scores: pd.DataFrame) -> Table:
    pairs = comparisons.unsearched(scores)
    searched = finished(scores).set_index(["dataset", "model", "split"])
    rows: list[list[Entry]] = []
    for (model, dataset), cells in pairs.groupby(["variant_of", "dataset"], sort=False):
        own = searched.loc[[(dataset, model, split) for split in cells["split"]]]
        coverages = (Estimate.of(own[name]) for name in ("coverage_90", "pit_coverage_90"))
        nlls = (Estimate.of(cells[name]) for name in ("nll", "base"))
        gain = statistics.paired(cells)
        rows.append(
            [model, dataset, len(cells), *nlls, gain, *(c.mean if c.n else None for c in coverages)]
        )
    header = ["model", "data set", "splits", "unsearched", "searched", "gain"]
    title = "What the search gains: test NLL, and the searched model's coverage"
    return Table("search", title, [*header, "90% coverage", "by PIT"], rows, show_counts=False)


def _of_task(task: str, cells: pd.DataFrame) -> Table:
    metrics, unlike = (
        [*METRICS[task], *extra_metrics(cells), "fit_seconds"],
        with_unlike_atoms(cells),
    )
    rows: list[list[Entry]] = []
    for dataset, of_dataset in cells.groupby("dataset", sort=False):
        order = FAIR_SCORES[task] if dataset in unlike else "nll"
        for model, own in sorted(
            of_dataset.groupby("model"), key=lambda pair: pair[1][order].mean()
        ):
            mark = " †" if dataset in unlike and own["atoms"].notna().any() else ""
            estimates = (Estimate.of(own[metric]) for metric in metrics)
            rows.append([dataset, model + mark, len(own), *(e if e.n else None for e in estimates)])
    header = ["data set", "model", "splits", *(LABELS.get(name, name) for name in metrics)]
    title = f"{task.capitalize()}: test rows, mean ± standard error over splits"
    if unlike:
        title += (
            ". A model with † gives some values a probability of their own, so its NLL does "
            f"not compare with the others': the order there is by {LABELS[FAIR_SCORES[task]]}"
        )
    return Table(task, title, header, rows, show_counts=False)
