"""Forecasting from past origins, to learn across the series what the filter gets wrong."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from priorflow.panels.averaging import Bank, Tracks
from priorflow.panels.dynamics import Adjustments, Dynamics, Outlook
from priorflow.panels.layout import Layout
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

_FEWEST_STEPS, _MOST_STEPS_TRIED = 4, 12
_LOWEST, _N_OF_THE_MEAN = Adjustments(-1, -1, -1, -1, 0, 0, -2, -2, 0), 6


def fit_dynamics(bank: Bank, tracks: Tracks) -> Dynamics:
    settings, layout = bank.settings, tracks.layout
    lengths = layout.ends - layout.steps[layout.firsts] + 1
    typical = int(np.median(lengths))
    horizon = max(2, min(max(2 * layout.period, 8, typical // 12), typical // 4))
    states, series, lags = bank.states(tracks, _origins(tracks, lengths, horizon, settings))
    last = np.flatnonzero(lags == 0)
    past = Dynamics(states, settings.decays, horizon, np.array(settings.adjustment_means))

    steps = np.unique(np.linspace(1, horizon, _MOST_STEPS_TRIED).round().astype(np.intp))
    tried, which = np.nonzero(steps <= lags[:, None])
    rows = _rows_at(layout, series[tried], layout.ends[series[tried]] - lags[tried] + steps[which])
    tried, ahead, rows = tried[rows >= 0], steps[which][rows >= 0], rows[rows >= 0]
    # The errors of one origin go together, and overlap with the next origin's.
    worth = settings.errors_an_origin / len(steps)
    adjustments = _most_probable(past.outlook(tried, ahead), tracks, rows, worth, settings)
    final = states.take(last[np.argsort(series[last])])
    return replace(past, states=final, adjustments=adjustments)


def error_mixture(tail: float, share: float) -> tuple[Floats, Floats]:
    """The weights and sds of two normals, the wider with that `share`, of variance one."""
    weights, sds = np.array([1 - share, share]), np.exp([0, abs(tail)])
    return weights, sds / np.sqrt(weights @ sds**2)


def _origins(tracks: Tracks, lengths: Indices, horizon: int, settings: Smoothing) -> Indices:
    """(S, K): steps before each series' end, or -1. The first is the end itself."""
    few, many = settings.origins
    n_origins = int(np.clip(settings.forecasts_tried // len(lengths), few, many))
    # Staggered, or one place in the season would stand for all.
    shifts = np.arange(len(lengths))[:, None] % max(horizon // 2, 1)
    lags = np.arange(1, n_origins + 1) * max(horizon // 2, 1) + shifts
    is_tried = lengths[:, None] - lags >= tracks.layout.period + _FEWEST_STEPS
    is_tried[tracks.is_sparse] = False
    is_tried[np.arange(len(lengths)) % (is_tried.sum() // settings.forecasts_tried + 1) > 0] = False
    return np.column_stack([np.zeros(len(lengths), np.intp), np.where(is_tried, lags, -1)])


def _rows_at(layout: Layout, series: Indices, steps: Indices) -> Indices:
    span = np.ptp(layout.steps) + 1
    cells, wanted = layout.series * span + layout.steps, series * span + steps
    found = np.searchsorted(cells, wanted)
    return np.where(cells[found] == wanted, found, -1)


def _most_probable(
    outlook: Outlook, tracks: Tracks, rows: Indices, worth: float, settings: Smoothing
) -> Floats:
    means, sds = np.array(settings.adjustment_means), np.array(settings.adjustment_sds)
    outcomes, is_log = tracks.values[rows], tracks.is_log[tracks.layout.series[rows]]
    spreads = np.sqrt(outlook.uncertainty + outlook.noise / tracks.precisions[rows])
    # In units of each series' own sd, the smoothest series would decide for all.
    sizes = tracks.layout.means(np.abs(tracks.values))[tracks.layout.series[rows]]
    units = np.maximum(np.where(is_log, 1.0, sizes), spreads)

    def errors(adjustments: Adjustments) -> Floats:
        return outcomes - outlook.mean(adjustments, is_log)

    def of_the_mean(adjustments: Adjustments) -> float:
        misses = np.minimum(np.abs(errors(adjustments)) / units, 3.0)
        return len(rows) * np.log(misses.sum() + 1e-300)

    def of_the_width(adjustments: Adjustments) -> float:
        widths = outlook.widths(adjustments)
        weights, scales = error_mixture(adjustments.tail, settings.tail_share)
        densities = (weights / scales) @ np.exp(-squares / (2 * (scales[:, None] * widths) ** 2))
        return -float(np.log(densities / widths + 1e-300).sum())

    def improved(loss: Callable[[Adjustments], float], part: slice, most_errors: float) -> None:
        weight = min(worth, most_errors / max(len(rows), 1))
        lowest = (np.array(_LOWEST) - means) / sds

        def penalised(scores: Floats) -> float:
            found[part] = means[part] + sds[part] * scores
            return float(scores @ scores / 2 + weight * loss(Adjustments(*found)))

        bounds = [(low, None) for low in lowest[part]]
        best = minimize(penalised, 0 * means[part], method="L-BFGS-B", bounds=bounds, tol=1e-6)
        penalised(best.x)

    found = means.copy()
    improved(of_the_mean, slice(_N_OF_THE_MEAN), settings.most_errors[0])
    # An error beyond all reason must not set the width of the others.
    squares = np.minimum((errors(Adjustments(*found)) / spreads) ** 2, settings.largest_error**2)
    improved(of_the_width, slice(_N_OF_THE_MEAN, None), settings.most_errors[1])
    return found
