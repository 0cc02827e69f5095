"""Several numbers at once: each is learned alone, and a copula joins their held-out errors."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import ndtr

from priorflow.distributions.coupling import Coupling, log_normal
from priorflow.distributions.distribution import AmountDistribution
from priorflow.distributions.forecasts import AmountForecast, Forecast
from priorflow.distributions.predictive import Predictive
from priorflow.distributions.several import CoupledForecast, to_scores
from priorflow.distributions.sharing import ranks
from priorflow.optional import NeedsTorch, needing_torch
from priorflow.outcomes import Observations, outcome_for
from priorflow.plain import Arrays, Floats, Indices, Plain
from priorflow.stack.learner import Learner
from priorflow.table.rows import Rows

_MOST_ROWS, _FEWEST_HELD_ROWS, _FEWEST_ROWS_FOR_A_FLOW = 20_000, 20, 150
_MOST_CONDITIONS, _SHARE_TO_JUDGE = 48, 0.3
_SWEEPS = 30
_STANDARD_ERRORS = 1.5  # by which a flow must beat the plain correlations


@dataclass(frozen=True)
class ScoreFlow(Plain, tag="forecast.coupling.flow"):
    """A flow of the white scores, given the `inputs` among the rows' numbers and flags."""

    sizes: tuple[int, ...]
    state: Arrays
    inputs: Indices

    def log_prob(self, white: Floats, rows: Rows) -> Floats:
        return _flows().apply(self._flow, white, _conditions(rows)[:, self.inputs], inverse=False)

    def from_noise(self, noise: Floats, rows: Rows) -> Floats:
        return _flows().apply(self._flow, noise, _conditions(rows)[:, self.inputs], inverse=True)

    @cached_property
    def _flow(self) -> Any:
        return _flows().restore(self.sizes, self.state)


def learn_jointly(
    learner: Learner, each: Sequence[Observations], names: Sequence[str]
) -> CoupledForecast:
    """`each` target's observations are exact, and of one sample."""
    sample, draft = each[0].sample, learner.recipe
    splitter, targets, sharings, ranges = sample.splitter, [], [], []
    is_held = np.ones(len(sample.rows), bool)
    for turn, seen in enumerate(each):
        # The same stream of chance gives every target the same folds.
        own = replace(sample, splitter=replace(splitter, rng=copy.deepcopy(splitter.rng)))
        own = own.sharing_time(1 / (len(each) - turn))
        alone = replace(learner, recipe=draft, fits=[])
        target = outcome_for(seen).learn(alone, replace(seen, sample=own))
        targets.append(target)
        sharings.append(alone.sharing(own))
        learner.fits += alone.fits
        ranges.append(_held_out_levels(target, alone, seen.low, len(sample.rows)))
        is_held &= ~np.isnan(ranges[-1][0]) if ranges[-1] is not None else True
    learner.recipe = alone.recipe

    rng = splitter.rng
    chosen = np.flatnonzero(is_held | (is_held.sum() < _FEWEST_HELD_ROWS))
    chosen = rng.permutation(chosen)[:_MOST_ROWS]
    rows = sample.rows.take(chosen)
    levels = []
    for target, seen, held_out in zip(targets, each, ranges, strict=True):
        if held_out is None or np.isnan(held_out[:, chosen]).any():
            dist, y = Predictive(target, rows), seen.low[chosen]
            levels.append(np.stack([dist.cdf_below(y), dist.cdf(y)]))
        else:
            levels.append(held_out[:, chosen])
    low, high = np.stack(levels, -1)
    coupling = _fit_coupling(low, high, rows, sample.weights[chosen], rng)
    if len(set(names)) < len(each):
        names = [f"y{position}" for position in range(len(each))]
    return CoupledForecast(list(names), targets, sharings, coupling)


def _held_out_levels(target: Forecast, learner: Learner, y: Floats, n_rows: int) -> Any:
    """(2, N): P(Y < y) and P(Y ≤ y) by the folds that held each row out, or NaN if none did.

    None for a target with atoms, whose two stacks hold out different rows.
    """
    if not isinstance(target, AmountForecast) or (fit := learner.last_fit) is None:
        return None
    distribution = AmountDistribution(fit.answers, target.target)
    levels = np.full((2, n_rows), np.nan)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        levels[:, fit.held] = distribution.below(y[fit.held]), distribution.cdf(y[fit.held])
    return levels


def _fit_coupling(
    low: Floats, high: Floats, rows: Rows, weights: Floats, rng: np.random.Generator
) -> Coupling:
    """From the levels, (N, T), between which each outcome lies."""
    scores, correlations = _latent_scores(low, high, weights, rng)
    plain = Coupling(np.linalg.cholesky(correlations).astype(np.float64))
    if len(rows) < _FEWEST_ROWS_FOR_A_FLOW:
        return plain
    white, conditions = plain.whiten(scores), _conditions(rows)
    inputs, n_held = _telling_inputs(conditions, white), round(_SHARE_TO_JUDGE * len(rows))
    sizes = 2, white.shape[1], max(32, 2 * white.shape[1]), 1, len(inputs)
    with suppress(NeedsTorch):  # the correlations are a whole model without it
        state, log_probs = _flows().train(
            sizes, white, conditions[:, inputs], n_held, int(rng.integers(2**31))
        )
        gains = log_probs - log_normal(white[:n_held])
        if gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(n_held):
            return replace(plain, flow=ScoreFlow(sizes, state, inputs))
    return plain


def _latent_scores(
    low: Floats, high: Floats, weights: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Normal scores within those levels, and their correlations.

    On a grid or an atom a score is known only to lie in a range. Drawn there at random it would
    hide the dependence, so it is drawn given the other targets' (stochastic EM).
    """
    scores = to_scores(low + rng.random(low.shape) * (high - low))
    ranged = np.flatnonzero((high - low > 1e-3).any(0))
    for _ in range(_SWEEPS if len(ranged) else 0):
        precision = np.linalg.inv(_correlations(scores, weights))
        for at in ranged:
            sd = precision[at, at] ** -0.5
            mean = scores[:, at] - scores @ precision[at] * sd**2
            ends = to_scores(np.stack([low[:, at], high[:, at]]))
            start, end = ndtr((ends - mean) / sd)
            drawn = mean + sd * to_scores(start + rng.random(len(mean)) * (end - start))
            scores[:, at] = drawn.clip(*ends)
    # By their ranks the scores are standard normal, and leave the flow only their dependence.
    scores = to_scores((ranks(scores) + 0.5) / len(scores))
    return scores, _correlations(scores, weights)


def _correlations(scores: Floats, weights: Floats) -> Floats:
    """Drawn towards none, as if by a row of independent targets for every ten of them."""
    products = scores.T * (weights / weights.mean()) @ scores
    products += np.eye(len(products)) * len(products) / 10
    sds = np.sqrt(products.diagonal())
    return products / np.outer(sds, sds)


def _conditions(rows: Rows) -> Floats:
    """The numbers and flags, after a constant for a table that has none."""
    return np.hstack([np.zeros((len(rows), 1)), np.nan_to_num(rows.dense()).clip(-4, 4)])


def _telling_inputs(conditions: Floats, white: Floats) -> Indices:
    """The conditions that vary most with the products of neighbouring scores."""
    products = np.hstack([white**2, white * np.roll(white, 1, 1)])
    standard = (conditions - conditions.mean(0)) / (conditions.std(0) + 1e-9)
    strengths = ((standard.T @ products) ** 2).sum(1)
    return np.sort(np.argsort(-strengths)[:_MOST_CONDITIONS])


def _flows() -> Any:
    with needing_torch("the flow between a model's targets"):
        return import_module("priorflow.outcomes.dependence_flow")
