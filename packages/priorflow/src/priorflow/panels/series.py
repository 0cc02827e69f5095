"""What a model keeps of each series beside its state, and its stand-in for a new series."""

from dataclasses import replace
from typing import Any

import numpy as np

from priorflow.panels.dynamics import Dynamics, States
from priorflow.panels.filters import LEVEL
from priorflow.panels.forecast import PanelForecast, Series
from priorflow.panels.history import History
from priorflow.panels.outcomes import Kind
from priorflow.plain import Floats, Indices

_EVENTS_AGAINST_POISSON = 20
_PENALTIES = np.geomspace(0.01, 1e6, 17)
_FEWEST_SERIES, _WIDEST_LOG = 8, 3.0


def summarise(
    history: History, sizes: Floats, log_shares: Floats, factors: Floats, has_atoms: bool
) -> Series:
    """`sizes`, (N,), are what each outcome was divided by."""
    layout, y = history.layout, history.y
    is_lumpy = history.has_zeros & has_atoms & history.is_amount
    kinds = np.select(
        [history.is_count, is_lumpy, log_shares > 0.5],
        [Kind.COUNT, Kind.LUMPY, Kind.LOG],
        Kind.PLAIN,
    )
    usual_sizes, floors = layout.means(sizes), np.full(len(kinds), -np.inf)
    means = np.abs(layout.means(y)) + 1e-300
    if y.min() >= 0:  # a third of an event in all its rows, or less if its values show less
        events = layout.means(y, y > 0)
        events[events == 0] = np.median(events[events > 0]) if events.any() else 1.0
        least = np.minimum.reduceat(np.where(y > 0, y, np.inf), layout.firsts)
        floors = np.minimum(events, least) / layout.counts / 3 / usual_sizes
        means = np.maximum(means, floors * usual_sizes)
    return Series(
        codes=history.codes,
        ends=layout.ends,
        kinds=kinds,
        log_shares=log_shares,
        means=means,
        exposures=layout.means(history.exposure),
        sizes=usual_sizes,
        floors=floors,
        zero_shares=history.zero_shares,
        spreads=_spreads(history, sizes),
        factors=factors,
    )


def _spreads(history: History, sizes: Floats) -> Floats:
    """(S,): the variance of the logarithms of a series' positive values, from their changes."""
    rows, n_series = np.flatnonzero(history.y > 0), len(history.codes)
    series, logs = history.layout.series[rows], np.log(history.y[rows] / sizes[rows])
    is_pair = np.diff(series) == 0
    halves, owners = np.diff(logs)[is_pair] ** 2 / 2, series[1:][is_pair]
    usual = np.median(halves) if len(halves) else 1.0
    sums, counts = np.bincount(owners, halves, n_series), np.bincount(owners, None, n_series)
    return (sums + usual) / (counts + 1)


def as_noisy_as_counts(history: History, series: Series, dynamics: Dynamics) -> Dynamics:
    """It takes many events to show that counts vary less than Poisson's."""
    layout, shocks = history.layout, dynamics.states.shocks.copy()
    n_events = layout.counts * np.minimum(series.means, 1)
    shortfall = (series.means / series.sizes**2 - shocks[:, 0]).clip(0) * history.is_count
    shocks[:, 0] += shortfall * _EVENTS_AGAINST_POISSON / (n_events + _EVENTS_AGAINST_POISSON)
    return replace(dynamics, states=replace(dynamics.states, shocks=shocks))


def with_new_series(known: PanelForecast, statics: Indices, terms: Floats) -> PanelForecast:
    """`known`, with one more series: like the others, as far as its fixed inputs suggest.

    `terms`, (S, K), are the design's `statics`, (K,).
    """
    series, states, effects = known.series, known.plain.states, known.effects
    levels = np.maximum(states.parts[:, LEVEL], series.floors)
    if not known.is_additive:
        levels = np.log(np.maximum(levels, series.means / series.sizes / 10))
    level, slopes, variance = _ridge(terms, levels)
    kind = Kind(int(np.bincount(series.kinds).argmax()))
    size, share, logs = float(np.median(series.sizes)), 0.0, known.logs
    if known.is_additive:
        plain, mean = _typical(states, np.ones(len(levels)), level, variance), np.mean(series.means)
    else:
        variance = min(variance, _WIDEST_LOG)
        rate = np.exp(level + variance / 2)
        plain = _typical(states, rate / np.exp(levels), rate, rate**2 * np.expm1(variance))
        mean = rate * size
        if kind >= Kind.LUMPY:
            noise = np.median(states.shocks[:, 0] * series.sizes**2 / series.means)
            plain.shocks[0, 0] = noise * mean / size**2
        else:  # levels that differ by factors call for logarithms
            kind, share = Kind.LOG, 1.0
            logs = logs or known.plain
        if logs is not None:
            logs = _with(logs, _typical(states, np.exp(-levels), level, variance))

    def plus(values: Any, new: Any) -> Any:
        return np.concatenate([values, np.broadcast_to(new, (1, *values.shape[1:]))])

    more = Series(
        series.codes,
        plus(series.ends, series.ends.max()),
        plus(series.kinds, kind),
        plus(series.log_shares, share),
        plus(series.means, mean),
        plus(series.exposures, np.median(series.exposures)),
        plus(series.sizes, size),
        plus(series.floors, series.floors.min()),
        plus(series.zero_shares, series.zero_shares.mean()),
        plus(series.spreads, np.median(series.spreads) + variance * (not known.is_additive)),
        plus(series.factors, 0.0),
    )
    of_new_series = effects.of_new_series.copy()
    of_new_series[statics] = slopes
    effects = replace(
        effects,
        of_new_series=of_new_series,
        own=plus(effects.own, effects.own.mean(0)),
        loadings=plus(effects.loadings, effects.loadings.mean()),
    )
    return replace(known, series=more, effects=effects, plain=_with(known.plain, plain), logs=logs)


def _with(dynamics: Dynamics, new: States) -> Dynamics:
    return replace(dynamics, states=States.joined([dynamics.states, new]))


def _typical(states: States, factors: Floats, level: float, variance: float) -> States:
    """One state that covers the `states`, each times its one of the `factors`, (S,)."""
    parts, squares = states.parts * factors[:, None], factors**2

    def usual(variances: Floats) -> Floats:
        return np.minimum(variances, np.quantile(variances, 0.9, 0)).mean(0)

    centre = np.median(parts, 0)
    spreads = usual(
        (parts - centre) ** 2 + np.einsum("sii->si", states.covariances) * squares[:, None]
    )
    centre[LEVEL], spreads[LEVEL] = level, variance
    of_seasons = usual((states.seasons**2 + states.season_variances).mean(1) * squares)
    shocks = usual(states.shocks * squares[:, None])
    return States(
        centre[None],
        np.diag(spreads)[None],
        0 * states.seasons[:1],
        of_seasons + 0 * states.seasons[:1],
        shocks[None],
    )


def _ridge(terms: Floats, levels: Floats) -> tuple[float, Floats, float]:
    """The intercept, the slopes, and the variance of a new level, by leaving one series out."""
    n_series, centred = len(levels), levels - levels.mean()
    # As a Student's t has it, for so few series.
    caution = (n_series + 1) / max(n_series - 3, 1)
    if n_series < _FEWEST_SERIES or not terms.size:
        return float(levels.mean()), np.zeros(terms.shape[1]), float(centred.var() * caution)
    left, sizes, right = np.linalg.svd(terms - terms.mean(0), full_matrices=False)
    kept, along = sizes**2 / (sizes**2 + _PENALTIES[:, None]), left.T @ centred
    errors = (centred - (kept * along) @ left.T) / (1 - 1 / n_series - kept @ (left**2).T)
    best = (errors**2).mean(1).argmin()
    slopes = right.T @ (sizes / (sizes**2 + _PENALTIES[best]) * along)
    variance = (errors[best] ** 2).mean() * caution
    return float(levels.mean() - terms.mean(0) @ slopes), slopes, float(variance)
