"""The tables of the results page, all computed from the study's table of scores."""

from collections.abc import Callable

import pandas as pd

from experiments.reporting import comparisons, statistics
from experiments.reporting.published import ARENA_PEERS, PUBLISHED_NLL
from experiments.reporting.scores import extra_metrics, finished
from experiments.reporting.summary import LABELS, search_table
from experiments.reporting.table import Entry, Estimate, Table
from experiments.scoring import EPISTEMIC_SCORES

_SWEEPS = {"prior": "prior_", "depth": "n_blocks", "other": ""}  # by the start of their keywords
_SHOWN = {
    "regression": ["nll", "nll_new_rows", "crps", "rmse", "coverage_90"],
    "censored": ["nll", "concordance", "integrated_brier"],
    "classification": ["nll", "nll_new_rows", "ece", "accuracy"],
    "density": ["nll", "nll_new_rows"],
}


def all_tables(scores: pd.DataFrame) -> dict[str, Table]:
    """Those that have rows, by name."""
    tables = [table for task in _SHOWN for table in _of_task(scores, task)]
    tables += [table for setting in comparisons.SETTINGS for table in _of_setting(scores, setting)]
    swept = finished(scores).dropna(subset="point")
    for name, prefix in _SWEEPS.items():
        cells = swept[swept["swept"].astype(str).str.startswith(prefix)]
        swept = swept.drop(cells.index)
        tables.append(_matrix(name, f"NLL along the {name} sweeps", cells, _mean_of("nll")))
    tables += _ablations(scores)
    tables += [search_table(scores), _duplicates(scores), _arena(scores), _diverged(scores)]
    return {table.name: table for table in [*tables, _progress(scores)] if table.rows}


def standings(scores: pd.DataFrame, task: str, metric: str) -> pd.DataFrame:
    """For each other model: its tables, the reference's wins, the median lead, and Holm's p.

    Models that ran on the same tables are one family of tests.
    """
    pairs = comparisons.against_reference(scores, task, metric)
    leads = {name: each.dropna() for name, each in comparisons.by_table(pairs).items()}
    rows = [
        (name, len(each), int((each > 0).sum()), each.median(), statistics.across_tables(each))
        for name, each in leads.items()
    ]
    frame = pd.DataFrame(rows, columns=["model", "tables", "wins", "median", "p"]).set_index(
        "model"
    )
    return frame.assign(
        p=frame.groupby("tables")["p"].transform(lambda p: statistics.holm(list(p)))
    )


def duplicates(scores: pd.DataFrame) -> pd.DataFrame:
    """Each data set's share of duplicates, and the lead over its best peer with and without."""
    rows = []
    for task in _SHOWN:
        everyone, new = (
            comparisons.peers_of(comparisons.against_reference(scores, task, metric))
            for metric in ("nll", "nll_new_rows")
        )
        for dataset, cells in new.groupby("dataset", sort=False):
            whole = everyone[everyone["dataset"] == dataset]
            row = {"dataset": dataset, "share": cells.groupby("split")["twin_share"].first().mean()}
            for name, pairs in (("all", whole), ("new", cells)):
                peer = pairs.groupby("model")["difference"].mean().idxmin()
                row |= {
                    f"{name}_peer": peer,
                    name: statistics.paired(pairs[pairs["model"] == peer]),
                }
            rows.append(row)
    return pd.DataFrame(rows, columns=["dataset", "share", "all_peer", "all", "new_peer", "new"])


def _of_task(scores: pd.DataFrame, task: str) -> list[Table]:
    cells, name = comparisons.compared(scores, task), task.capitalize()
    if cells.empty:
        return []
    metrics = [*_SHOWN[task], *extra_metrics(cells), "fit_seconds", "search_seconds"]
    tables = [
        _matrix(f"{task}-{m}", f"{name}: {LABELS.get(m, m)}", cells.dropna(subset=m), _mean_of(m))
        for m in metrics
    ]
    datasets = tables[0].header[1:]
    for source, figures in PUBLISHED_NLL.items():
        if any(dataset in figures for dataset in datasets):
            tables[0].rows.append([f"quoted: {source}", *map(figures.get, datasets)])
    for ending, metric, unit in (("paired", "nll", "NLL"), ("paired-crps", "crps", "CRPS, in %,")):
        pairs = comparisons.against_reference(scores, task, metric)
        title = f"{name}: {unit} less that of {', '.join(pairs['variant_of'].unique())}"
        table = _matrix(f"{task}-{ending}", title, pairs, statistics.paired)
        for ours in pairs["variant_of"].unique():
            own = cells[cells["model"] == ours].groupby("dataset")[metric]
            levels = (Estimate.of(own.get_group(dataset)) for dataset in table.header[1:])
            table.rows.insert(0, [f"{ours}'s own {LABELS[metric]}", *levels])
        tables.append(table)
    return [*tables, _across_tables(scores, task)]


def _of_setting(scores: pd.DataFrame, setting: str) -> list[Table]:
    """The usual setting has its other tables by task."""
    each = {task: comparisons.compared(scores, task, setting) for task in _SHOWN}
    cells, about = pd.concat(each.values()), comparisons.SETTINGS[setting] or "the usual splits"
    metrics = [*(("nll", "crps", "coverage_90") if setting != "usual" else ()), *EPISTEMIC_SCORES]
    tables = [
        _matrix(f"{setting}-{m}", f"{LABELS[m]}: {about}", cells.dropna(subset=m), _mean_of(m))
        for m in metrics
    ]
    if setting == "usual":
        return tables
    pairs = pd.concat(map(comparisons.less_reference, each.values()))
    title = f"NLL less that of {', '.join(pairs['variant_of'].unique())}: {about}"
    return [*tables, _matrix(f"{setting}-paired", title, pairs, statistics.paired)]


def _ablations(scores: pd.DataFrame) -> list[Table]:
    nlls, crps = (comparisons.ablations(scores, metric) for metric in ("nll", "crps"))
    tables = []
    for setting, about in comparisons.SETTINGS.items():
        name, ending = (f"{setting}-ablations", f": {about}") if about else ("ablations", "")
        for suffix, pairs, unit in (("", nlls, "NLL"), ("-crps", crps, "CRPS, in %,")):
            own = pairs[comparisons.settings_of(pairs) == setting]
            title = f"Each variant's {unit} less that of the model it varies{ending}"
            tables.append(_matrix(name + suffix, title, own, statistics.paired))
    return tables


def _across_tables(scores: pd.DataFrame, task: str) -> Table:
    metrics = {"nll": "NLL", "nll_new_rows": "NLL without duplicates"}
    metrics |= {"crps": "CRPS, %"} if task == "regression" else {}
    each = {label: standings(scores, task, metric) for metric, label in metrics.items()}

    def entry(frame: pd.DataFrame, model: str) -> str | None:
        if model not in frame.index:
            return None
        tables, wins, median, p = frame.loc[model]
        return f"{wins:.0f} of {tables:.0f}, {median:+.3f}, p = {p:.2g}".replace("-", "−")

    rows: list[list[Entry]] = [
        [model, *(entry(frame, model) for frame in each.values())] for model in each["NLL"].index
    ]
    title = f"{task.capitalize()}, across tables: the reference's wins, median lead and test"
    return Table(f"{task}-across", title, ["against", *each], rows)


def _duplicates(scores: pd.DataFrame) -> Table:
    rows: list[list[Entry]] = [
        [row.dataset, f"{row.share:.1%}", row.all, row.all_peer, row.new, row.new_peer]
        for row in duplicates(scores).itertuples()
    ]
    header = ["data set", "duplicates", "lead, all rows", "over", "lead, new rows", "over"]
    return Table(
        "twins", "The lead in NLL over the best peer, with and without duplicates", header, rows
    )


def _arena(scores: pd.DataFrame) -> Table:
    rows: list[list[Entry]] = []
    for model, cells in comparisons.arena_ratios(scores).groupby("model", sort=False):
        for _, cell in cells.iterrows():
            own = (cell["arena_metric"], f"{cell['error']:.4g}", round(cell["fit_seconds"]))
            ratios = (f"{cell[peer]:.3f}" for peer in ARENA_PEERS)
            rows.append([model, cell["dataset"].removeprefix("arena_"), *own, *ratios])
        means = comparisons.arena_means(cells)
        label = f"geometric mean of {len(cells)}"
        rows.append([model, label, None, None, None, *(f"{m:.3f}" for m in means)])
    header = ["model", "table", "metric", "error", "CPU s", *ARENA_PEERS]
    return Table("tabarena", "TabArena: our error, and its ratio to published ones", header, rows)


def _diverged(scores: pd.DataFrame) -> Table:
    cells = finished(scores)
    cells = cells[cells["swept"].isna()]
    rows: list[list[Entry]] = []
    marked = cells.assign(diverged=statistics.has_diverged(cells))
    for (dataset, model), own in marked.groupby(["dataset", "model"], sort=False):
        if own["diverged"].any():
            splits = ", ".join(map(str, own.loc[own["diverged"], "split"]))
            rest = Estimate.of(own.loc[~own["diverged"], "nll"])
            rows.append([dataset, model, splits, Estimate.of(own["nll"]), rest if rest.n else None])
    header = ["data set", "model", "split", "mean NLL", "without it"]
    return Table("diverged", "Means that rest on a split far worse than the others", header, rows)


def _progress(scores: pd.DataFrame) -> Table:
    """Finished splits over planned ones, with the trials of each search."""
    scores = scores.assign(model=scores["model"].where(scores["sweep"].isna(), scores["sweep"]))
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


def _mean_of(column: str) -> Callable[[pd.DataFrame], Estimate]:
    return lambda cells: Estimate.of(cells[column])


def _matrix(
    name: str, title: str, cells: pd.DataFrame, estimate: Callable[[pd.DataFrame], Estimate]
) -> Table:
    datasets = list(cells["dataset"].unique())
    rows: list[list[Entry]] = []
    for model, of_model in cells.groupby("model", sort=False):
        estimates = {name: estimate(each) for name, each in of_model.groupby("dataset")}
        rows.append([model, *map(estimates.get, datasets)])
    return Table(name, title, ["model", *datasets], rows)
