"""The tables of a study, all computed from its table of scores."""

import pandas as pd

from experiments.reporting.published import NGBOOST, PUBLISHED_NLL
from experiments.reporting.scores import METRICS, finished, with_unlike_atoms
from experiments.reporting.table import Entry, Estimate, Table

_LABELS = {
    "nll": "NLL",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage_90": "90% coverage",
    "width_90": "90% width",
    "calibration_error": "PIT error",
    "concordance": "concordance",
    "integrated_brier": "integrated Brier",
    "brier": "Brier",
    "ece": "ECE",
    "accuracy": "accuracy",
    "log_likelihood": "log-likelihood",
    "fit_seconds": "fit, CPU s",
}
_COMPARED = {
    "regression": ["nll", "crps", "rmse", "coverage_90", "fit_seconds"],
    "classification": ["nll", "ece", "accuracy", "fit_seconds"],
    "density": ["nll", "fit_seconds"],
}
# Scores that compare whatever the atoms.
FAIR_SCORES = {"regression": "crps", "censored": "calibration_error"}
REFERENCES = {"regression": "ensemble", "classification": "ensemble", "density": "nsf"}


def summary_tables(scores: pd.DataFrame) -> list[Table]:
    """For each task, a row for each data set and model, the lowest NLL first if NLLs compare."""
    tables = []
    for task, of_task in finished(scores).groupby("task", sort=False):
        metrics, unlike = [*METRICS[task], "fit_seconds"], with_unlike_atoms(of_task)
        rows: list[list[Entry]] = []
        for dataset, of_dataset in of_task.groupby("dataset", sort=False):
            order = FAIR_SCORES[task] if dataset in unlike else "nll"
            by_model = sorted(of_dataset.groupby("model"), key=lambda pair: pair[1][order].mean())
            for model, cells in by_model:
                mark = " †" if dataset in unlike and cells["atoms"].notna().any() else ""
                estimates = (Estimate.of(cells[metric]) for metric in metrics)
                rows.append(
                    [dataset, model + mark, len(cells), *(e if e.n else None for e in estimates)]
                )
        header = ["data set", "model", "splits", *(_LABELS[metric] for metric in metrics)]
        title = f"{task.capitalize()}: test rows, mean ± standard error over splits"
        if unlike:
            title += (
                ". A model with † gives some values a probability of their own, so its NLL does "
                "not compare with the others': "
                f"the order there is by {_LABELS[FAIR_SCORES[task]]}"
            )
        tables.append(Table(task, title, header, rows, show_counts=False))
    return tables


def comparison_tables(scores: pd.DataFrame, task: str) -> list[Table]:
    """Models against data sets: each metric, the paired differences, and the ranks."""
    cells = compared(scores, task)
    if cells.empty:
        return []
    tables = [
        _matrix(f"{task}-{metric}", f"{task.capitalize()}: {_LABELS[metric]}", cells, metric)
        for metric in _COMPARED[task]
    ]
    datasets = tables[0].header[1:]
    for source, figures in PUBLISHED_NLL.items():
        if any(dataset in figures for dataset in datasets):
            tables[0].rows.append([f"quoted: {source}", *map(figures.get, datasets)])
    reference = REFERENCES[task]
    paired = differences(cells[cells["model"] != reference].assign(variant_of=reference), cells)
    title = f"{task.capitalize()}: NLL less that of {reference}, on shared splits"
    comparisons = [_matrix(f"{task}-paired", title, paired, "difference"), _ranks(task, cells)]
    return [table for table in [tables[0], *comparisons, *tables[1:]] if table.rows]


def compared(scores: pd.DataFrame, task: str) -> pd.DataFrame:
    """The task's finished cells, less the variants and sweeps, and data sets with unlike atoms."""
    cells = _comparable(scores)
    return cells[(cells["task"] == task) & cells["variant_of"].isna() & cells["swept"].isna()]


def differences(cells: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """`cells`, with their NLL less that of their `variant_of` on the same split."""
    bases = _comparable(scores)[["dataset", "split", "model", "nll"]]
    bases = bases.rename(columns={"model": "variant_of", "nll": "base_nll"})
    paired = cells.astype({"variant_of": object}).merge(bases)
    return paired.assign(difference=paired["nll"] - paired["base_nll"])


def ablations(scores: pd.DataFrame) -> pd.DataFrame:
    cells = finished(scores)
    return differences(cells[cells["variant_of"].notna() & cells["swept"].isna()], scores)


def ablation_table(scores: pd.DataFrame) -> Table:
    title = "Each variant's NLL less that of the model it varies, on shared splits"
    return _matrix("ablations", title, ablations(scores), "difference")


def sweeps(scores: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """The cells that sweep a parameter whose name starts with `prefix`."""
    cells = finished(scores)
    return cells[cells["swept"].astype(str).str.startswith(prefix).fillna(False)]


def sweep_table(scores: pd.DataFrame, name: str, prefix: str) -> Table:
    return _matrix(name, f"NLL along the {name} sweeps", sweeps(scores, prefix), "nll")


def ngboost_check(scores: pd.DataFrame) -> Table:
    rows: list[list[Entry]] = []
    cells = finished(scores)
    for dataset, of_dataset in cells[cells["model"] == "ngboost"].groupby("dataset", sort=False):
        if (paper := PUBLISHED_NLL[NGBOOST].get(dataset)) is not None:
            ours = Estimate.of(of_dataset["nll"])
            verdict = "no" if ours._replace(mean=ours.mean - paper).is_clear else "yes"
            rows.append([dataset, ours, paper, verdict if ours.n > 1 else "one split only"])
    header = ["data set", "run here", "quoted", "within two standard errors"]
    return Table("ngboost-check", "NGBoost's NLL against its paper's", header, rows)


def progress_table(scores: pd.DataFrame) -> Table:
    """Finished splits over planned ones, with the trials of each search."""
    scores = scores.assign(
        model=scores["model"].where(scores["swept"].isna(), _sweep_names(scores))
    )
    rows: list[list[Entry]] = []
    for dataset, of_dataset in scores.groupby("dataset", sort=False):
        begun, not_run = [], []
        for model, cells in of_dataset.groupby("model", sort=False):
            trials = f", {cells['trials'].max()} trials each" if cells["trials"].max() else ""
            if n_finished := len(finished(cells)):
                begun.append(f"{model} {n_finished}/{len(cells)}{trials}")
            else:
                not_run.append(model)
        rows.append([dataset, "; ".join(begun), ", ".join(not_run) if begun else "everything"])
    return Table("progress", "What has been run", ["data set", "finished fits", "not run"], rows)


def _comparable(scores: pd.DataFrame) -> pd.DataFrame:
    cells = finished(scores)
    return cells[~cells["dataset"].isin(with_unlike_atoms(cells))]


def _sweep_names(scores: pd.DataFrame) -> pd.Series:
    return scores["model"].str.replace(r"--?\d[\d.]*(e[-+]\d+)?$", "", regex=True)


def _matrix(name: str, title: str, cells: pd.DataFrame, column: str) -> Table:
    datasets = list(cells["dataset"].unique())
    rows: list[list[Entry]] = []
    for model, of_model in cells.groupby("model", sort=False):
        estimates = {name: Estimate.of(each[column]) for name, each in of_model.groupby("dataset")}
        rows.append([model, *map(estimates.get, datasets)])
    return Table(name, title, ["model", *datasets], rows)


def _ranks(task: str, cells: pd.DataFrame) -> Table:
    """Ranks compare only within a complete block of models and data sets: take the largest."""
    nll = cells.pivot(index=["dataset", "split"], columns="model", values="nll")
    model_sets = sorted({tuple(sorted(set(m))) for _, m in cells.groupby("dataset")["model"]})
    blocks = [
        nll[list(models)].dropna().groupby("dataset").mean() for models in model_sets if models[1:]
    ]
    block = max(blocks, key=lambda block: block.size, default=pd.DataFrame())
    ranks = block.rank(axis=1).mean().dropna().sort_values()
    title = (
        f"{task.capitalize()}: mean rank by NLL on the shared splits of {', '.join(block.index)}"
    )
    return Table(f"{task}-ranks", title, ["model", "mean rank"], [[*row] for row in ranks.items()])
