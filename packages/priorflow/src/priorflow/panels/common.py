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
_ROUNDS, _LARGEST_ERROR, _SMALLEST_RATIO = 5, 4.0, 0.2
_STANDARD_ERRORS, _ROWS_AT_AN_END = 2.0, 3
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
        weights = _strengths(history, tracks, gains)[layout.series] * tracks.precisions
        means = np.bincount(steps, weights * departures) / (np.bincount(steps, weights) + 1e-300)
        change = means if link.is_linear else np.log(np.maximum(1 + means, _SMALLEST_RATIO))
        path = np.interp(np.arange(len(path)), full, (path + change - change[full].mean())[full])
    path -= _jumps(layout, departures - means[steps], weights)
    path = np.interp(np.arange(len(path)), full, path[full] - path[full].mean())

    precisions = 2 ** np.log2(counts[full] / counts[full[-1]]).round()
    alone = Layout(0 * full, full + first, layout.period)
    is_log = not link.is_additive
    track = Tracks(alone, path[full], precisions, np.array([False]), np.array([is_log]))
    dynamics = fit_dynamics(Bank.of(settings, layout.period), track)
    # One path's variances are rough, and a total has no other series to average that out.
    states = dynamics.states.widened(np.array([settings.caution]))
    states.shocks[:, 0] /= settings.caution  # but every step shows the noise
    dynamics = replace(dynamics, states=states)
    return Common(path[: full[-1] + 1], int(full[-1] + first), dynamics, is_log)


def anchors(history: History, link: Link, effects: Floats) -> Floats:
    """(S,), of norm one: each running series' part in the noise of the common path."""
    tracks, layout = history.tracks(link, effects), history.layout
    gains = np.maximum(history.gains(link, tracks), 1e-100)
    parts = _strengths(history, tracks, gains) * np.sqrt(tracks.guesses) / gains
    parts *= layout.ends >= layout.ends.max() - 2
    # A series that makes up most of the path cannot be told from it.
    return (parts / (np.linalg.norm(parts) or 1.0)).clip(max=0.5)


def _strengths(history: History, tracks: Tracks, gains: Floats) -> Floats:
    """(S,): weights in the path. A series that hardly moves must not outvote the others."""
    firsts = tracks.values[tracks.layout.firsts][tracks.layout.series]
    moves = tracks.layout.means(~np.isclose(tracks.values, firsts, 1e-9, 0)) > 0
    variances, strengths = tracks.guesses[moves] / gains[moves] ** 2, np.zeros(len(moves))
    if moves.any():
        # One that varies as much as Poisson's counts would is no such series.
        of_counts = variances * history.layout.means(history.y)[moves] > 0.5
        floors = np.median(variances) * ~(of_counts & (history.is_whole & history.is_amount))
        strengths[moves] = 1 / np.maximum(variances, floors)
    return strengths


def _jumps(layout: Layout, departures: Floats, weights: Floats) -> Floats:
    """For each step, how far the path has moved only because series came or went.

    A series with a trend starts and ends far from its own mean. `departures`, (N,), are from it.
    """
    steps, places = layout.steps - layout.steps.min(), np.arange(len(weights))
    firsts, lasts = layout.firsts, layout.firsts + layout.counts - 1
    own = layout.means(weights)
    changes = np.zeros((2, steps.max() + 2))
    for ends, sign, delay in ((firsts, 1, 0), (lasts, -1, 1)):
        is_near = np.abs(places - ends[layout.series]) < max(layout.period, _ROWS_AT_AN_END)
        offsets = layout.means(departures, weights * is_near)
        np.add.at(changes.T, steps[ends] + delay, sign * np.column_stack([own, own * offsets]))
    running = np.maximum(changes[0].cumsum(), own.max() + 1e-300)
    return (changes[1] / running).cumsum()[:-1]


def error_factors(layout: Layout, errors: Floats, caution: float) -> Floats:
    """(S, K): each series' correlation with factors that stand out from chance in recent `errors`.

    Chance reaches the edge of Marchenko and Pastur's law. The factors' variances are
    multiplied by the `caution`.
    """
    is_recent = layout.steps > layout.steps.max() - _RECENT_STEPS
    columns = np.unique(layout.steps[is_recent], return_inverse=True)[1]
    table = np.zeros((len(layout.counts), columns.max() + 1))
    table[layout.series[is_recent], columns] = errors[is_recent]
    table = table.clip(-_LARGEST_ERROR, _LARGEST_ERROR)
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
