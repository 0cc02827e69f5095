"""The likelihood of a class label."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, log_expit, logit

from priorflow.distributions.components import Components, Logits
from priorflow.distributions.pooling import HeldOut, base_rate_bias
from priorflow.distributions.predictor import ConstantShares
from priorflow.likelihoods.base import Likelihood, Validated
from priorflow.likelihoods.errors import NoisePrior, Temperature
from priorflow.plain import Floats, Indices
from priorflow.target.observed import Observed


def class_shares(labels: Indices, weights: Floats, n_classes: int) -> Floats:
    """Each class's share of the `weights`, kept above zero by half a row."""
    counts = np.bincount(labels, weights, n_classes) + 0.5
    return counts / counts.sum()


@dataclass(frozen=True)
class Classes(Likelihood, tag="likelihood.classes"):
    """Classes with these `shares` of the training rows. Two need one score, more one each."""

    shares: Floats

    head: ClassVar[str] = "classes"
    is_weak: ClassVar[bool] = True
    has_noise: ClassVar[bool] = False

    @property
    def n_classes(self) -> int:
        return len(self.shares)

    @property
    def n_scores(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def labels(self, observed: Observed) -> Indices:
        return observed.middle.astype(np.intp)

    def columns(self, observed: Observed) -> Floats:
        return (observed.middle[:, None] == np.arange(self.n_classes)).astype(np.float64)

    def marginal(self, observed: Observed, weights: Floats) -> ConstantShares:
        return ConstantShares(self._shares_of(observed, weights))

    def strata(self, observed: Observed) -> Indices:
        return self.labels(observed)

    def event_share(self, observed: Observed, weights: Floats) -> float:
        return 4 * (1 - self._shares_of(observed, weights).max())

    def start(self, y: Floats, weights: Floats) -> tuple[float, float]:
        return logit((weights @ y + 0.5) / (weights.sum() + 1)), 1.0

    def derivatives(
        self, scores: Floats, y: Floats, noise: float, observed: Observed
    ) -> tuple[Floats, Floats]:
        chances = expit(scores)
        return y - chances, chances * (1 - chances)

    def losses(self, scores: Floats, y: Floats) -> Floats:
        return np.logaddexp(0, scores) - y * scores

    def from_normal_scores(self, means: Floats, variances: Floats) -> Floats:
        odds = means / np.sqrt(1 + np.pi / 8 * variances)  # the probit approximation of the mean
        return log_expit(np.hstack([-odds, odds]) if self.n_classes == 2 else odds)

    def tree_options(self) -> dict[str, Any]:
        objective = "multiclass" if self.n_classes > 2 else "binary"
        return {"objective": objective, "num_class": self.n_scores}

    def tree_start(self, observed: Observed, weights: Floats) -> tuple[Floats, Floats]:
        logits = np.log(self._shares_of(observed, weights))
        return logits, np.diff(logits) if self.n_classes == 2 else logits

    def from_boosted(self, start: Floats, scores: Floats) -> Floats:
        logits = np.stack([np.zeros(len(scores)), scores], 1) if scores.ndim == 1 else scores
        return start + logits

    def deviances(self, answers: Floats, observed: Observed) -> Floats:
        return -Logits.of(answers).log_likelihood(observed)

    def fit_errors(self, validated: Validated, factors: Floats, prior: NoisePrior) -> Temperature:
        return Temperature.fit(validated.means, validated.held_out, self.shares, prior.gain_sd)

    def bias(self, pooled: Components, held_out: HeldOut) -> Floats:
        assert isinstance(pooled, Logits)
        evidence = held_out.weights.sum()
        weights = held_out.weights / evidence
        shares = np.bincount(self.labels(held_out.observed), weights, self.n_classes)
        return base_rate_bias(pooled, weights, shares, 1 / evidence)

    def usual_variance(self, answers: Components) -> float:
        return 1.0

    def _shares_of(self, observed: Observed, weights: Floats) -> Floats:
        return class_shares(self.labels(observed), weights, self.n_classes)
