"""From a member's point answers to whole distributions, by its out-of-fold errors."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from priorflow.distributions.components import Gaussians, Logits, Rates
from priorflow.distributions.pooling import HeldOut, most_probable
from priorflow.plain import Floats, Plain
from priorflow.target.censoring import normal_moments
from priorflow.target.observed import Observed
from priorflow.target.target import Target

_MOST_ROWS = 2500
_LARGEST_ERROR = 5.0  # sds: a few outliers are for the tails to explain, not for a column
_LARGEST_LOG_SD = 50.0  # far past any fit, and its square is still finite


@dataclass(frozen=True)
class NoisePrior(Plain, tag="recipe.noise"):
    """Normal priors on `Noise.shape` and `Dispersion.shape`, in their orders.

    `gain_sd` is that of the log of a classifier's temperature.
    """

    means: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, -1.5, 0.0, 0.5, 0.0, 0.0)
    sds: tuple[float, ...] = (2.0, 0.25, 0.1, 1.0, 1.0, 0.5, 0.4, 0.7, 0.5)
    dispersion_means: tuple[float, ...] = (0.0, 0.0, -3.0, -2.0)
    dispersion_sds: tuple[float, ...] = (0.3, 0.3, 2.0, 2.0)
    gain_sd: float = 0.3


@dataclass(frozen=True)
class Noise(Plain, tag="errors.normal"):
    """Two Gaussians around a mean, on the member's `own` scale, for a skewed or long tail.

    `shape` holds the noise's log-scale with its slope and curvature in the mean, the log-factor
    on the member's own variance, and the second Gaussian's log-odds, distance and log-ratio.
    Last come a log-gain and a shift for the means themselves. On the `target`'s scale, each
    Gaussian keeps the points that lie `matched_sds` from its centre, or with 0 its tangent.
    """

    shape: Floats
    unit: float
    variance_unit: float = field(metadata={"tag": "doubt_unit"})
    mean_range: tuple[float, float]
    own: Target
    target: Target
    matched_sds: float = 1.5

    @classmethod
    def fit(
        cls,
        means: Floats,
        epistemic_variances: Floats,
        held_out: HeldOut,
        target: Target,
        rescales: bool,
        factors: Floats,
        prior: NoisePrior,
    ) -> "Noise":
        """It `rescales` the means of a member that learned from ranges, or from related rows."""
        own = held_out.target or target
        centre, all_sds = np.array(prior.means), np.array(prior.sds)
        rows = slice(None, None, len(means) // _MOST_ROWS + 1)
        means, epistemic_variances, factors = means[rows], epistemic_variances[rows], factors[rows]
        observed, weights = held_out.observed.take(rows), held_out.weights[rows]
        unit = float(np.abs(observed.middle - means).mean()) + own.smallest_scale
        # A variance that far exceeds the errors, as a forest's does, only ranks the rows.
        variance_unit = min(1.0, unit**2 / (2 * float(epistemic_variances[:, 0].mean()) + 1e-300))
        low, high = np.quantile(means, [0.01, 0.99]).tolist()
        start = cls(centre, unit, variance_unit, (low, high), own, own)

        def log_likelihood(shape: Floats) -> float:
            components = replace(start, shape=shape).components(means, epistemic_variances, factors)
            return float(components.finished(own).log_likelihood(observed) @ weights)

        sds = all_sds[: None if held_out.is_censored else -1 if rescales else -2]
        if own.end_bins is not None:
            # The means then stand for a latent score, as in an ordered probit, on another scale.
            spread = min(1.0, (high - low) / 4 + 0.05)
            sds = all_sds * [1, 2 / spread, 2 / spread**2, 1, 1, 1, 1, 1, 2]
        shape = most_probable(log_likelihood, centre, sds, weights.sum())
        return replace(start, shape=shape, target=target)

    def error_sizes(self, answers: Gaussians, observed: Observed) -> tuple[Floats, Floats]:
        """Each row's error in sds, and the inverse of that size's relative variance, (B,) each."""
        mean = answers.mean_of(answers.loc)
        sd = answers.sds() + self.target.floor(mean)
        means, variances = normal_moments((observed.low - mean) / sd, (observed.high - mean) / sd)
        sizes = np.sqrt(means**2 + variances * 2 / np.pi).clip(1e-3, _LARGEST_ERROR)
        return sizes, np.full(len(sizes), sizes.mean() ** 2 / (sizes.var() + 0.1))

    def components(
        self, means: Floats, epistemic_variances: Floats, factors: Floats | float = 1.0
    ) -> Gaussians:
        """`factors`, (B,), multiply the noise."""
        level, slope, curvature, variance_factor, odds, distance, ratio, gain, shift = self.shape
        inside, middle = means.clip(*self.mean_range), sum(self.mean_range) / 2
        means = means + math.expm1(gain) * (means - middle) + shift
        log_sd = level + inside * (slope + curvature * inside)
        sd = factors * self.unit * np.exp(np.minimum(log_sd, _LARGEST_LOG_SD))
        share = expit(odds)
        loc = means + np.array([[-share], [1 - share]]) * distance * sd
        own_variance = math.exp(variance_factor) * self.variance_unit * epistemic_variances[:, 0]
        epistemic_variance = own_variance * factors**2 + epistemic_variances[:, 1]
        sds = np.exp([[-ratio * share], [ratio * (1 - share)]]) * sd
        variance = sds**2 + epistemic_variance
        scale = np.sqrt(variance)
        if self.own != self.target:
            loc, scale = self._on_the_target_s_scale(loc, scale)
        log_weight, draw = np.log([[1 - share], [share]]).repeat(len(means), 1), np.zeros(2, int)
        return Gaussians(log_weight, loc, draw, scale, epistemic_variance / variance)

    def _on_the_target_s_scale(self, loc: Floats, scale: Floats) -> tuple[Floats, Floats]:
        if not self.matched_sds:
            y = self.own.to_y(loc)
            slope = np.exp(self.target.log_slope(y) - self.own.log_slope(y))
            return self.target.to_z(y), scale * slope
        reach = self.matched_sds * scale
        low, high = (self.target.to_z(self.own.to_y(end)) for end in (loc - reach, loc + reach))
        return (low + high) / 2, (high - low) / (2 * self.matched_sds)


@dataclass(frozen=True)
class Temperature(Plain, tag="errors.classes"):
    """Multiplies by `gain` how far a member's logits are from those of the base rates."""

    gain: float
    base: Floats

    @classmethod
    def fit(cls, logits: Floats, held_out: HeldOut, shares: Floats, sd: float) -> "Temperature":
        def loss(log_gain: float) -> float:
            heated = cls(math.exp(log_gain), np.log(shares)).components(logits, None)
            fit = heated.log_likelihood(held_out.observed) @ held_out.weights
            return float((log_gain / sd) ** 2 / 2 - fit)

        optimum = minimize_scalar(loss, bounds=(-4, 2), options={"xatol": 1e-3})
        return cls(math.exp(optimum.x), np.log(shares))

    def components(self, logits: Floats, epistemic_variances: Any, factors: Any = 1.0) -> Logits:
        return Logits.of(self.base + self.gain * (logits - self.base))


@dataclass(frozen=True)
class Dispersion(Plain, tag="errors.counts"):
    """A negative binomial around a rate.

    `shape` holds a shift of the log-rate, then the logs of its gain, `burst` and `frailty`.
    """

    shape: Floats
    smallest_rate: float = 0.005

    @classmethod
    def fit(
        cls, rates: Floats, held_out: HeldOut, factors: Floats | float, prior: NoisePrior
    ) -> "Dispersion":
        def log_likelihood(shape: Floats) -> float:
            components = cls(shape).components(rates, None, factors)
            return float(components.log_likelihood(held_out.observed) @ held_out.weights)

        means, sds = np.array(prior.dispersion_means), np.array(prior.dispersion_sds)
        return cls(most_probable(log_likelihood, means, sds, held_out.weights.sum()))

    def error_sizes(self, answers: Rates, observed: Observed) -> tuple[Floats, Floats]:
        """Each row's squared error over its variance, and that size's inverse relative variance."""
        (means,), (excess,) = answers.means_and_excess(observed.exposure)
        sizes = (observed.middle * observed.exposure - means) ** 2 / (means * (1 + excess))
        return sizes.clip(1e-3, _LARGEST_ERROR**2), 1 / (2 + (1 + 6 * excess) / means)

    def components(
        self, rates: Floats, epistemic_variances: Any, factors: Floats | float = 1.0
    ) -> Rates:
        """`factors`, (B,), multiply the excess over Poisson's variance by their square."""
        shift, (gain, burst, frailty) = self.shape[0], np.exp(self.shape[1:])
        loc = shift + gain * np.log(np.maximum(rates, self.smallest_rate))[None]
        zeros = np.zeros_like(loc)
        squares = zeros + factors**2
        return Rates(zeros, loc, np.zeros(1, np.intp), burst * squares, frailty * squares)


Errors = Noise | Temperature | Dispersion
