"""From a panel's history to its forecast. `fit_forecast` lists the steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from priorflow.panels.averaging import Bank
from priorflow.panels.calibration import error_mixture, fit_dynamics
from priorflow.panels.common import anchors, error_factors, find_common
from priorflow.panels.design import Design
from priorflow.panels.dynamics import Common, Dynamics
from priorflow.panels.effects import Regression, Slopes, applied, noise_slopes
from priorflow.panels.forecast import Effects, PanelForecast
from priorflow.panels.history import LARGEST_EFFECT, History, Link, as_factors
from priorflow.panels.outcomes import Shapes
from priorflow.panels.series import as_noisy_as_counts, summarise, with_new_series
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

_ROWS_FOR_A_SAMPLE = 20_000
_SMALLEST_SHARE = 0.02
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
        return applied(self.changing, slopes, rows) if len(slopes) else np.zeros(len(rows))

    def shared_slopes(self, regression: Regression, start: Floats, n_rows: int) -> Slopes:
        """Of the changing terms, from series with about so many rows."""
        groups, signs = self.origins[0, self.changes], self.signs[self.changes]
        series = self.history.layout.some(n_rows)
        return regression.pooled(self.changing, groups, signs, start, series)


def fit_forecast(
    history: History, design: Design, outcome: Outcome, settings: Smoothing
) -> PanelForecast:
    inputs, layout = Inputs(history, design), history.layout
    free = inputs.changes[inputs.signs[inputs.changes] == 0][: settings.own_terms]
    varying = free if len(layout.counts) > 1 else free[:0]

    fit = _Fit(inputs, settings)
    shared, shared_freedom = fit.learn_shared_slopes()
    of_noise, noise_shift = fit.learn_noise(free)
    common = fit.learn_common_path()
    own = fit.learn_own_slopes(varying, common)

    # Slopes fit their own rows too well, and are themselves uncertain.
    used = np.minimum(own.freedom / layout.counts + shared_freedom / len(history.y), 0.5)
    inflation, link = (1 + used) / (1 - used), history.plain_link(fit.is_additive)
    plain = fit.dynamics(link, inflation)
    logs = fit.dynamics(history.log_link, inflation) if fit.log_shares.any() else None
    leading = logs if logs and fit.log_shares.mean() > 0.5 else plain

    in_the_path = anchors(fit.history, fit.regression.link, fit.effects) * (common is not None)
    factors = np.column_stack([in_the_path, error_factors(layout, fit.errors, settings.caution)])
    sizes = history.sizes(link, fit.effects)
    series = summarise(history, sizes, fit.log_shares, factors, outcome.has_atoms)
    is_from = inputs.origins[1, :, None] == np.arange(len(design.fills))
    by_number = inputs.all(inputs.sample) @ (shared[:, None] * is_from)
    effects = Effects(
        design=design,
        shared=shared,
        of_new_series=np.zeros(len(shared)),
        varying=varying,
        own=own.values[:, 1:],
        loadings=1 + own.values[:, 0],
        gap_variances=by_number.var(0),
        of_noise=of_noise,
        noise_shift=noise_shift,
    )
    errors = error_mixture(leading.adjusted.tail, settings.tail_share)
    shapes = Shapes.fit(history, outcome.step, outcome.support, errors)
    plain = as_noisy_as_counts(history, series, plain)
    known = PanelForecast(
        series, effects, plain, logs, common, shapes, fit.is_additive, LARGEST_EFFECT
    )
    statics = np.setdiff1d(np.flatnonzero(inputs.signs == 0), inputs.changes)
    return with_new_series(known, statics, inputs.all(layout.firsts)[:, statics])


class _Fit:
    """What has been learned so far. It starts by choosing whether effects add or multiply.

    Each later step adds to the `effects`, (N,), or changes the `history`'s weights, and finds the
    `errors`, (N,), that are then left. `log_shares`, (S,), weigh each series' logarithms, and the
    `regression` is under each one's best model.
    """

    def __init__(self, inputs: Inputs, settings: Smoothing) -> None:
        history = inputs.history
        self.inputs, self.history, self.settings = inputs, history, settings
        self.candidates = Bank.of(settings, history.layout.period)
        ways = [not history.is_amount]
        if history.is_amount and len(inputs.changes) and history.is_sparse.mean() < 0.5:
            ways.append(True)
        trials = map(self._trial, ways)
        _, self.is_additive, self.slopes, self.bank = max(trials, key=lambda trial: trial[0])
        self.effects = inputs.effects(self.slopes)
        self._choose_models()

    def learn_shared_slopes(self) -> tuple[Floats, float]:
        """(P,), and the degrees of freedom that they use up."""
        inputs, slopes, freedom = self.inputs, np.zeros(len(self.inputs.signs)), 0.0
        if len(inputs.changes):
            n_rows = self.settings.rows_for_a_regression
            [self.slopes], [freedom] = inputs.shared_slopes(self.regression, self.slopes, n_rows)
            slopes[inputs.changes], self.effects = self.slopes, inputs.effects(self.slopes)
        self.errors = self.regression.errors(self.effects)
        return slopes, freedom

    def learn_noise(self, used: Indices) -> tuple[Floats, float]:
        """Slopes, (P,), and a shift for the logarithm of a factor on the noise's variance."""
        inputs, history, slopes = self.inputs, self.history, np.zeros(len(self.inputs.signs))
        # The noise of counts and lumps already follows their mean.
        has_events = history.is_count | history.has_zeros
        rows = inputs.sample[~has_events[history.layout.series[inputs.sample]]]
        if not len(used) or len(rows) < len(inputs.sample) / 2:
            return slopes, 0.0
        terms = inputs.all(rows)
        slopes[used] = noise_slopes(terms[:, used], self.errors[rows])
        shift = float(np.log(np.exp(-terms @ slopes).mean()))
        if slopes.any():
            logs = applied(inputs.all, slopes, np.arange(len(history.y))) + shift
            self.history = replace(history, weights=history.weights / as_factors(logs))
            self._refit_models()
            self.errors = self.regression.errors(self.effects)
        return slopes, shift

    def learn_common_path(self) -> Common | None:
        if common := find_common(self.regression, self.effects, self.errors):
            self.effects = self.effects + common.at(self.history.layout.steps).mean
            self._refit_models()
        return common

    def learn_own_slopes(self, varying: Indices, common: Common | None) -> Slopes:
        """(S, 1 + K): each series' departures, for the common path and the `varying` terms."""
        inputs, layout = self.inputs, self.history.layout
        if not common and not len(varying):
            return Slopes(np.zeros((len(layout.counts), 1)), np.zeros(len(layout.counts)))
        path = common.at(layout.steps).mean if common else np.zeros(len(self.effects))

        def terms(rows: Indices) -> Floats:
            return np.column_stack([path[rows], inputs.all(rows)[:, varying]])

        own = self.regression.own(terms, np.append(-1, inputs.origins[0, varying]), self.effects)
        departures = applied(terms, own.values, np.arange(len(path)), layout.series)
        self.effects = self.effects + departures
        self.errors = self.regression.errors(self.effects)
        return own

    def dynamics(self, link: Link, inflation: Floats) -> Dynamics:
        """Of what the effects leave, with each series' variances times its `inflation`, (S,)."""
        bank, settings, tracks = self.bank, self.settings, self.history.tracks(link, self.effects)
        share = bank.affordable(tracks, settings.rows_for_all_candidates) / len(self.effects)
        n_models = max(round(share * len(bank.weights)), 2 * settings.few_candidates)
        dynamics = fit_dynamics(bank.first(n_models), tracks)
        return replace(dynamics, states=dynamics.states.widened(inflation))

    def _trial(self, is_additive: bool) -> tuple[float, bool, Floats, Bank]:
        """A rough fit's log-likelihood, the way that it tried, its slopes and its bank."""
        inputs, history, bank = self.inputs, self.history, self.candidates
        link = history.plain_link(True) if is_additive else history.log_link
        slopes = np.zeros(len(inputs.changes))
        if len(slopes):
            scales = history.tracks(link, inputs.effects(slopes)).guesses
            models = bank.models.take(np.full(len(scales), bank.middling))
            regression = Regression(history, link, models, scales, self.settings)
            [slopes], _ = inputs.shared_slopes(regression, slopes, self.settings.rows_for_a_survey)
        bank, likelihood = self._fit_prior(link, inputs.effects(slopes))
        return likelihood - _GAIN_WORTH_ADDING * is_additive, is_additive, slopes, bank

    def _fit_prior(self, link: Link, effects: Floats) -> tuple[Bank, float]:
        """The candidates with this panel's prior, and the log-likelihood of the rows behind it."""
        history, bank, tracks = self.history, self.candidates, self.history.tracks(link, effects)
        some = history.layout.some(bank.affordable(tracks, self.settings.rows_for_a_survey))
        likelihoods = bank.survey(tracks, some).likelihoods[:, some]
        each = logsumexp(likelihoods, 0) + history.log_jacobians(link, effects)[some]
        return bank.fitted(likelihoods), float(each.sum() / history.layout.counts[some].sum())

    def _refit_models(self) -> None:
        self.bank, _ = self._fit_prior(self.regression.link, self.effects)
        self._choose_models()

    def _choose_models(self) -> None:
        """Weigh each series' logarithms against its plain values, and pick its best model."""
        history, bank = self.history, self.bank.first(self.settings.few_candidates)
        may_be_log = history.may_be_log & (not self.is_additive)
        links = [history.plain_link(self.is_additive)]
        if may_be_log.any():
            links.append(history.log_link)
        surveys = [bank.survey(history.tracks(link, self.effects)) for link in links]
        likelihoods, scales = np.stack(surveys, 1)  # (links, models, series) each
        scores = likelihoods + bank.prior_after(history.layout.counts)
        evidence = logsumexp(scores, 1) + [history.log_jacobians(k, self.effects) for k in links]
        lead = evidence[-1] - evidence[0]
        if may_be_log.any():  # short series follow the others
            lead += np.clip(lead[may_be_log].mean(), -1, 1) + 1e-3
        self.log_shares = expit(lead / self.settings.link_temperature) * may_be_log
        self.log_shares[self.log_shares < _SMALLEST_SHARE] = 0
        link = Link(self.is_additive, self.log_shares > 0.5)
        chosen, series = link.is_log.astype(np.intp), np.arange(len(lead))
        best = scores[chosen, :, series].argmax(1)
        models, scales = bank.models.take(best), scales[chosen, best, series]
        self.regression: Regression = Regression(history, link, models, scales, self.settings)
