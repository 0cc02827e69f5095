"""Figures from plain arrays.

Each function returns a matplotlib `Figure` and touches no pyplot state: call `savefig` on it.
Names and titles are drawn as they are, never as mathematics.

>>> pit_histogram([0.1, 0.5, 0.7], title="price in $, tax in $").axes[0].get_title()
'price in $, tax in $'
"""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from numpy.typing import ArrayLike
from scipy.stats import binom

__all__ = [
    "actual_and_expected",
    "densities",
    "explanation",
    "importance",
    "intervals",
    "learning_curves",
    "marginals",
    "pit_histogram",
    "reliability",
    "roc",
    "shares_against_chances",
    "survival_curves",
]

_MODEL, _MISS, _REFERENCE = "#2166ac", "#d6604d", "#777777"
_SIZE = (5.2, 3.8)
_LONGEST_NAME = 40
_FAR = 10  # times the range of the central 80% of the values


def reliability(
    stated: ArrayLike,
    observed: ArrayLike,
    counts: ArrayLike | None = None,
    *,
    title: str = "",
    band: ArrayLike | None = None,
    mark: tuple[float, float, str] | None = None,
) -> Figure:
    """Observed frequency against stated probability, with markers sized by `counts`.

    Takes the result of `metrics.interval_coverage` or of `metrics.confidence_bins`. `band`, (2, K),
    is the range that chance allows at each point, and `mark` a point to ring, with its label.
    """
    figure, axes = _figure(title, "stated probability", "observed frequency")
    sizes = 16 if counts is None else 10 + 140 * np.divide(counts, np.max(counts))
    axes.plot([0, 1], [0, 1], "--", color=_REFERENCE, linewidth=1, label="calibrated")
    axes.plot(stated, observed, color=_MODEL, label="model")
    axes.scatter(stated, observed, s=sizes, color=_MODEL)
    if band is not None:
        low, high = np.asarray(band)
        axes.fill_between(
            stated, low, high, label="chance (95%)", color=_REFERENCE, alpha=0.25, linewidth=0
        )
    if mark is not None:
        axes.plot(*mark[:2], "o", color=_MISS, fillstyle="none", markersize=11, label=mark[2])
    axes.legend(frameon=False, loc="best")
    return figure


def shares_against_chances(
    points: Mapping[str, Any], *, measure: str = "share", title: str = ""
) -> Figure:
    """For each name, the expected and the actual share in K bands of rows, (2, K).

    The axes end near the largest share, so that a rare event fills the figure too.
    """
    figure, axes = _figure(title, f"expected {measure}", f"actual {measure}")
    reach = 1.08 * float(np.nanmax([1e-3, *(np.nanmax(own) for own in points.values())]))
    axes.plot([0, reach], [0, reach], "--", color=_REFERENCE, linewidth=1)
    styles = cycle([(_MODEL, "o-"), (_MISS, "s-"), ("black", "^-")])
    for (name, (expected, actual)), (color, style) in zip(points.items(), styles, strict=False):
        axes.plot(expected, actual, style, color=color, linewidth=1, label=_shorten(name))
    for text in axes.legend(frameon=False).get_texts() if any(points) else ():
        text.set_parse_math(False)
    return figure


def pit_histogram(pit_values: ArrayLike, *, title: str = "") -> Figure:
    """A histogram of `metrics.pit`, with the band in which 95% of a calibrated model's bars end."""
    n_rows, n_bins = np.size(pit_values), 10
    figure, axes = _figure(title, "predicted probability of a lower outcome (PIT)", "rows")
    axes.hist(np.clip(pit_values, 0, 1), n_bins, range=(0, 1), color=_MODEL, edgecolor="white")
    low, high = binom.interval(0.95, n_rows, 1 / n_bins)
    axes.axhspan(low, high, color=_REFERENCE, alpha=0.25, linewidth=0, label="calibrated (95%)")
    axes.set_ylim(top=1.15 * axes.get_ylim()[1])
    axes.legend(frameon=False, loc="upper center")
    return figure


def intervals(
    y: ArrayLike,
    mean: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    target: str = "outcome",
    max_rows: int = 150,
    centre: str = "mean",
    title: str = "",
) -> Figure:
    """Intervals and outcomes, (N,) each, for up to `max_rows` rows spread over the sorted means."""
    order = np.argsort(np.asarray(mean), kind="stable")
    shown = order[np.linspace(0, len(order) - 1, min(len(order), max_rows)).round().astype(int)]
    y, mean, low, high = (np.asarray(values, dtype=float)[shown] for values in (y, mean, low, high))
    position = np.arange(len(shown))
    slack = 1e-9 * np.abs(y)  # a bound on a grid equals the outcome up to rounding
    inside = (low - slack <= y) & (y <= high + slack)
    figure, axes = _figure(title, f"rows, by predicted {centre}", target)
    axes.vlines(position, low, high, color=_MODEL, alpha=0.35, linewidth=2, label="interval")
    axes.plot(position, mean, color=_MODEL, linewidth=1, label=centre)
    axes.plot(position[inside], y[inside], ".", color="black", markersize=4, label="inside")
    axes.plot(position[~inside], y[~inside], "x", color=_MISS, markersize=5, label="outside")
    figure.legend(
        frameon=False, loc="outside upper center", ncols=4, columnspacing=1, handlelength=1
    )
    return figure


def learning_curves(history: Sequence[Mapping[str, float]], *, title: str = "") -> Figure:
    """Training and validation loss by step, from an estimator's `history_`."""
    figure, axes = _figure(title, "step", "loss")
    steps = [check["step"] for check in history]
    for name, color in (("train", _REFERENCE), ("validation", _MODEL)):
        losses = [check.get(f"{name}_loss", np.nan) for check in history]
        axes.plot(steps, losses, ".-", color=color, markersize=3, label=name)
    axes.legend(frameon=False)
    return figure


def densities(
    values: ArrayLike,
    density: ArrayLike,
    y: ArrayLike,
    names: Sequence[str],
    *,
    target: str = "outcome",
    n_columns: int = 3,
) -> Figure:
    """One panel for each of N rows: its (K, N) `density` at (K, N) `values`, and its outcome."""
    values, density, y = np.asarray(values), np.asarray(density), np.asarray(y)
    figure, panels = _panels(names, target, n_columns)
    for row, axes in enumerate(panels):
        axes.fill_between(values[:, row], density[:, row], color=_MODEL, alpha=0.4)
        axes.axvline(y[row], color="black", linewidth=1.2)
        axes.set_ylim(bottom=0)
    return figure


def marginals(columns: Mapping[str, tuple[ArrayLike, ArrayLike]], *, n_columns: int = 3) -> Figure:
    """One panel for each name: the shares of its real and its synthetic values, without gaps.

    Numbers and dates get histograms, and anything else bars for its commonest values. Values far
    from all others, such as the date 9999-12-31, are counted in the end bars.
    """
    figure, panels = _panels(list(columns), "", n_columns)
    for axes, pair in zip(panels, columns.values(), strict=True):
        samples = [np.asarray(values) for values in pair]
        is_dated = samples[0].dtype.kind == "M"
        if is_dated or samples[0].dtype.kind in "fiu":
            samples = [date2num(values) if is_dated else values.astype(float) for values in samples]
            edges = np.histogram_bin_edges(np.concatenate([*map(_without_far_values, samples)]), 20)
            if is_dated:
                edges = _date_axis(axes, edges)
            samples = [values.clip(edges[0], edges[-1]) for values in samples]
            counts = [np.histogram(values, edges)[0] for values in samples]
        else:
            tallies = [Counter(values.tolist()) for values in samples]
            levels = [level for level, _ in (tallies[0] or tallies[1]).most_common(5)]
            counts = [np.array([tally[level] for level in levels]) for tally in tallies]
            edges = np.arange(len(levels) + 1) - 0.5
            labels = [_shorten(level, 14) for level in levels]
            axes.set_xticks(edges[:-1] + 0.5, labels, parse_math=False, **_slant(labels, 30))
        real, drawn = (n / max(len(values), 1) for n, values in zip(counts, samples, strict=True))
        axes.stairs(real, edges, fill=True, color=_REFERENCE, alpha=0.35, label="real")
        axes.stairs(drawn, edges, color=_MODEL, linewidth=1.5, label="synthetic")
    shapes = panels[0].get_legend_handles_labels()
    figure.legend(*shapes, frameon=False, loc="outside upper center", ncols=2)
    return figure


def importance(
    names: Sequence[str],
    values: ArrayLike,
    *,
    measure: str = "importance",
    max_bars: int = 15,
    title: str = "",
) -> Figure:
    """Horizontal bars for the `max_bars` largest values."""
    values = np.asarray(values, dtype=float)
    order = np.argsort(values, kind="stable")[-max_bars:]
    figure, axes = _figure(title, measure, "")
    axes.barh(np.arange(len(order)), values[order], color=_MODEL)
    labels = [textwrap.fill(_shorten(names[i]), _LONGEST_NAME // 2 + 2) for i in order]
    axes.set_yticks(np.arange(len(order)), labels, parse_math=False)
    axes.locator_params("x", nbins=4)
    n_lines = max((label.count("\n") + 1 for label in labels), default=1)
    figure.set_figheight(0.8 + (0.1 + 0.16 * n_lines) * max(len(labels), 3))
    return figure


def explanation(
    row: pd.Series, *, target: str = "mean", max_bars: int = 8, title: str = ""
) -> Figure:
    """A waterfall from the baseline to one row's answer. `row` is one row of `explain`'s table.

    >>> figure = explanation(pd.Series({"baseline": 10.0, "age": -1.0, "size": 4.0}))
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['baseline: 10', 'size: +4', 'age: -1', 'answer: 13']
    """
    if not isinstance(row, pd.Series) or list(row.index[:1]) != ["baseline"]:
        raise ValueError("row must be one row of explain's table, such as model.explain(X).iloc[0]")
    baseline, effects = float(row.iloc[0]), row.iloc[1:].astype(float)
    effects = effects.iloc[np.argsort(-effects.abs().to_numpy(), kind="stable")]
    names, sizes = [_shorten(name, 22) for name in effects.index], effects.to_numpy()
    if len(sizes) > max_bars:
        names = [*names[: max_bars - 1], f"{len(sizes) - max_bars + 1} others"]
        sizes = np.append(sizes[: max_bars - 1], sizes[max_bars - 1 :].sum())
    stops = baseline + np.append(0.0, sizes.cumsum())
    figure, axes = _figure(title, target, "")
    lines = np.arange(len(stops) + 1)
    axes.barh(lines[1:-1], sizes, 0.6, stops[:-1], color=np.where(sizes < 0, _MISS, _MODEL))
    axes.vlines(stops, lines[:-1], lines[1:], color=_REFERENCE, linewidth=1)
    axes.plot(stops[[0, -1]], lines[[0, -1]], "o", color="black")
    labels = [f"{name}: {size:+,.4g}" for name, size in zip(names, sizes, strict=True)]
    labels = [f"baseline: {baseline:,.5g}", *labels, f"answer: {stops[-1]:,.5g}"]
    axes.set_yticks(lines, labels, parse_math=False)
    axes.use_sticky_edges = False
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)
    return figure


def actual_and_expected(
    names: Iterable[object],
    actual: ArrayLike,
    expected: ArrayLike,
    *,
    by: str = "",
    measure: str = "outcome",
    title: str = "",
) -> Figure:
    """What K parts had and were expected to have, (K,) each, in the order of `names`."""
    labels = [_shorten(name, 19) for name in names]
    figure, axes = _figure(title, by, measure)
    axes.plot(expected, ".-", color=_MODEL, label="expected")
    axes.plot(actual, "o", color="black", markersize=5, label="actual")
    axes.set_xticks(np.arange(len(labels)), labels, parse_math=False, **_slant(labels, 40))
    axes.legend(frameon=False)
    return figure


def survival_curves(
    times: ArrayLike,
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    target: str = "time",
    title: str = "",
) -> Figure:
    """For each name, the predicted and observed share that lasts past each of the (K,) times."""
    figure, axes = _figure(title, target, "share still lasting")
    for at, (name, (predicted, observed)) in enumerate(curves.items()):
        color = (_MISS, _REFERENCE, _MODEL)[(at - len(curves)) % 3]
        axes.plot(times, predicted, color=color, linewidth=2, label=_shorten(name))
        axes.step(times, observed, where="post", color=color, linewidth=1)
    axes.set_ylim(0, 1.02)
    for text in axes.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def roc(false_share: ArrayLike, true_share: ArrayLike, *, label: str = "model") -> Figure:
    """The first two results of scikit-learn's `roc_curve`, beside chance."""
    figure, axes = _figure("", "false positive rate", "true positive rate")
    axes.plot(false_share, true_share, color=_MODEL, label=label)
    axes.plot([0, 1], [0, 1], "--", color=_REFERENCE, linewidth=1, label="chance")
    axes.legend(frameon=False, loc="lower right")
    return figure


def _slant(labels: Sequence[str], room: int) -> dict[str, Any]:
    """Labels that need more than the `room`, in letters, are turned so as not to overprint."""
    is_crowded = max(map(len, labels), default=0) * len(labels) > room
    return {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}


def _without_far_values(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return values
    low, high = np.quantile(values, [0.1, 0.9])
    reach = _FAR * (high - low) or np.inf
    return values[(low - reach <= values) & (values <= high + reach)]


def _date_axis(axes: Axes, edges: np.ndarray) -> np.ndarray:
    """Label the axis with dates. It and the `edges` must stay in the years that Matplotlib has."""
    first, last = date2num(np.array(["0001-01-02", "9999-12-30"], "datetime64[D]"))
    low, high = np.clip(edges[0], first, last - 1), np.clip(edges[-1], first + 1, last)
    locator = AutoDateLocator(minticks=2, maxticks=5)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    axes.set_xlim(low, high)
    return np.linspace(low, high, len(edges))


def _figure(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=_SIZE, layout="constrained")
    axes = figure.add_subplot()
    _label(axes, title, x_label, y_label)
    return figure, axes


def _panels(names: Sequence[str], x_label: str, n_columns: int) -> tuple[Figure, list[Axes]]:
    n_columns = min(len(names), n_columns)
    n_rows = -(-len(names) // n_columns)
    figure = Figure(figsize=(2 * _SIZE[0], 2.2 * n_rows), layout="constrained")
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(n_rows, n_columns, position, yticks=[])
        axes.locator_params("x", nbins=4)  # long numbers would run into each other
        _label(axes, _shorten(name), _shorten(x_label, 24), "")
    return figure, figure.axes


def _label(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.set_title(title, parse_math=False, fontsize="medium")
    axes.set_xlabel(_shorten(x_label, 60), parse_math=False)
    axes.set_ylabel(_shorten(y_label), parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_Thousands())


class _Thousands(ScalarFormatter):
    """Writes 250M, where Matplotlib would write 2.5 and put 1e8 in a corner."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_powerlimits((-6, 15))

    def __call__(self, x: float, pos: int | None = None) -> str:
        largest = np.abs(self.axis.get_view_interval()).max()  # type: ignore[union-attr]
        if not 1e5 <= largest < 1e15:
            return super().__call__(x, pos)
        power = int(np.log10(largest) // 3)
        return self.fix_minus(f"{x / 1000**power:.10g}{' kMBT'[power] * bool(x)}")


def _shorten(name: object, length: int = _LONGEST_NAME) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    return text if len(text) <= length else text[: length - 1] + "…"
