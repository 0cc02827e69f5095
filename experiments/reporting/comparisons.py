"""Which cells of a table of scores are compared with which."""

import json

import numpy as np
import pandas as pd

from experiments.reporting.published import ARENA_PEERS, TABARENA
from experiments.reporting.scores import finished, with_unlike_atoms

_REFERENCES = ("ensemble", "density", "spline_flow", "nsf")
_USUAL_SPLITS = ("standard", "random", "grouped", "time-ordered")
SETTINGS = {
    "usual": "",
    "untouched": "tables that informed nothing",
    "shift": "off the training rows",
    "few-rows": "few training rows",
}


def settings_of(cells: pd.DataFrame) -> pd.Series:
    """Which of the `SETTINGS` each cell is in. Tests across tables keep to one of them."""
    is_shifted = cells["split_kind"].notna() & ~cells["split_kind"].isin(_USUAL_SPLITS)
    conditions = [cells["train_rows"].notna(), is_shifted, cells["purpose"] == "untouched"]
    return pd.Series(
        np.select(conditions, ["few-rows", "shift", "untouched"], "usual"), cells.index
    )


def are_models_of_their_own(cells: pd.DataFrame) -> pd.Series:
    """All but the variants and the points of sweeps over numbers. A reference always is."""

    def is_named(point: object) -> bool:
        values = json.loads(point).values() if isinstance(point, str) else ()
        return all(isinstance(value, str) for value in values)

    is_plain = cells["variant_of"].isna() & cells["point"].map(is_named).astype(bool)
    return cells["is_reference"] | is_plain


def compared(scores: pd.DataFrame, task: str, setting: str = "usual") -> pd.DataFrame:
    """The task's finished cells, less the variants and sweeps, and data sets with unlike atoms."""
    cells = comparable(scores)
    is_main = (
        are_models_of_their_own(cells)
        & cells["arena_metric"].isna()
        & (settings_of(cells) == setting)
    )
    return cells[(cells["task"] == task) & is_main]


def reference_of(cells: pd.DataFrame) -> str | None:
    """The study's `reference` if it is among the cells, and else priorflow's default."""
    present = set(cells["model"])
    named = cells.loc[cells["is_reference"], "model"]
    return next((name for name in (*named, *_REFERENCES) if name in present), None)


def against_reference(
    scores: pd.DataFrame, task: str, metric: str = "nll", setting: str = "usual"
) -> pd.DataFrame:
    """Every other model's cells, with their `difference` from the task's reference."""
    return less_reference(compared(scores, task, setting), metric)


def less_reference(cells: pd.DataFrame, metric: str = "nll") -> pd.DataFrame:
    name = reference_of(cells)
    return differences(cells[cells["model"] != name].assign(variant_of=name), cells, metric)


def peers_of(others: pd.DataFrame) -> pd.DataFrame:
    return others[others["is_peer"]]


def differences(cells: pd.DataFrame, scores: pd.DataFrame, metric: str = "nll") -> pd.DataFrame:
    """`cells`, with their score less that of their `variant_of` on the same split.

    A CRPS is in the target's units, so its difference is in percent of the latter.
    """
    bases = comparable(scores)[["dataset", "split", "model", metric]]
    bases = bases.rename(columns={"model": "variant_of", metric: "base"})
    bases = bases.astype({"variant_of": object})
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
    is_ablation = cells["variant_of"].notna() & cells["swept"].isna()
    is_control = cells["is_unsearched"] | cells["has_equal_steps"]
    return differences(cells[is_ablation & ~is_control], scores, metric)


def unsearched(scores: pd.DataFrame, control: str = "is_unsearched") -> pd.DataFrame:
    """The cells of searched models' unsearched selves. Their `difference` is the search's gain.

    With the `control` "has_equal_steps", those that trained for as many steps as the search chose.
    """
    cells = finished(scores)
    return differences(cells[cells[control]], scores)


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


def comparable(scores: pd.DataFrame) -> pd.DataFrame:
    cells = finished(scores)
    return cells[~cells["dataset"].isin(with_unlike_atoms(cells))]
