"""The tables that `make experiment` prints."""

import pandas as pd

from experiments.reporting import comparisons, statistics
from experiments.reporting.scores import extra_metrics, finished, with_unlike_atoms
from experiments.reporting.table import Entry, Estimate, Table
from experiments.scoring import EPISTEMIC_SCORES, SCORES

LABELS = {
    "nll": "NLL",
    "nll_new_rows": "NLL, without duplicates",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage_90": "90% coverage",
    "width_90": "90% width",
    "calibration_error": "PIT error",
    "integrated_brier": "integrated Brier",
    "brier": "Brier",
    "ece": "ECE",
    "log_likelihood": "log-likelihood",
    "joint_nll": "joint NLL a row",
    "rmse_surest_half": "RMSE, surest half",
    "shift_auc": "AUC, test against training rows",
    "validation_nll": "validation NLL",
    "fit_seconds": "fit, CPU s",
    "search_seconds": "search, CPU s",
}
# Scores that compare whatever the atoms.
FAIR_SCORES = {"regression": "crps", "censored": "calibration_error"}


def summary_tables(scores: pd.DataFrame) -> list[Table]:
    """For each task, a row for each data set and model, the lowest NLL first if NLLs compare."""
    tables = [_of_task(*pair) for pair in finished(scores).groupby("task", sort=False)]
    tables += [_epistemic(finished(scores)), paired_table(scores), _across(scores)]
    tables.append(search_table(scores))
    return [table for table in tables if table.rows]


def paired_differences(scores: pd.DataFrame, metric: str) -> dict[tuple[str, ...], Estimate]:
    """By data set, reference and model: the model's score less the reference's, variants too."""
    found: dict[tuple[str, ...], Estimate] = {}
    for dataset, cells in comparisons.comparable(scores).groupby("dataset", sort=False):
        pairs = comparisons.less_reference(cells, metric)
        for (reference, model), own in pairs.groupby(["variant_of", "model"], sort=False):
            found[str(dataset), reference, model] = statistics.paired(own)
    return found


def paired_table(scores: pd.DataFrame) -> Table:
    nlls, crps = (paired_differences(scores, metric) for metric in ("nll", "crps"))
    rows: list[list[Entry]] = []
    for (dataset, reference, model), nll in nlls.items():
        p = None if nll.n < 2 else f"{statistics.p_value(nll):.2g}"
        rows.append(
            [dataset, model, reference, nll.n, nll, p, crps.get((dataset, reference, model))]
        )
    header = [
        "data set",
        "model",
        "reference",
        "splits",
        "NLL difference",
        "p",
        "CRPS difference, %",
    ]
    title = (
        "Paired tests: each model's score less the reference's on the same splits (* is p < 0.05)"
    )
    return Table("paired", title, header, rows, show_counts=False)


def _across(scores: pd.DataFrame) -> Table:
    """Tables that informed a choice are not mixed with those that confirm it."""
    cells = comparisons.comparable(scores)
    cells = cells[comparisons.settings_of(cells).isin(["usual", "untouched"])]
    rows: list[list[Entry]] = []
    for purpose, own in cells.groupby(cells["purpose"].astype(object), sort=False, dropna=False):
        for model, each in comparisons.by_table(comparisons.less_reference(own)).items():
            if len(gaps := each.dropna()) >= statistics.FEWEST_TABLES:
                kind = purpose if isinstance(purpose, str) else "yours"
                found = (Estimate.of(gaps), int((gaps < 0).sum()))
                rows.append(
                    [kind, model, len(gaps), *found, f"{statistics.across_tables(gaps):.2g}"]
                )
    header = ["tables", "model", "how many", "NLL difference", "wins", "p"]
    title = "Across tables: each model's NLL less the reference's, and Wilcoxon's test"
    return Table("across", title, header, rows, show_counts=False)


def _epistemic(cells: pd.DataFrame) -> Table:
    metrics = ["nll", "joint_nll", "rmse", "rmse_surest_half", "shift_auc"]
    cells = cells.dropna(subset=EPISTEMIC_SCORES, how="all")
    rows: list[list[Entry]] = [
        [dataset, _name(own), *_estimates(own, metrics)]
        for (dataset, _), own in cells.groupby(["dataset", "model"], sort=False)
    ]
    header = ["data set", "model", *(LABELS[name] for name in metrics)]
    title = "Epistemic scores, of the models that say how unsure they are of their means"
    return Table("epistemic", title, header, rows, show_counts=False)


def _name(cells: pd.DataFrame) -> str:
    return cells["model"].iloc[0] + " (stored)" * bool(cells["is_stored"].any())


def _estimates(cells: pd.DataFrame, metrics: list[str]) -> list[Entry]:
    estimates = (Estimate.of(cells[metric]) for metric in metrics)
    return [each if each.n else None for each in estimates]


def search_table(scores: pd.DataFrame) -> Table:
    pairs, by = comparisons.unsearched(scores), ["variant_of", "dataset"]
    controls = comparisons.unsearched(scores, "has_equal_steps")
    at_equal_steps = {key: statistics.paired(own) for key, own in controls.groupby(by)}
    searched = finished(scores).set_index(["dataset", "model", "split"])
    rows: list[list[Entry]] = []
    for (model, dataset), cells in pairs.groupby(by, sort=False):
        own = searched.loc[[(dataset, model, split) for split in cells["split"]]]
        coverages = (Estimate.of(own[name]) for name in ("coverage_90", "pit_coverage_90"))
        nlls = (Estimate.of(cells[name]) for name in ("nll", "base"))
        gains: list[Entry] = [statistics.paired(cells)]
        gains += [at_equal_steps.get((model, dataset))] if at_equal_steps else []
        means = (each.mean if each.n else None for each in coverages)
        rows.append([model, dataset, len(cells), *nlls, *gains, *means])
    header = ["model", "data set", "splits", "unsearched", "searched", "gain"]
    header += ["gain at equal steps"] * bool(at_equal_steps)
    title = "What the search gains: test NLL, and the searched model's coverage"
    return Table("search", title, [*header, "90% coverage", "by PIT"], rows, show_counts=False)


def _of_task(task: str, cells: pd.DataFrame) -> Table:
    metrics = [*SCORES[task], *extra_metrics(cells), "validation_nll", "fit_seconds"]
    unlike = with_unlike_atoms(cells)
    rows: list[list[Entry]] = []
    for dataset, of_dataset in cells.groupby("dataset", sort=False):
        order = FAIR_SCORES[task] if dataset in unlike else "nll"
        for _, own in sorted(of_dataset.groupby("model"), key=lambda pair: pair[1][order].mean()):
            mark = " †" if dataset in unlike and own["atoms"].notna().any() else ""
            rows.append([dataset, _name(own) + mark, len(own), *_estimates(own, metrics)])
    header = ["data set", "model", "splits", *(LABELS.get(name, name) for name in metrics)]
    title = f"{task.capitalize()}: test rows, mean ± standard error over splits"
    if unlike:
        title += (
            ". A model with † gives some values a probability of their own, so its NLL does "
            f"not compare with the others': the order there is by {LABELS[FAIR_SCORES[task]]}"
        )
    return Table(task, title, header, rows, show_counts=False)
