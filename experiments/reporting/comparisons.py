"""Which cells of a table of scores are compared with which."""

import numpy as np
import pandas as pd

from experiments.reporting.published import ARENA_PEERS, TABARENA
from experiments.reporting.scores import finished, with_unlike_atoms

_REFERENCES = ("ensemble", "spline_flow", "nsf")


def compared(scores: pd.DataFrame, task: str) -> pd.DataFrame:
    """The task's finished cells, less the variants and sweeps, and data sets with unlike atoms."""
    cells = _comparable(scores)
    is_main = cells["variant_of"].isna() & cells["swept"].isna() & cells["arena_metric"].isna()
    return cells[(cells["task"] == task) & is_main]


def against_ours(scores: pd.DataFrame, task: str, metric: str = "nll") -> pd.DataFrame:
    """Every other model's cells, with their `difference` from priorflow's default for the task."""
    cells = compared(scores, task)
    ours = next((name for name in _REFERENCES if (cells["model"] == name).any()), None)
    return differences(cells[cells["model"] != ours].assign(variant_of=ours), cells, metric)


def peers_of(others: pd.DataFrame) -> pd.DataFrame:
    return others[others["is_peer"]]


def differences(cells: pd.DataFrame, scores: pd.DataFrame, metric: str = "nll") -> pd.DataFrame:
    """`cells`, with their score less that of their `variant_of` on the same split.

    A CRPS is in the target's units, so its difference is in percent of the latter.
    """
    bases = _comparable(scores)[["dataset", "split", "model", metric]]
    bases = bases.rename(columns={"model": "variant_of", metric: "base"})
    pairs = cells.astype({"variant_of": object}).merge(bases).dropna(subset=[metric, "base"])
    unit = (
        pairs.groupby(["dataset", "model"])["base"].transform("mean") / 100
        if metric == "crps"
        else 1
    )
    return pairs.assign(difference=((pairs[metric] - pairs["base"]) / unit).astype(float))


def by_table(pairs: pd.DataFrame) -> pd.DataFrame:
    """Mean differences, with a row for each data set and a column for each model."""
    return pairs.pivot_table("difference", "dataset", "model", sort=False)


def ablations(scores: pd.DataFrame, metric: str = "nll") -> pd.DataFrame:
    cells = finished(scores)
    is_ablation = cells["variant_of"].notna() & cells["swept"].isna() & ~cells["is_unsearched"]
    return differences(cells[is_ablation], scores, metric)


def unsearched(scores: pd.DataFrame) -> pd.DataFrame:
    """The cells of searched models' unsearched selves. Their `difference` is the search's gain."""
    cells = finished(scores)
    return differences(cells[cells["is_unsearched"]], scores)


def sweeps(scores: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """The cells that sweep a parameter whose name starts with `prefix`."""
    cells = finished(scores)
    return cells[cells["swept"].astype(str).str.startswith(prefix).fillna(False)]


def arena_ratios(scores: pd.DataFrame) -> pd.DataFrame:
    """TabArena's cells, with their `error`, and a column for its ratio to each published one."""
    cells = finished(scores).dropna(subset="arena_metric")
    errors = {"rmse": cells["rmse"], "1-auc": 1 - cells["auc"], "log_loss": cells["nll"]}
    rows = []
    for index, cell in cells.iterrows():
        error, published = errors[cell["arena_metric"]][index], TABARENA[cell["dataset"]]
        ratios = {name: error / each for name, each in zip(ARENA_PEERS, published, strict=True)}
        rows.append(
            cell[["dataset", "model", "arena_metric", "fit_seconds"]].to_dict()
            | {"error": error}
            | ratios
        )
    return pd.DataFrame(
        rows, columns=["dataset", "model", "arena_metric", "error", "fit_seconds", *ARENA_PEERS]
    )


def arena_means(ratios: pd.DataFrame) -> pd.Series:
    """The geometric mean of these rows of `arena_ratios`, for each published peer."""
    return np.exp(np.log(ratios[list(ARENA_PEERS)].astype(float)).mean())


def _comparable(scores: pd.DataFrame) -> pd.DataFrame:
    cells = finished(scores)
    return cells[~cells["dataset"].isin(with_unlike_atoms(cells))]
