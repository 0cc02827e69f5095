"""Choosing how to pool members, by the likelihood of rows that they were not trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtri, softmax

from priorflow.distributions.components import Components, Gaussians, Logits, log_sum
from priorflow.distributions.predictor import Pooling
from priorflow.plain import Floats, Indices
from priorflow.target.observed import Observed
from priorflow.target.target import Target

_SPREAD_RANGE = (0.1, 1.5)
_WIDTH_REACH = (-3.0, 4.6)  # of its logarithm, in sds of its prior
# A few outliers can rule the likelihood, and widen every interval. So the coverage of the 90%
# interval counts too, with an edge made soft enough to have a gradient.
_EDGE, _SOFTNESS = 1.645, 0.2
_MOST_BALANCING_STEPS, _BALANCED = 100, 5e-4


class HeldOut(NamedTuple):
    """The outcomes and weights of held-out rows. `target` is None unless it is one number."""

    observed: Observed
    weights: Floats
    target: Target | None
    is_censored: bool = False

    def take(self, rows: Any) -> "HeldOut":
        return self._replace(observed=self.observed.take(rows), weights=self.weights[rows])

    def log_likelihoods(self, components: Components) -> Floats:
        """(B,), on the standardised scale."""
        return components.finished(self.target).log_likelihood(self.observed)

    def nll(self, components: Components) -> float:
        """The mean, in the target's own units."""
        log_likelihoods = self.log_likelihoods(components)
        return -float(np.average(log_likelihoods + self.observed.offset, weights=self.weights))


@dataclass(frozen=True)
class PoolingPrior:
    """What keeps a handful of held-out rows from deciding everything."""

    rows: Floats  # (M,): each member counts as the best on this many more rows
    spread: float
    spread_sd: float  # of its logarithm, as is the next
    width_sd: float
    squared_error: float
    coverage: float


def most_probable(
    log_likelihood: Callable[[Floats], float], means: Floats, sds: Floats, n_rows: float
) -> Floats:
    """A few parameters under a normal prior. Those without one of the `sds` keep their `means`."""

    def point(steps: Floats) -> Floats:
        return means + np.pad(sds * steps, (0, len(means) - len(sds)))

    steps = minimize(
        lambda steps: (steps @ steps / 2 - log_likelihood(point(steps))) / np.sqrt(n_rows),
        np.zeros(len(sds)),
        method="L-BFGS-B",
        bounds=[(-6, 6)] * len(sds),
        options={"maxiter": 25, "gtol": 1e-2, "ftol": 1e-5, "eps": 1e-5},
    ).x
    return point(steps)


def stacking_weights(
    log_likelihoods: Floats, row_weights: Floats, prior_rows: Floats | float
) -> Floats:
    """The most probable weights, (M,), of a mixture of members with `log_likelihoods`, (M, N).

    This judges a member by what it adds to the rest (stacking: Yao et al. 2018), not by its own
    score: one that is too sure of itself alone is often the most useful in company.
    """
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(0))
    weights = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(50):
        weights = weights * (likelihoods @ (row_weights / (weights @ likelihoods))) + prior_rows
        weights /= weights.sum()
    return weights


def fit_pooling(
    components: Components, owners: Indices, held_out: HeldOut, prior: PoolingPrior
) -> Pooling:
    """The pooling that best predicts the held-out rows. The arguments are `Pooling.apply`'s.

    The weights are fitted along with the calibration, which also rewards a member for moving the
    consensus the right way.
    """
    n_members = len(prior.rows)
    even = Pooling(np.full(n_members, 1 / n_members)).apply(components, owners)
    terms = even.finished(held_out.target).log_densities(held_out.observed) + components.log_weight
    each = np.stack([log_sum(terms[owners == member]) for member in range(n_members)])
    start = stacking_weights(each, held_out.weights, prior.rows)

    def pooling_at(point: Floats) -> Pooling:
        spread, width = np.exp(point[:2]).tolist()
        return Pooling(softmax(np.log(start) + point[2:]), spread, width)

    def loss(point: Floats) -> float:
        pooling = pooling_at(point)
        pooled = pooling.apply(components, owners).finished(held_out.target)
        penalty = ((point[0] - np.log(prior.spread)) / prior.spread_sd) ** 2 / 2
        penalty += (point[1] / prior.width_sd) ** 2 / 2 - prior.rows @ np.log(pooling.weights)
        penalty += prior.coverage * miscoverage(pooled, held_out)
        if prior.squared_error:
            penalty += prior.squared_error * _squared_error_loss(pooled, held_out)
        fit = pooled.log_likelihood(held_out.observed) @ held_out.weights
        return float(penalty - fit) / np.sqrt(held_out.weights.sum())

    optimum = minimize(
        loss,
        np.array([np.log(prior.spread), 0.0, *np.zeros(n_members)]),
        method="L-BFGS-B",
        bounds=[
            np.log(_SPREAD_RANGE),
            np.multiply(_WIDTH_REACH, prior.width_sd),
            *[(-8.0, 8.0)] * n_members,
        ],
        options={"maxiter": 20, "gtol": 3e-3, "ftol": 1e-6, "eps": 1e-5},
    )
    return pooling_at(optimum.x)


def base_rate_bias(logits: Logits, weights: Floats, shares: Any, prior: float) -> Floats:
    """What to add to the `logits` so that their mean probabilities are the classes' `shares`.

    The rows' `weights`, (B,), add up to one. Each class gets the `prior` share on both sides, which
    keeps one that the rows hardly show from being moved far.
    """
    odds, masses = softmax(logits.loc, -1), np.exp(logits.log_weight) * weights
    bias = np.zeros(len(shares))
    for _ in range(_MOST_BALANCING_STEPS):
        gains = np.exp(bias)
        expected = gains * np.einsum("jb,jbc->c", masses / (odds @ gains), odds)
        step = np.log((shares + prior) / (expected + prior))
        if np.abs(step).max() < _BALANCED:
            break
        bias += step
    return bias


def _is_inside(levels: Floats) -> Floats:
    return expit((_EDGE - np.abs(ndtri(levels.clip(1e-6, 1 - 1e-6)))) / _SOFTNESS)


_IDEAL = _is_inside(np.linspace(0.0005, 0.9995, 1000))


def miscoverage(pooled: Components, held_out: HeldOut) -> float:
    """How unlikely, in nats, the rows' share inside the 90% interval is for a calibrated model."""
    low, high = held_out.observed[:2]
    if not isinstance(pooled, Gaussians) or (low != high).any():
        return 0.0
    excess = (_is_inside(pooled.mass_below(low)) - _IDEAL.mean()) @ held_out.weights
    return float(excess**2 / (2 * _IDEAL.var() * held_out.weights.sum()))


def _squared_error_loss(pooled: Any, held_out: HeldOut) -> float:
    """The NLL, but for a constant, of one normal for the errors of the means in y's units."""
    target, weights = held_out.target, held_out.weights
    if target is None or held_out.is_censored:
        return 0.0
    ends = target.to_y(pooled.loc + pooled.scale) + target.to_y(pooled.loc - pooled.scale)
    errors = pooled.mean_of(ends) / 2 - target.to_y(held_out.observed.middle)
    return float(weights.sum() * np.log((errors / target.width) ** 2 @ weights + 1e-300) / 2)
