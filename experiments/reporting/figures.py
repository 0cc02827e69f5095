"""The figures of one model on one data set."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import tuning
from experiments.config import Search
from experiments.engine.cache import Record
from experiments.epistemic import SHARES_KEPT
from experiments.reporting.overview import panels
from experiments.reporting.png import png
from priorflow import metrics, plots


def draw_result(
    title: str,
    target: str,
    history: list[Record],
    evaluations: list[Record],
    search: Search | None,
    searches: list[Record],
) -> dict[str, bytes]:
    """PNG files by name. Calibration pools the splits; curves and intervals are the first's."""
    figures = dict(_calibration(title, target, [each["arrays"] for each in evaluations]))
    if history:
        figures["learning_curves"] = plots.learning_curves(history, title=title)
    if all(curves := [each["arrays"].get("rmse_by_share_kept") for each in evaluations]):
        figures["retention"] = _retention(title, curves)
    if search:
        figures["search_history"] = _search_history(title, search, searches)
        figures["search_parameters"] = _search_parameters(title, search, searches)
        shares = pd.DataFrame([tuning.importances(search, each["trials"]) for each in searches])
        if not shares.empty:
            figures["search_importance"] = plots.importance(
                list(shares), shares.mean(), measure=f"importance for {_loss(search)}", title=title
            )
    return {f"{name}.png": png(figure) for name, figure in figures.items()}


def _calibration(title: str, target: str, arrays: list[Record]) -> Iterator[tuple[str, Figure]]:
    first = arrays[0]
    if "pit" in first:
        pit = np.concatenate([each["pit"] for each in arrays])
        yield "reliability", plots.reliability(*metrics.interval_coverage(pit), title=title)
        yield "pit", plots.pit_histogram(pit, title=title)
    if "y" in first:
        shown = (np.array(first[name]) for name in ("y", "mean", "low", "high"))
        label = textwrap.fill(textwrap.shorten(target, 100, placeholder="…"), 36)
        figure = plots.intervals(*shown, title=f"{title}\n90% intervals")
        figure.axes[0].set_ylabel(label, parse_math=False)
        yield "intervals", figure
    elif "counts" in first:
        bins = pd.concat(map(pd.DataFrame, arrays))
        totals = bins[["stated", "observed"]].mul(bins["counts"], axis=0)
        totals = totals.assign(counts=bins["counts"]).groupby(bins["stated"].to_numpy() // (1 / 15))
        stated, observed, counts = totals.sum().to_numpy().T
        yield (
            "reliability",
            plots.reliability(stated / counts, observed / counts, counts, title=title),
        )


def _retention(title: str, curves: list[list[float]]) -> Figure:
    figure, [axes] = panels(1, 3.6, 5)
    axes.plot(SHARES_KEPT, np.transpose(curves), color="0.8", linewidth=1)[0].set_label("a split")
    axes.plot(SHARES_KEPT, np.mean(curves, axis=0), "o-", label="their mean")
    axes.set(xlabel="share of test rows kept, by lowest epistemic sd", ylabel="RMSE")
    axes.set_title(title, fontsize="medium")
    axes.legend(frameon=False)
    return figure


def _loss(search: Search) -> str:
    return "validation NLL" if search.metric == "nll" else f"validation loss by {search.metric}"


def _loss_of(trial: Record) -> float:
    return tuning.loss_of(trial) if trial["state"] == "complete" else np.nan


def _search_history(title: str, search: Search, searches: list[Record]) -> Figure:
    figure, [axes] = panels(1, 4, 5)
    axes.set(xlabel="trial (gaps were pruned or failed)", ylabel=_loss(search))
    for split, record in enumerate(searches):
        losses = np.array([_loss_of(trial) for trial in record["trials"]])
        [best] = axes.plot(np.fmin.accumulate(losses), drawstyle="steps-post")
        best.set_label(f"best so far, split {split}")
        axes.plot(losses, ".", color=best.get_color())
    axes.plot([], ".", color="0.3", label="a trial")
    axes.set_title(f"{title}\ntrial 0 is the defaults", fontsize="medium")
    axes.locator_params("x", integer=True)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def _search_parameters(title: str, search: Search, searches: list[Record]) -> Figure:
    """Each trial's loss less that of the defaults on its split. Pruned trials have no height."""
    rows = [
        trial["params"]
        | {
            "gap": _loss_of(trial) - _loss_of(default),
            "is_pruned": trial["state"] == "pruned",
        }
        for default, *others in (each["trials"] for each in searches)
        for trial in others
        if trial["state"] != "failed"
    ]
    trials = pd.DataFrame(rows, columns=[*search.space, "gap", "is_pruned"]).astype({"gap": float})
    # Narrow, since MLflow shows it unscaled in a run's description.
    figure, all_axes = panels(len(search.space), 2.1, 2.6, most_columns=2)
    figure.set_figheight(figure.get_figheight() + 0.6)
    for axes, (name, axis) in zip(all_axes, search.space.items(), strict=True):
        x = trials[name]
        if axis.choices:
            choices = list(dict.fromkeys(map(str, axis.choices)))
            x = x.map(lambda value, known=axis.choices: str(known[known.index(value)])).map(
                choices.index
            )
            axes.set_xticks(range(len(choices)), choices, parse_math=False)
            axes.set_xlim(-0.5, len(choices) - 0.5)
        elif axis.log:
            axes.set_xscale("log")
            axes.tick_params("x", which="minor", labelbottom=False)
            ticks = np.geomspace(x.min(), x.max(), 3) if len(x) else np.empty(0)
            axes.set_xticks(ticks, [f"{float(f'{tick:.2g}'):g}" for tick in ticks])
        elif axis.integer:
            axes.locator_params("x", integer=True)
        pruned = trials["is_pruned"].astype(bool)
        axes.axhline(0, color="0.4", linewidth=1, linestyle="--", label="the defaults")
        axes.plot(x[~pruned], trials["gap"][~pruned], "o", markersize=5, label="complete")
        top, in_height = [0.95] * pruned.sum(), axes.get_xaxis_transform()
        axes.plot(x[pruned], top, "xC3", label="pruned", transform=in_height, scaley=False)
        axes.margins(y=0.2)
        axes.set_xlabel(".".join(name.split(".")[-2:]))
    figure.supylabel(f"{_loss(search)} less the defaults'", fontsize="medium")
    figure.suptitle(f"{title}: lower is better", fontsize="medium")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
