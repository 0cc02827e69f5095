"""Likelihoods of real numbers: exact, on a grid, or censored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from priorflow.distributions.blending import variance_within
from priorflow.distributions.components import Gaussians
from priorflow.distributions.predictor import Constant
from priorflow.likelihoods.base import Answer, Likelihood, Validated
from priorflow.likelihoods.errors import Noise, NoisePrior
from priorflow.plain import Floats
from priorflow.target.censoring import normal_moments, self_consistent
from priorflow.target.marginal import summarise
from priorflow.target.observed import Observed
from priorflow.target.target import Target, open_ended

_STOPPING_SD = 0.6  # of the normal by which held ranges judge the trees' rounds
_FIRST_CENSORED_NOISE = 0.3  # the ranges' middles vary less than the outcomes do


@dataclass(frozen=True)
class Amounts(Likelihood, tag="likelihood.amounts"):
    """One number, on the `target`'s scale. A member may learn it on its `own`."""

    target: Target | None = None
    own: Target | None = None

    head: ClassVar[str] = "density"
    can_drift: ClassVar[bool] = True

    @property
    def scale(self) -> Target | None:
        return self.own or self.target

    def marginal(self, observed: Observed, weights: Floats) -> Constant:
        return Constant(summarise(observed.middle, weights))

    def on_scale(
        self, choose: Callable[[Target], Target], observed: Observed
    ) -> tuple[Self, Observed]:
        target = self.target
        assert target is not None
        own = target if target.end_bins else choose(target)
        return replace(self, own=own), observed.mapped(lambda z: own.to_z(target.to_y(z)))

    def start(self, y: Floats, weights: Floats) -> tuple[float, float]:
        mean = weights @ y / weights.sum()
        return mean, float(weights @ (y - mean) ** 2 / weights.sum()) + 1e-12

    def derivatives(
        self, scores: Floats, y: Floats, noise: float, observed: Observed
    ) -> tuple[Floats, Floats]:
        return y - scores, np.ones(len(y))

    def from_normal_scores(self, means: Floats, variances: Floats) -> Answer:
        return means[:, 0], variances[:, 0]

    def tree_options(self) -> dict[str, Any]:
        return {"objective": "l2"}

    def tree_start(self, observed: Observed, weights: Floats) -> tuple[Floats, Floats]:
        mean = np.average(observed.middle, weights=weights, keepdims=True)
        return mean, mean

    def deviances(self, answers: Floats, observed: Observed) -> Floats:
        return (answers - observed.middle) ** 2

    def fit_errors(self, validated: Validated, factors: Floats, prior: NoisePrior) -> Noise:
        assert self.target is not None
        means, variances, held_out, are_related = validated
        return Noise.fit(means, variances, held_out, self.target, are_related, factors, prior)

    def usual_variance(self, answers: Any) -> float:
        return variance_within(answers)

    def detrended(self, observed: Observed, trend: Floats) -> Observed:
        return observed.mapped(lambda z: z - trend)


@dataclass(frozen=True)
class CensoredAmounts(Amounts, tag="likelihood.censored"):
    """One number, of which some rows show only a range."""

    is_weak: ClassVar[bool] = True
    is_censored: ClassVar[bool] = True

    def marginal(self, observed: Observed, weights: Floats) -> Constant:
        return Constant(summarise(*self_consistent(*open_ended(observed), weights)[:2]))

    def start(self, y: Floats, weights: Floats) -> tuple[float, float]:
        mean, noise = super().start(y, weights)
        return mean, max(noise, _FIRST_CENSORED_NOISE)

    def derivatives(
        self, scores: Floats, y: Floats, noise: float, observed: Observed
    ) -> tuple[Floats, Floats]:
        sd = np.sqrt(noise)
        means, variances = normal_moments(*((end - scores) / sd for end in observed[:2]))
        return sd * means, 1 - variances

    def tree_options(self) -> dict[str, Any]:
        return {"objective": "none"}

    def deviances(self, answers: Floats, observed: Observed) -> Floats:
        ones = np.ones((1, len(answers)))
        normal = Gaussians(0 * ones, answers[None], np.zeros(1, int), ones * _STOPPING_SD, 0 * ones)
        return -normal.log_likelihood(observed)
