"""Forecasting from past origins, to learn across the series what the filter gets wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from priorflow.panels.averaging import Bank, Tracks
from priorflow.panels.dynamics import Adjustments, Dynamics, Outlook, States
from priorflow.panels.filters import DRIFT, LEVEL
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

_FEWEST_STEPS, _MOST_STEPS_TRIED, _FEWEST_POOLED = 4, 12, 8
_LARGEST_MISS, _LARGEST_RATIO = 3.0, 100.0
# Which adjustments move the mean, and which the width; and the least that each can be.
_OF_THE_MEAN, _OF_THE_WIDTH = slice(7), slice(7, None)
_LOWEST = Adjustments(-1, -1, -1, -1, 0, 0, 0, -2, -2, 0, 0)


class Gaps(NamedTuple):
    """From each state to the panel's usual one: in its drift, and in the logarithm of its sd."""

    drifts: Floats
    log_sds: Floats


def fit_dynamics(bank: Bank, tracks: Tracks) -> Dynamics:
    settings, layout = bank.settings, tracks.layout
    typical = int(np.median(layout.lengths))
    horizon = max(2, min(max(2 * layout.period, 8, typical // 12), typical // 4))
    spacing = max(horizon // 2, 1)
    states, series, lags = bank.states(tracks, _origins(tracks, spacing, settings))
    past = Dynamics(states, settings.decays, horizon, np.array(settings.adjustment_means))
    gaps = _gaps(states, tracks, series, lags // spacing)

    steps = np.unique(np.linspace(1, horizon, _MOST_STEPS_TRIED).round().astype(np.intp))
    tried, which = np.nonzero(steps <= lags[:, None])
    ahead = steps[which]
    rows = layout.rows_at(series[tried], layout.ends[series[tried]] - lags[tried] + ahead)
    tried, ahead, rows = (each[rows >= 0] for each in (tried, ahead, rows))
    own = Gaps(gaps.drifts[tried] * ahead, gaps.log_sds[tried])
    trials = Trials(past.outlook(tried, ahead), own, tracks, rows, settings)
    # The errors of one origin go together, and overlap with the next origin's.
    found = trials.most_probable(settings.errors_an_origin / len(steps))

    states.parts[:, DRIFT] += found.pooling * gaps.drifts
    states = states.widened(np.exp(2 * found.evening * gaps.log_sds))
    last = np.flatnonzero(lags == 0)
    final = states.take(last[np.argsort(series[last])])
    return replace(past, states=final, adjustments=np.array(found))


def error_mixture(tail: float, share: float) -> tuple[Floats, Floats]:
    """The weights and sds of two normals, the wider with that `share`, of variance one."""
    weights, sds = np.array([1 - share, share]), np.exp([0, tail])
    return weights, sds / np.sqrt(weights @ sds**2)


@dataclass(frozen=True)
class Trials:
    """Past forecasts of the tracks' `rows`."""

    outlook: Outlook
    gaps: Gaps
    tracks: Tracks
    rows: Indices
    settings: Smoothing

    def most_probable(self, worth: float) -> Adjustments:
        """First those of the mean, then those of the width. Each error counts for its `worth`."""
        settings, layout = self.settings, self.tracks.layout
        weights = np.minimum(worth, np.array(settings.most_errors) / max(len(self.rows), 1))
        # In units of each series' own sd, the smoothest series would decide for all.
        sizes = np.where(self.tracks.is_log, 1.0, layout.means(np.abs(self.tracks.values)))
        units = np.maximum(sizes[layout.series[self.rows]], self.sds)

        def of_the_mean(by: Adjustments) -> float:
            misses = np.minimum(np.abs(self.errors(by)) / units, _LARGEST_MISS)
            return weights[0] * len(misses) * np.log(misses.sum() + 1e-300)

        found = self._improved(Adjustments(*settings.adjustment_means), of_the_mean, _OF_THE_MEAN)
        # An error beyond all reason must not set the width of the others.
        squares = np.minimum((self.errors(found) / self.sds) ** 2, settings.largest_error**2)

        def of_the_width(by: Adjustments) -> float:
            shares, scales = error_mixture(by.tail, settings.tail_share)
            sds = scales[:, None] * self.outlook.widths(by) * np.exp(by.evening * self.gaps.log_sds)
            densities = shares @ (np.exp(-squares / (2 * sds**2)) / sds)
            return -weights[1] * np.log(densities + 1e-300).sum()

        return self._improved(found, of_the_width, _OF_THE_WIDTH)

    @cached_property
    def sds(self) -> Floats:
        noise = self.outlook.noise / self.tracks.precisions[self.rows]
        return np.sqrt(self.outlook.uncertainty + noise)

    def errors(self, by: Adjustments) -> Floats:
        outlook = self.outlook._replace(drift=self.outlook.drift + by.pooling * self.gaps.drifts)
        is_log = self.tracks.is_log[self.tracks.layout.series[self.rows]]
        return self.tracks.values[self.rows] - outlook.mean(by, is_log)

    def _improved(
        self, start: Adjustments, loss: Callable[[Adjustments], float], part: slice
    ) -> Adjustments:
        means, sds = np.array(start[part]), np.array(self.settings.adjustment_sds[part])

        def at(scores: Floats) -> Adjustments:
            values = np.array(start)
            values[part] = means + sds * scores
            return Adjustments(*values)

        def penalised(scores: Floats) -> float:
            return float(scores @ scores / 2 + loss(at(scores)) - first)

        first, bounds = loss(start), [(low, None) for low in (_LOWEST[part] - means) / sds]
        return at(minimize(penalised, 0 * means, method="L-BFGS-B", bounds=bounds, tol=1e-4).x)


def _origins(tracks: Tracks, spacing: int, settings: Smoothing) -> Indices:
    """(S, K): steps before each series' end, or -1. The first is the end itself."""
    lengths = tracks.layout.lengths
    n_origins = int(np.clip(settings.forecasts_tried // len(lengths), *settings.origins))
    # Staggered, or one place in the season would stand for all.
    lags = np.arange(1, n_origins + 1) * spacing + np.arange(len(lengths))[:, None] % spacing
    is_tried = lengths[:, None] - lags >= tracks.layout.period + _FEWEST_STEPS
    is_tried[tracks.is_sparse] = False
    is_tried[np.arange(len(lengths)) % (is_tried.sum() // settings.forecasts_tried + 1) > 0] = False
    return np.column_stack([np.zeros(len(lengths), np.intp), np.where(is_tried, lags, -1)])


def _gaps(states: States, tracks: Tracks, series: Indices, turns: Indices) -> Gaps:
    """Among the states of one of the `turns`, relative to their levels. Only amounts compare."""
    is_log = tracks.is_log[series]
    is_positive = (tracks.layout.means(tracks.values <= 0) == 0)[series]
    units = np.where(is_log, 1.0, states.parts[:, LEVEL])
    is_pooled = (is_log | is_positive) & (units > 0) & ~tracks.is_sparse[series]
    gaps = Gaps(*np.zeros((2, len(series))))
    for turn in np.unique(turns):
        own = np.flatnonzero(is_pooled & (turns == turn))
        if len(own) < _FEWEST_POOLED:
            continue
        rates = states.parts[own, DRIFT] / units[own]
        usual = rates.clip(*np.quantile(rates, [0.05, 0.95])).mean()
        gaps.drifts[own] = (usual - rates) * units[own]
        variances = states.shocks[own].sum(1) / units[own] ** 2
        ratios = np.median(variances) / variances
        gaps.log_sds[own] = np.log(ratios.clip(1 / _LARGEST_RATIO, _LARGEST_RATIO)) / 2
    return gaps
