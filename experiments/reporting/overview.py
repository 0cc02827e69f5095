"""Figures across models and data sets, drawn from the table of scores."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.reporting.scores import with_unlike_atoms
from experiments.reporting.summary import FAIR_SCORES, LABELS
from experiments.reporting.table import Estimate

_MARKERS = "os^vDP<>X*h"
_MOST_NATS_ABOVE_THE_MEDIAN, _MARGIN_IN_NATS = 3.0, 0.2


def comparison(cells: pd.DataFrame) -> Figure:
    """A panel for each data set, with each model's splits, mean and standard error."""
    groups = list(cells.groupby("dataset", sort=False))
    height = 1.1 + 0.3 * max(group["model"].nunique() for _, group in groups)
    figure, all_axes = panels(len(groups), height, 4.2)
    for axes, (dataset, group) in zip(all_axes, groups, strict=True):
        shown, name = "nll", "test NLL"
        if with_unlike_atoms(group):
            shown = FAIR_SCORES[group["task"].iloc[0]]
            name = f"test {shown} (NLLs do not compare)"
        by_model = sorted(group.groupby("model")[shown], key=lambda pair: -pair[1].mean())
        for row, (_, values) in enumerate(by_model):
            mean, se, *_ = Estimate.of(values)
            axes.plot(values, [row] * len(values), ".", color="0.7", markersize=4)
            axes.errorbar(mean, row, xerr=se, fmt="o", color="C0", capsize=3)
        axes.set_yticks(range(len(by_model)), [model for model, _ in by_model])
        axes.set(xlabel=name, ylim=(-0.6, len(by_model) - 0.4))
        axes.set_title(f"{dataset} ({group['task'].iloc[0]})", fontsize="medium")
        axes.locator_params("x", nbins=4)
    return figure


def leads(by_label: dict[str, pd.DataFrame]) -> Figure:
    """A panel for each frame of mean differences, whose rows are data sets and columns models."""
    first = next(iter(by_label.values()))
    figure = Figure(figsize=(10, 2 + 0.3 * len(first)), layout="constrained")
    all_axes = figure.subplots(1, len(by_label), sharey=True, squeeze=False)[0]
    for axes, (label, frame) in zip(all_axes, by_label.items(), strict=True):
        for index, model in enumerate(first.columns):
            values = frame.reindex(index=first.index, columns=[model])[model]
            axes.plot(values, range(len(first)), ls="", label=model, alpha=0.85, **_style(index))
        usual = 10 ** np.floor(np.log10(frame.abs().stack().median() or 1))
        axes.set_xscale("symlog", linthresh=usual, linscale=0.8)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(0, color="0.3", linewidth=1)
        left = min(-usual / 2, 1.5 * frame.min().min())
        axes.axvspan(left, 0, color="C3", alpha=0.08)
        axes.set_xlim(left=left)
        axes.set_xlabel(f"{label} (shaded: the reference loses)")
        axes.grid(axis="y", color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].set_yticks(range(len(first)), first.index)
    all_axes[0].invert_yaxis()
    handles = all_axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=5, frameon=False)
    return figure


def sample_sizes(cells: pd.DataFrame, metric: str = "nll") -> Figure:
    """A panel for each table and kind of split, with each model's score by its training rows."""
    groups = list(cells.groupby(["table", "split_kind"], sort=False))
    figure, all_axes = panels(len(groups), 3.4, 5.2, most_columns=3)
    styles = {name: _style(index) for index, name in enumerate(cells["model"].unique())}
    lines: dict[str, Any] = {}
    for axes, ((table, kind), group) in zip(all_axes, groups, strict=True):
        for model, own in group.groupby("model", sort=False):
            by_size = own.astype({metric: float}).groupby("n_train")[metric]
            means = by_size.mean()
            lines[model] = axes.errorbar(means.index, means, by_size.sem(), **styles[model])
        if metric == "nll":
            _leave_diverged_out(axes, group.groupby(["model", "n_train"])[metric].mean())
        sizes = sorted(group["n_train"].unique())
        axes.set(xscale="log", xlabel="training rows", ylabel=LABELS.get(metric, metric))
        axes.set_xticks(sizes, map(str, sizes))
        axes.tick_params("x", which="minor", bottom=False, labelbottom=False)
        axes.set_title(f"{table} ({kind} splits)", fontsize="medium")
    figure.set_figwidth(figure.get_figwidth() + 2)
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False, fontsize="small")
    return figure


def _leave_diverged_out(axes: Axes, nlls: pd.Series) -> None:
    """A diverged mean runs off the top, or it would squeeze all the others into one line."""
    usual = nlls[nlls < nlls.median() + _MOST_NATS_ABOVE_THE_MEDIAN]
    if len(usual) < len(nlls):
        axes.set_ylim(usual.min() - _MARGIN_IN_NATS, usual.max() + _MARGIN_IN_NATS)


def _style(index: int) -> dict[str, Any]:
    color = colormaps["tab20"](2 * index % 20 + index // 10 % 2)  # the dark ones first
    return {"marker": _MARKERS[index % len(_MARKERS)], "color": color}


def panels(
    count: int, height: float, width: float = 3.6, most_columns: int = 4
) -> tuple[Figure, list[Axes]]:
    n_columns = min(count, most_columns)
    n_rows = -(-count // n_columns)
    figure = Figure(figsize=(max(width * n_columns, 4), height * n_rows), layout="constrained")
    all_axes = [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes
