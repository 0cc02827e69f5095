"""The likelihood of a count over an exposure."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import kl_div

from priorflow.distributions.components import LARGEST_LOG_RATE, Components, Rates
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.base import Answer, Likelihood, Validated
from priorflow.likelihoods.errors import Dispersion, NoisePrior
from priorflow.plain import Floats
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed

_MOST_ROWS = 50_000


@dataclass(frozen=True)
class ConstantRate(Predictor, tag="marginal.rate"):
    dispersion: Dispersion

    def components(self, rows: Rows) -> Rates:
        return self.dispersion.components(np.ones(len(rows)), None)


@dataclass(frozen=True)
class Counts(Likelihood, tag="likelihood.counts"):
    """The score is the log of a rate whose mean is 1. A range stands for one event or more.

    Members learn the rate weighted by its exposure, which has the Poisson likelihood.
    """

    largest_log_rate: float = LARGEST_LOG_RATE

    head: ClassVar[str] = "rates"
    is_weak: ClassVar[bool] = True
    is_rate: ClassVar[bool] = True
    can_drift: ClassVar[bool] = True
    has_noise: ClassVar[bool] = False

    def marginal(self, observed: Observed, weights: Floats) -> ConstantRate:
        every = slice(None, None, len(weights) // _MOST_ROWS + 1)
        some = HeldOut(observed, weights, None).take(every)
        return ConstantRate(Dispersion.fit(np.ones(len(some.weights)), some, 1.0, NoisePrior()))

    def event_share(self, observed: Observed, weights: Floats) -> float:
        return 2 * float(observed.exposure.mean())

    def bounds_scores(self, observed: Observed) -> bool:
        return not np.isinf(observed.high).any()

    def start(self, y: Floats, weights: Floats) -> tuple[float, float]:
        return np.log((weights @ y + 0.5) / (weights.sum() + 1)), 1.0

    def derivatives(
        self, scores: Floats, y: Floats, noise: float, observed: Observed
    ) -> tuple[Floats, Floats]:
        return y - np.exp(scores), np.exp(scores)

    def losses(self, scores: Floats, y: Floats) -> Floats:
        return np.exp(scores) - y * scores

    def largest_step(self, moves: Floats) -> float:
        return min(super().largest_step(moves), 3 / max(moves.max(), 3))

    def from_normal_scores(self, means: Floats, variances: Floats) -> Floats:
        return np.exp(np.minimum(means[:, 0], self.largest_log_rate))

    def tree_options(self) -> dict[str, Any]:
        return {"objective": "poisson", "min_sum_hessian_in_leaf": 10.0}

    def tree_start(self, observed: Observed, weights: Floats) -> tuple[Floats, Floats]:
        log_rate = np.log(np.average(observed.middle, weights=weights, keepdims=True) + 1e-3)
        return log_rate, log_rate

    def from_boosted(self, start: Floats, scores: Floats) -> Floats:
        return np.exp(start + scores)

    def deviances(self, answers: Floats, observed: Observed) -> Floats:
        return kl_div(observed.middle, answers)

    def fit_errors(self, validated: Validated, factors: Floats, prior: NoisePrior) -> Dispersion:
        return Dispersion.fit(validated.means, validated.held_out, factors, prior)

    def usual_variance(self, answers: Components) -> float:
        return 0.1

    def detrended(self, observed: Observed, trend: Floats) -> Observed:
        growth = np.exp(trend)
        exposure, rates = observed.exposure * growth, observed.middle / growth
        return observed._replace(exposure=exposure, middle=rates)

    def to_scores(self, answer: Answer) -> Floats:
        return np.log(super().to_scores(answer))

    def drift_unit(self, residuals: Floats) -> float:
        return 0.05
