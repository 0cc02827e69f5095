"""From a panel's history to its forecast.

The steps: choose whether effects add or multiply; learn the known inputs' shared slopes, a common
path, and each series' own slopes; and filter what those leave.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from priorflow.panels.averaging import Bank
from priorflow.panels.calibration import error_mixture, fit_dynamics
from priorflow.panels.common import anchors, error_factors, find_common
from priorflow.panels.design import Design
from priorflow.panels.dynamics import Dynamics
from priorflow.panels.effects import Regression, Slopes, applied
from priorflow.panels.forecast import Effects, PanelForecast, Series
from priorflow.panels.history import LARGEST_EFFECT, History, Link
from priorflow.panels.new_series import with_new_series
from priorflow.panels.noise import noise_slopes
from priorflow.panels.outcomes import Kind, Shapes
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

_ROWS_FOR_A_SAMPLE = 20_000
_SMALLEST_SHARE = 0.02
_EVENTS_AGAINST_POISSON = 20
_GAIN_WORTH_ADDING = 0.01  # in nats a row


class Outcome(NamedTuple):
    """What is known of the target: its grid's `step`, its support, and if zero may be an atom."""

    step: float | None
    support: tuple[float, float]
    has_atoms: bool


@dataclass(frozen=True)
class Inputs:
    """The design's terms on the history's rows."""

    history: History
    design: Design

    def all(self, rows: Indices) -> Floats:
        return self.design.terms(self.history.inputs.take(rows), self.history.layout.steps[rows])

    def changing(self, rows: Indices) -> Floats:
        return self.all(rows)[:, self.changes]

    @cached_property
    def sample(self) -> Indices:
        return np.random.default_rng(0).permutation(len(self.history.y))[:_ROWS_FOR_A_SAMPLE]

    @cached_property
    def changes(self) -> Indices:
        """The terms that change within a series. The others are part of its level."""
        layout = self.history.layout
        firsts = layout.firsts[layout.series[self.sample]]
        return np.flatnonzero((self.all(self.sample) != self.all(firsts)).any(0))

    @cached_property
    def origins(self) -> Indices:
        """(2, P): each term's group, and the slot of its number or -1."""
        groups = self.design.groups(self.history.inputs.take([0]), np.zeros(1, np.intp))
        widths, slots = zip(*((terms.shape[1], slot) for terms, slot in groups), strict=True)
        return np.repeat([np.arange(len(groups)), slots], widths, 1)

    @cached_property
    def signs(self) -> Floats:
        return np.append(self.design.signs, 0)[self.origins[1]]

    def effects(self, slopes: Floats) -> Floats:
        """(N,), under the changing terms' `slopes`."""
        rows = np.arange(len(self.history.y))
        return (
            applied(self.changing, slopes[None], rows, 0 * rows)
            if len(slopes)
            else np.zeros(len(rows))
        )


class Trial(NamedTuple):
    """A first fit with effects that add, or that multiply."""

    likelihood: float
    is_additive: bool
    slopes: Floats
    bank: Bank


def fit_forecast(
    history: History, design: Design, outcome: Outcome, settings: Smoothing
) -> PanelForecast:
    layout, inputs = history.layout, Inputs(history, design)
    bank = Bank.of(settings, layout.period)
    ways = [False] if history.is_amount else [True]
    if history.is_amount and len(inputs.changes) and history.is_sparse.mean() < 0.5:
        ways.append(True)
    _, is_additive, slopes, bank = max(
        (_tried(inputs, way, bank) for way in ways), key=lambda trial: trial.likelihood
    )
    effects, freedom = inputs.effects(slopes), 0.0
    log_shares, regression = _surveyed(history, is_additive, effects, bank)
    if len(slopes):
        shared = _pooled(regression, inputs, slopes)
        slopes, freedom = shared.values[0], shared.freedom[0]
        effects = inputs.effects(slopes)

    path = np.zeros(len(effects))
    errors = regression.errors(history.tracks(regression.link, effects))
    free = inputs.changes[inputs.signs[inputs.changes] == 0]
    of_noise, noise_shift = _noise(inputs, free[: settings.own_terms], errors)
    if of_noise.any():
        rows = np.arange(len(effects))
        logs = applied(inputs.all, of_noise[None], rows, 0 * rows) + noise_shift
        factors = np.exp(logs.clip(-LARGEST_EFFECT, LARGEST_EFFECT))
        history = replace(history, weights=history.weights / factors)
        bank = _ranked(history, regression.link, effects, Bank.of(settings, layout.period))[0]
        log_shares, regression = _surveyed(history, is_additive, effects, bank)
        errors = regression.errors(history.tracks(regression.link, effects))
    if common := find_common(regression, effects, errors):
        path = common.at(layout.steps).mean
        effects = effects + path
        bank = _ranked(history, regression.link, effects, Bank.of(settings, layout.period))[0]
        log_shares, regression = _surveyed(history, is_additive, effects, bank)
    varying = free[: settings.own_terms * (len(layout.counts) > 1)]
    own = Slopes(np.zeros((len(layout.counts), len(varying) + 1)), np.zeros(len(layout.counts)))
    if common or len(varying):

        def terms(rows: Indices) -> Floats:
            return np.column_stack([path[rows], inputs.all(rows)[:, varying]])

        own = regression.own(terms, np.append(-1, inputs.origins[0, varying]), effects)
        effects = effects + applied(terms, own.values, np.arange(len(effects)), layout.series)
        errors = regression.errors(history.tracks(regression.link, effects))

    # Slopes fit their own rows too well, and are themselves uncertain.
    used = np.minimum(own.freedom / layout.counts + freedom / len(effects), 0.5)
    plain = Link(is_additive, np.zeros(len(used), bool))
    dynamics = [_dynamics(history, plain, effects, bank, (1 + used) / (1 - used)), None]
    if log_shares.any():
        link = Link(False, history.may_be_log)
        dynamics[1] = _dynamics(history, link, effects, bank, (1 + used) / (1 - used))
    leading = dynamics[1] if dynamics[1] and log_shares.mean() > 0.5 else dynamics[0]
    assert dynamics[0] is not None and leading is not None

    in_the_path = anchors(history, regression.link, effects) * (common is not None)
    factors = np.column_stack([in_the_path, error_factors(layout, errors, settings.caution)])
    series = _series(history, plain, effects, log_shares, factors, outcome)
    known = PanelForecast(
        series,
        replace(_effects(inputs, slopes, varying, own), of_noise=of_noise, noise_shift=noise_shift),
        _as_noisy_as_counts(history, series, dynamics[0]),
        dynamics[1],
        common,
        _shapes(history, outcome, leading, settings),
        is_additive,
        LARGEST_EFFECT,
    )
    statics = np.setdiff1d(np.flatnonzero(inputs.signs == 0), inputs.changes)
    return with_new_series(known, statics, inputs.all(layout.firsts)[:, statics])


def _tried(inputs: Inputs, is_additive: bool, bank: Bank) -> Trial:
    history, slopes = inputs.history, np.zeros(len(inputs.changes))
    link = Link(is_additive, history.may_be_log & (not is_additive))
    if len(slopes):
        scales = history.tracks(link, inputs.effects(slopes)).guesses
        models = bank.models.take(np.full(len(scales), bank.middling))
        regression = Regression(history, link, models, scales, bank.settings)
        slopes = _pooled(regression, inputs, slopes, bank.settings.rows_for_a_survey).values[0]
    ranked, likelihood = _ranked(history, link, inputs.effects(slopes), bank)
    return Trial(likelihood - _GAIN_WORTH_ADDING * is_additive, is_additive, slopes, ranked)


def _pooled(regression: Regression, inputs: Inputs, start: Floats, n_rows: int = 0) -> Slopes:
    some = inputs.history.layout.some(n_rows or regression.settings.rows_for_a_regression)
    groups, signs = inputs.origins[0, inputs.changes], inputs.signs[inputs.changes]
    return regression.pooled(inputs.changing, groups, signs, start, some)


def _noise(inputs: Inputs, used: Indices, errors: Floats) -> tuple[Floats, float]:
    """Slopes, (P,), and a shift for the logarithm of a factor on the noise's variance."""
    history, slopes = inputs.history, np.zeros(len(inputs.design.sds))
    # The noise of counts and lumps already follows their mean.
    has_events = history.is_count | history.has_zeros
    rows = inputs.sample[~has_events[history.layout.series[inputs.sample]]]
    if not len(used) or len(rows) < len(inputs.sample) / 2:
        return slopes, 0.0
    terms = inputs.all(rows)
    slopes[used] = noise_slopes(terms[:, used], errors[rows])
    return slopes, float(np.log(np.exp(-terms @ slopes).mean()))


def _ranked(history: History, link: Link, effects: Floats, bank: Bank) -> tuple[Bank, float]:
    """The bank with this panel's prior, and the log-likelihood of the series that set it."""
    tracks = history.tracks(link, effects)
    some = history.layout.some(bank.affordable(tracks, bank.settings.rows_for_a_survey))
    likelihoods = bank.survey(tracks, some).likelihoods[:, some]
    each = logsumexp(likelihoods, 0) + history.log_slopes(link, effects)[some]
    return bank.fitted(likelihoods), float(each.sum() / history.layout.counts[some].sum())


def _surveyed(
    history: History, is_additive: bool, effects: Floats, bank: Bank
) -> tuple[Floats, Regression]:
    """The weight of each series' logarithms, (S,), and a regression under its best model."""
    bank, may_be_log = (
        bank.first(bank.settings.few_candidates),
        history.may_be_log & (not is_additive),
    )
    links = [Link(is_additive, may_be_log & False)]
    if may_be_log.any():
        links.append(Link(False, may_be_log))
    surveys = [bank.survey(history.tracks(link, effects)) for link in links]
    scores = np.array(
        [survey.likelihoods + bank.prior_after(history.layout.counts) for survey in surveys]
    )
    evidence = logsumexp(scores, 1) + [history.log_slopes(link, effects) for link in links]
    lead = evidence[-1] - evidence[0]
    if may_be_log.any():  # short series follow the others
        lead += np.clip(lead[may_be_log].mean(), -1, 1) + 1e-3
    shares = expit(lead / bank.settings.link_temperature) * may_be_log
    shares[shares < _SMALLEST_SHARE] = 0
    is_log, series = shares > 0.5, np.arange(len(shares))
    best = scores[is_log * 1, :, series].argmax(1)
    scales = np.array([survey.scales for survey in surveys])[is_log * 1, best, series]
    link = Link(is_additive, is_log)
    return shares, Regression(history, link, bank.models.take(best), scales, bank.settings)


def _dynamics(
    history: History, link: Link, effects: Floats, bank: Bank, factors: Floats
) -> Dynamics:
    tracks, settings = history.tracks(link, effects), bank.settings
    share = bank.affordable(tracks, settings.rows_for_all_candidates) / len(effects)
    n_models = max(round(share * len(bank.weights)), 2 * settings.few_candidates)
    dynamics = fit_dynamics(bank.first(n_models), tracks)
    return replace(dynamics, states=dynamics.states.widened(factors))


def _series(
    history: History,
    link: Link,
    effects: Floats,
    log_shares: Floats,
    factors: Floats,
    outcome: Outcome,
) -> Series:
    layout, y = history.layout, history.y
    is_lumpy = history.has_zeros & outcome.has_atoms & history.is_amount
    kinds = np.select(
        [history.is_count, is_lumpy, log_shares > 0.5],
        [Kind.COUNT, Kind.LUMPY, Kind.LOG],
        Kind.PLAIN,
    )
    sizes, floors = layout.means(history.sizes(link, effects)), np.full(len(kinds), -np.inf)
    means = np.abs(layout.means(y)) + 1e-300
    if y.min() >= 0:  # a third of an event in all its rows, or less if its values show less
        events = layout.means(y, y > 0)
        events[events == 0] = np.median(events[events > 0]) if events.any() else 1.0
        least = np.minimum.reduceat(np.where(y > 0, y, np.inf), layout.firsts)
        floors = np.minimum(events, least) / layout.counts / 3 / sizes
        means = np.maximum(means, floors * sizes)
    return Series(
        history.codes,
        layout.ends,
        kinds,
        log_shares,
        means,
        layout.means(history.exposure),
        sizes,
        floors,
        history.zero_shares,
        _spreads(history, history.sizes(link, effects)),
        factors,
    )


def _spreads(history: History, sizes: Floats) -> Floats:
    """(S,): the variance of the logarithms of a series' positive values, from their changes."""
    rows = np.flatnonzero(history.y > 0)
    series, logs = history.layout.series[rows], np.log(history.y[rows] / sizes[rows])
    is_pair = np.diff(series) == 0
    halves, owners, n_series = (
        np.diff(logs)[is_pair] ** 2 / 2,
        series[1:][is_pair],
        len(history.codes),
    )
    usual = np.median(halves) if len(halves) else 1.0
    return (np.bincount(owners, halves, n_series) + usual) / (
        np.bincount(owners, None, n_series) + 1
    )


def _as_noisy_as_counts(history: History, series: Series, dynamics: Dynamics) -> Dynamics:
    """It takes many events to show that counts vary less than Poisson's."""
    layout, shocks = history.layout, dynamics.states.shocks.copy()
    n_events = layout.counts * np.minimum(series.means, 1)
    shortfall = (series.means / series.sizes**2 - shocks[:, 0]).clip(0) * history.is_count
    shocks[:, 0] += shortfall * _EVENTS_AGAINST_POISSON / (n_events + _EVENTS_AGAINST_POISSON)
    return replace(dynamics, states=replace(dynamics.states, shocks=shocks))


def _effects(inputs: Inputs, slopes: Floats, varying: Indices, own: Slopes) -> Effects:
    shared = np.zeros(len(inputs.design.sds))
    shared[inputs.changes] = slopes
    is_from = inputs.origins[1, :, None] == np.arange(len(inputs.design.fills))
    by_number = inputs.all(inputs.sample) @ (shared[:, None] * is_from)
    return Effects(
        inputs.design,
        shared,
        0 * shared,
        varying,
        own.values[:, 1:],
        1 + own.values[:, 0],
        by_number.var(0),
        0 * shared,
        0.0,
    )


def _shapes(history: History, outcome: Outcome, dynamics: Dynamics, settings: Smoothing) -> Shapes:
    errors = error_mixture(dynamics.adjusted.tail, settings.tail_share)
    shapes, exposure = (
        Shapes.fit(history.y, outcome.step, outcome.support, errors),
        history.exposure,
    )
    is_bounded = history.is_whole and (exposure % 1 == 0).all() and (history.y <= exposure).all()
    if (exposure == 1).all():
        return shapes
    has_trials = bool(is_bounded and history.y.sum() > 0.2 * exposure.sum())
    return replace(shapes, most=np.inf, has_trials=has_trials)
