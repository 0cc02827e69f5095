"""What moves many series at once: a common path, and factors in the errors that it leaves."""

from dataclasses import replace

import numpy as np

from priorflow.panels.averaging import Bank, Tracks
from priorflow.panels.calibration import fit_dynamics
from priorflow.panels.dynamics import Common
from priorflow.panels.effects import LASTING_STEPS, Regression, lasting_variance
from priorflow.panels.history import History, Link
from priorflow.panels.layout import Layout
from priorflow.plain import Floats
from priorflow.smoothing import Smoothing

_FEWEST_SERIES, _FEWEST_AT_A_STEP, _FEWEST_STEPS = 6, 4, 4
_ROUNDS, _LARGEST_ERROR, _SMALLEST_RATIO = 6, 4.0, 0.2
_STANDARD_ERRORS, _SMALL_CHANGE, _PACE = 2.0, 0.02, 0.5
_RECENT_STEPS, _MOST_FACTORS, _ABOVE_CHANCE = 200, 8, 1.1


def find_common(regression: Regression, effects: Floats, errors: Floats) -> Common | None:
    """A common path, if the series' standardised `errors`, (N,), call for one and it would serve.

    It does not where series follow it loosely, each in its own way, and are long and full enough
    to show their own trend and season. Nor does it where many have ended: it goes on without them.
    """
    history, settings = regression.history, regression.settings
    layout = history.layout
    correlation = _correlation(layout, errors)
    has_ended = layout.ends < layout.ends.max() - max(layout.period // 2, 2)
    if not correlation or has_ended.mean() > settings.most_ended:
        return None
    common = _fit_common(history, regression.link, effects, settings)
    is_faint = np.median(layout.counts) < 2.5 * layout.period or history.is_sparse.mean() > 0.3
    if correlation > settings.close_correlation or is_faint:
        return common
    path = common.at(layout.steps).mean
    loadings = regression.own(lambda rows: path[rows, None], np.zeros(1, np.intp), effects + path)
    return common if loadings.values.std() < settings.loose_loadings else None


def _correlation(layout: Layout, errors: Floats) -> float:
    """Between two series' errors at one step, or zero if chance explains it."""
    steps = layout.steps - layout.steps.min()
    counts = np.bincount(steps)
    is_full = counts >= _FEWEST_AT_A_STEP
    if len(layout.counts) < _FEWEST_SERIES or is_full.sum() < _FEWEST_STEPS or not errors.any():
        return 0.0
    counts, sizes = counts[is_full], (errors**2).mean()
    sums = np.bincount(steps, errors)[is_full] / np.sqrt(counts * sizes)
    kurtosis = max((errors**4).mean() / sizes**2 - 3, 0)
    chance = _STANDARD_ERRORS * np.sqrt((2 + kurtosis / counts).mean() / len(counts))
    # A slow shared movement is too weak for any series' own filter, and shows in moving sums.
    excess, lasting = (sums**2).mean() - 1, lasting_variance(sums) - 1
    if excess < chance and lasting < chance * np.sqrt(2 * LASTING_STEPS / 3):
        return 0.0
    return float(max(excess, chance) / (counts.mean() - 1))


def _fit_common(history: History, link: Link, effects: Floats, settings: Smoothing) -> Common:
    """The effect of each step, beside one for each series, and then that path's own dynamics."""
    layout, first = history.layout, history.layout.steps.min()
    steps, counts = layout.steps - first, np.bincount(layout.steps - first)
    full = np.flatnonzero(counts >= _FEWEST_AT_A_STEP)
    path = np.zeros(len(counts))
    for _ in range(_ROUNDS):
        tracks = history.tracks(link, effects + path[steps])
        gains = np.maximum(history.gains(link, tracks), 1e-100)
        levels = layout.means(tracks.values, tracks.precisions)
        departures = (tracks.values - levels[layout.series]) / gains[layout.series]
        variances = tracks.guesses / gains**2
        # A series that never moves, or hardly does, must not outvote the others.
        moves = layout.means(departures**2) > 1e-18 * (levels / gains) ** 2
        strengths = np.zeros(len(moves))
        if moves.any():
            strengths[moves] = 1 / np.maximum(variances[moves], np.median(variances[moves]))
        change = _chained(layout, departures, strengths[layout.series] * tracks.precisions)
        is_linear = link.is_additive or link.is_log.all()
        change = change if is_linear else np.log(np.maximum(1 + change, _SMALLEST_RATIO))
        path = np.interp(np.arange(len(path)), full, (path + change)[full])
        path -= path[full].mean()
        if is_linear or np.ptp(change[full]) < _SMALL_CHANGE:
            break

    precisions = 2 ** np.log2(counts[full] / counts[full[-1]]).round()
    alone = Layout(0 * full, full + first, layout.period)
    track = Tracks(
        alone, path[full], precisions, np.zeros(1, bool), np.array([not link.is_additive])
    )
    dynamics = fit_dynamics(Bank.of(settings, layout.period), track)
    # One path's variances are rough, and a total has no other series to average that out.
    states = dynamics.states.widened(np.array([settings.caution]))
    dynamics = replace(dynamics, states=states)
    return Common(path[: full[-1] + 1], int(full[-1] + first), dynamics, not link.is_additive)


def _chained(layout: Layout, values: Floats, weights: Floats) -> Floats:
    """For each step, the mean of how far the series lie from their own recent `values`, (N,).

    Against their overall means, the path would jump whenever a series with a trend came or went.
    """
    steps = layout.steps - layout.steps.min()
    by_step = np.split(np.argsort(steps, kind="stable"), np.bincount(steps).cumsum()[:-1])
    path, (levels, n_seen) = np.zeros(len(by_step)), np.zeros((2, len(layout.counts)))
    for step, rows in enumerate(by_step):
        series = layout.series[rows]
        gaps, own = values[rows] - levels[series], weights[rows] * np.minimum(n_seen[series], 1)
        path[step] = own @ gaps / own.sum() if own.any() else path[step - 1]
        n_seen[series] += 1
        levels[series] += (gaps - path[step]) * np.maximum(1 / n_seen[series], _PACE)
    return path - np.average(path[steps], weights=weights + 1e-300)


def error_factors(layout: Layout, errors: Floats, caution: float) -> Floats:
    """(S, K): each series' correlation with factors that stand out from chance in recent `errors`.

    Chance reaches the edge of Marchenko and Pastur's law. The factors' variances are
    multiplied by the `caution`.
    """
    is_recent = layout.steps > layout.steps.max() - _RECENT_STEPS
    columns = np.unique(layout.steps[is_recent], return_inverse=True)[1]
    table = np.zeros((len(layout.counts), columns.max() + 1))
    table[layout.series[is_recent], columns] = errors[is_recent].clip(
        -_LARGEST_ERROR, _LARGEST_ERROR
    )
    norms = np.linalg.norm(table, axis=1)
    table /= np.maximum(norms, 1e-300)[:, None]
    n_series, squares = np.count_nonzero(norms), table**2
    n_steps = squares.sum() ** 2 / ((squares.sum(0) ** 2).sum() + 1e-300)
    if n_series < 2 or n_steps < 2 * _FEWEST_STEPS:
        return np.zeros((len(table), 0))
    values, axes = (each[..., ::-1] for each in np.linalg.eigh(table.T @ table))
    ratio = n_series / n_steps
    n_factors = np.count_nonzero(values > _ABOVE_CHANCE * (1 + ratio**0.5) ** 2)
    values = values[: min(n_factors, _MOST_FACTORS)]
    rest = (n_series - values.sum()) / (n_series - len(values))
    loadings = table @ axes[:, : len(values)] * np.sqrt(caution * (1 - rest / values))
    return loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1)
