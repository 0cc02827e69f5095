"""The page's figures, each with a caption that is true of it."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom
from sklearn.metrics import roc_curve

from priorflow import metrics, plots
from priorflow.distributions.answers import synthetic_rows
from priorflow.io.dates import in_utc
from priorflow.io.errors import quoted
from priorflow.io.text import as_text, read_categories
from priorflow.plain import Floats
from priorflow.report.actuals import (
    Actuals,
    Horizon,
    actuals_of,
    bands,
    horizons_of,
    known_survival,
)
from priorflow.report.amounts import Amounts
from priorflow.report.breakdowns import Parts, periods_of
from priorflow.report.coverage import LEVELS, Coverage
from priorflow.report.evaluation import Evaluation, is_conformal
from priorflow.report.importance import Importances
from priorflow.report.words import plain
from priorflow.target import survival

_SMALL_MULTIPLES = 6
_MOST_BARS = 15
_N_CURVES, _BANDS_AT_A_HORIZON, _ROWS_IN_SUCH_A_BAND = 3, 5, 25
_MOST_INTERVALS = 150
_SYNTHETIC_ROWS, _SYNTHETIC_CELLS = 2_000, 200_000
# In inches. Text shrinks with its figure, so a phone gets a figure of its own width.
_NARROW, _WIDE = 4.4, 10.4
_PIT = "Flat is right. A U means overconfidence, a hump too much caution, a slope a bias."


@dataclass(frozen=True)
class Chart:
    """A `wide` figure takes the place of the `narrow` one on a large screen."""

    title: str
    caption: str
    narrow: Figure
    wide: Figure | None = None

    @property
    def narrow_image(self) -> str:
        return _image(self.narrow, _NARROW)

    @property
    def wide_image(self) -> str | None:
        return None if self.wide is None else _image(self.wide, _WIDE)


def charts(evaluation: Evaluation, importances: Importances) -> Iterator[Chart]:
    actuals, periods = actuals_of(evaluation), periods_of(evaluation)
    if isinstance(actuals, Actuals):
        yield from _actual_against_expected(actuals)
    if actuals is not None and periods is not None:
        yield _over_time(actuals, periods)
    if evaluation.ends is not None:
        yield _at_horizons(evaluation)
        yield _survival(evaluation)
        yield _pit(evaluation)
    elif amounts := Amounts.of(evaluation):
        yield _chance_of_an_amount(amounts)
        yield from _sizes_of_amounts(amounts)
    elif evaluation.table.task == "regression":
        yield _calibration(evaluation.coverages)
        yield _pit(evaluation)
        yield from _sample_rows(evaluation)
    elif evaluation.table.task == "classification":
        yield from _classes(evaluation)
    else:
        yield _real_and_synthetic(evaluation, list(importances.rises.index[:_SMALL_MULTIPLES]))
    yield _importance(evaluation, importances)
    if len(weights := getattr(evaluation.estimator, "member_weights_", {})) > 1:
        yield Chart(
            "What the model is made of",
            "The weight of each kind of model in the answers, as rows held out in training set it.",
            plots.importance(list(weights), list(weights.values()), measure="weight"),
        )


def _actual_against_expected(actuals: Actuals) -> Iterator[Chart]:
    means = actuals.means(bands(actuals.risk))
    if len(means) > 1:
        band = "decile" if len(means) == 10 else "band"
        yield Chart(
            "Actual against expected",
            f"The rows in {len(means)} bands, from the lowest prediction to the highest. The "
            "points should lie near the line, and a steep line tells rows well apart.",
            plots.actual_and_expected(
                means.index + 1, *means.T.to_numpy(), by=band, measure=actuals.quantity
            ),
        )


def _over_time(actuals: Actuals | Horizon, periods: Parts) -> Chart:
    means = actuals.means(periods.codes)
    starts = [label.partition(" to ")[0] for label in periods.labels]
    return Chart(
        "Over time",
        "Actual against expected in each period, which is labelled with its start.",
        plots.actual_and_expected(
            starts, *means.T.to_numpy(), by=periods.column, measure=actuals.quantity
        ),
    )


def _at_horizons(evaluation: Evaluation) -> Chart:
    n_bands = np.clip(len(evaluation.log_probs) // _ROWS_IN_SUCH_A_BAND, 1, _BANDS_AT_A_HORIZON)
    points = {}
    for horizon in horizons_of(evaluation):
        means = horizon.means(bands(horizon.risk, n_bands))
        points[f"by {plain(horizon.time)}"] = means["expected"], means["actual"]
    return Chart(
        "Calibration at fixed times",
        "For each time, the rows in bands of risk: the share that was expected to have ended by "
        "then, and the share that had, allowing for censoring. The points should follow the "
        "diagonal, and those of a useful model spread along it.",
        plots.shares_against_chances(points, measure="share ended"),
    )


def _chance_of_an_amount(amounts: Amounts) -> Chart:
    chances, name = 1 - amounts.chances.sum(0), f"not {amounts.name}"
    means = pd.DataFrame({"expected": chances, "actual": amounts.is_amount}).groupby(bands(chances))
    return Chart(
        f"Whether the outcome is {amounts.name}",
        f"The rows in bands, by their chance of an outcome that is {name}. The points should "
        "follow the diagonal, and those of a useful model spread along it.",
        plots.shares_against_chances({"": means.mean().T.to_numpy()}, measure=f"share {name}"),
    )


def _sizes_of_amounts(amounts: Amounts) -> Iterator[Chart]:
    """The rows that have an amount, each against its distribution given that it has one."""
    if not (n_rows := len(amounts.y)):
        return
    rows = f"the {n_rows:,} outcome{'s' * (n_rows > 1)} other than {amounts.name}"
    levels = np.array(LEVELS)
    held = (np.abs(2 * amounts.pit - 1) <= levels[:, None]).mean(1)
    yield Chart(
        "Calibration of the amounts",
        f"Of {rows}, the share inside the intervals for their size. Under the band the intervals "
        "hold fewer than chance explains; over it, more.",
        plots.reliability(
            levels, held, band=np.array(binom.interval(0.95, n_rows, levels)) / n_rows
        ),
    )
    yield Chart("Where the amounts fall", f"Of {rows}. {_PIT}", plots.pit_histogram(amounts.pit))
    some = f"{_MOST_INTERVALS} of " * (n_rows > _MOST_INTERVALS)
    medians_and_ends = map(amounts.quantile, (0.5, 0.05, 0.95))
    yield Chart(
        "Intervals against amounts",
        f"The 90% interval for the size of {some}{rows}.",
        *_intervals(amounts.evaluation.target_name, "median", amounts.y, *medians_and_ends),
    )


def _intervals(target: str, centre: str, *arrays: Floats) -> list[Figure]:
    """The same figure twice, since each width needs a layout of its own."""
    draw = partial(plots.intervals, target=target, centre=centre, max_rows=_MOST_INTERVALS)
    return [draw(*arrays), draw(*arrays)]


def _survival(evaluation: Evaluation) -> Chart:
    assert evaluation.ends is not None
    dist, (low, high), curves = evaluation.prediction, evaluation.ends, {}
    times, parts = survival.scored_times(low, high), bands(dist.mean, _N_CURVES)
    names = [["all rows"], ["early", "late"], ["early", "middle", "late"]][parts.max()]
    for part, name in enumerate(names):
        rows = parts == part
        own, observed = dist[rows], known_survival(low[rows], high[rows], times)
        curves[name] = [own.sf(time).mean() for time in times], observed
    method = "Kaplan-Meier" if survival.is_right_censored(low, high) else "Turnbull's estimate"
    split = " The rows are split by how early the model expects them to end." * (len(names) > 1)
    return Chart(
        "Survival curves",
        f"The share of rows that last past each time: the model's mean, and the steps of {method} "
        f"from the outcomes alone.{split}",
        plots.survival_curves(times, curves, target=evaluation.target_name),
    )


def _calibration(coverages: Mapping[float, Coverage]) -> Chart:
    expected, held = np.transpose([(each.expected, each.held) for each in coverages.values()])
    chance = [each.chance for each in coverages.values()]
    main = coverages[0.9]
    mark = main.expected, main.held, f"90% intervals: hold {main.held:.1%}"
    return Chart(
        "Calibration",
        "The share of outcomes inside the intervals, from the 10% to the 95% ones, against the "
        "share that is expected. Under the band they hold fewer than chance explains; over it, "
        "more.",
        plots.reliability(expected, held, band=np.transpose(chance), mark=mark),
    )


def _pit(evaluation: Evaluation) -> Chart:
    caption = _PIT
    if evaluation.prediction.grid_step:
        caption += " Each outcome is placed at random within its step of the grid."
    elif evaluation.prediction.atoms:
        caption += " An outcome with a probability of its own is placed at random within that."
    if evaluation.ends is not None:
        caption += " A censored one is placed at random within its range, which flattens the bars."
    if evaluation.clusters is not None:
        caption += " The band is for independent rows: these may stray further."
    if is_conformal(evaluation.estimator):
        caption += " This is before the conformal adjustment of the intervals."
    pit = metrics.drawn_within(*evaluation.pit_ranges)
    return Chart("Where outcomes fall", caption, plots.pit_histogram(pit))


def _sample_rows(evaluation: Evaluation) -> Iterator[Chart]:
    dist, table, y = evaluation.prediction, evaluation.table, evaluation.outcomes
    target, ends, coverage = evaluation.target_name, dist.interval(0.9), evaluation.coverages[0.9]
    which = "each row" if len(y) <= _MOST_INTERVALS else f"{_MOST_INTERVALS} of the rows"
    yield Chart(
        "Intervals against truth",
        f"The 90% interval of {which}. Of all the outcomes, {1 - coverage.held:.1%} lie outside."
        + ("" if np.isfinite(ends).all() else " Intervals without an end are not drawn."),
        *_intervals(target, "mean", y, dist.mean, *ends),
    )
    spread = (np.arange(_SMALL_MULTIPLES) + 0.5) / _SMALL_MULTIPLES
    rows = pd.unique(np.argsort(dist.mean)[(spread * len(y)).astype(int)])
    few = dist[rows]
    low, high = few.quantile([0.003, 0.997]).T
    low, high = np.minimum(low, y[rows]), np.maximum(high, y[rows])
    margin = 0.05 * np.where(high > low, high - low, few.std) + (few.grid_step or 0) / 2
    values = np.linspace(low - margin, high + margin, 200)
    names = [f"{table.sheet.unit} {number}" for number in table.features.index[rows]]
    # A count has no density between whole numbers.
    points = values
    if step := few.grid_step:
        points = few.quantile(0.5) + step * np.round((values - few.quantile(0.5)) / step)
    density = np.exp(few.log_prob(points))
    caption = "Sample rows, from a low prediction to a high one. The black line is the outcome."
    yield Chart(
        "Predictive densities",
        caption,
        plots.densities(values, density, y[rows], names, target=target, n_columns=2),
        plots.densities(values, density, y[rows], names, target=target),
    )


def _classes(evaluation: Evaluation) -> Iterator[Chart]:
    dist, labels = evaluation.prediction, evaluation.outcomes
    label = dist.classes[evaluation.rare_class]
    if len(dist.classes) == 2:
        if "auc" in evaluation.scores:
            chances = dist.probabilities[:, evaluation.rare_class]
            false_share, true_share, _ = roc_curve(labels == label, chances)
            yield Chart(
                "ROC curve",
                f"Pick rows from the highest probability of {quoted(label)} down: the share of "
                "that class that is found, against the share of the other that is picked in error.",
                plots.roc(false_share, true_share, label=f"AUC {evaluation.scores['auc']:.3f}"),
            )
        return
    yield Chart(
        "Calibration",
        "How often the likeliest class is right, by its probability. Points under the diagonal "
        "are overconfident. Larger points hold more rows, and small ones stray by chance.",
        plots.reliability(*metrics.confidence_bins(dist.probabilities, labels, dist.classes)),
    )
    by_class = pd.Series(np.exp(evaluation.log_probs)).groupby(labels).mean()
    scope = f", for the {_MOST_BARS} hardest" if len(by_class) > _MOST_BARS else ""
    hardest = by_class.nsmallest(_MOST_BARS)
    yield Chart(
        "Classes",
        f"The mean probability that a class gets in its own rows{scope}. Higher is better.",
        plots.importance(list(hardest.index), hardest, measure="probability of the true class"),
    )


def _real_and_synthetic(evaluation: Evaluation, names: list[str]) -> Chart:
    table, real = evaluation.table, evaluation.table.features
    n_drawn = min(_SYNTHETIC_ROWS, _SYNTHETIC_CELLS // len(table.kinds))
    drawn = synthetic_rows(evaluation.estimator, n_drawn, 0)
    pairs = {name: (real[name].dropna(), drawn[name].dropna()) for name in names}
    for name, pair in pairs.items():
        if table.written_as(name) == "categorical":  # in one spelling, as one column
            levels = read_categories(pd.concat(map(as_text, pair), ignore_index=True))
            pairs[name] = levels[: len(pair[0])].dropna(), levels[len(pair[0]) :].dropna()
        elif table.written_as(name) == "date":
            pairs[name] = in_utc(pair[0]), in_utc(pair[1])
    return Chart(
        "Real and synthetic rows",
        "The most important columns, in this file and in rows that the model drew. The shapes "
        "should agree. Values far from all others are counted in the end bars.",
        plots.marginals(pairs, n_columns=1),
        plots.marginals(pairs),
    )


def _importance(evaluation: Evaluation, importances: Importances) -> Chart:
    rises, table = importances.rises, evaluation.table
    n_rows, n_columns = len(table.features), len(table.needed)
    caption = "How much worse the NLL gets when one column is shuffled"
    if importances.n_rows < n_rows:
        caption += f", on {importances.n_rows:,} of the rows"
    caption += ". Columns that carry the same information hide each other."
    if len(rises) < n_columns:
        caption += f" The {n_columns:,} columns were first narrowed down in groups."
    if len(rises) > _MOST_BARS:
        caption += f" These are the first {_MOST_BARS}."
    bars = plots.importance(list(rises.index), rises, measure="rise in NLL", max_bars=_MOST_BARS)
    return Chart("Feature importance", caption, bars)


def _image(figure: Figure, width: float) -> str:
    """An SVG address. The browser draws the text, so every script has its font."""
    svg = io.BytesIO()
    figure.set_figwidth(width)
    style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "priorflow"})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
