"""From a forecast's mean and variance to a distribution of the series' kind."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from priorflow.distributions.atoms import AtomDistribution
from priorflow.distributions.components import Gaussians, Rates
from priorflow.distributions.counts import CountDistribution
from priorflow.distributions.distribution import AmountDistribution, Distribution, Moments
from priorflow.distributions.steady import SteadyDistribution
from priorflow.panels.history import History
from priorflow.plain import Floats, Indices, Plain
from priorflow.target.target import Target

Mixture = tuple[Floats, Floats]  # the weights and sds of normals around zero


class Kind(IntEnum):
    PLAIN = 0  # a mixture of normals
    LOG = 1  # one in the logarithm
    LUMPY = 2  # zero, or else an amount
    COUNT = 3
    STEADY = 4  # a count that is bounded, or varies far less than Poisson's


@dataclass(frozen=True)
class Shapes(Plain, tag="panel.shapes"):
    """The scales of `plain` and `log` series, and the mixture of normals that errors follow.

    No count exceeds `most`, nor with `has_trials` its exposure. A count is steady if its variance
    is under that share of its mean.
    """

    plain: Target
    log: Target
    weights: Floats
    sds: Floats
    most: float
    has_trials: bool
    steady: float = 0.6
    rate_limits: tuple[float, float] = Rates.limits

    @classmethod
    def fit(
        cls, history: History, step: float | None, support: tuple[float, float], errors: Mixture
    ) -> "Shapes":
        y, exposure = history.y, history.exposure
        sizes = np.abs(y[y != 0]) if y.any() else np.ones(1)
        typical, origin = float(np.median(sizes)), float(y.min())
        plain = Target(0.0, typical, (0.0, 0.0), 0.0, 1.0, 1e-6 * typical, step, origin, support)
        # One more row lies beyond a bound that N rows kept with a chance of about 1 / N.
        is_share = y.min() >= 0 and 0.5 < y.max() <= 1
        is_kept = np.array([y.min() >= 0, is_share]) & np.isinf(support)
        bounds = np.array([0, 1]) + np.array([-0.5, 0.5]) * (step or 0)
        low, high = np.where(is_kept, bounds, [-np.inf, np.inf]).tolist()
        below, above = (is_kept / len(y)).tolist()
        plain = replace(plain, soft_bounds=(low, high), leaks=(below, above))
        # The inverse hyperbolic sine is a logarithm far above its width.
        width = float(sizes.min()) / 1000
        reach = 10 * float(sizes.max()) / width
        log = replace(plain, width=width, sd=width, asinh_range=(0.0, reach))
        if (exposure == 1).all():
            return cls(plain, log, *errors, 1.0 if is_share else support[1], has_trials=False)
        is_bounded = history.is_whole and (exposure % 1 == 0).all() and (y <= exposure).all()
        return cls(plain, log, *errors, np.inf, bool(is_bounded and y.sum() > 0.2 * exposure.sum()))

    def distribution(
        self, kinds: Indices, centres: Floats, variances: Floats, lumps: Floats, exposure: Floats
    ) -> list[tuple[Indices, Distribution]]:
        """For each kind, its rows and their distributions.

        `centres` and `variances` are of the outcome, or for `Kind.LOG` of its logarithm. `lumps`,
        (2, B), are the chance of zero and the variance of the other values' logarithms that a
        lumpy row's past suggests.
        """
        most = np.where(self.has_trials, exposure, self.most)
        is_steady = np.isfinite(most) | (variances < self.steady * centres)
        kinds, parts = np.where(is_steady & (kinds == Kind.COUNT), Kind.STEADY, kinds), []
        for kind in np.unique(kinds).tolist():
            rows = np.flatnonzero(kinds == kind)
            own = self._of(kind, centres[rows], variances[rows], lumps[:, rows], most[rows])
            parts.append((rows, own))
        return parts

    def _of(
        self, kind: int, centres: Floats, variances: Floats, lumps: Floats, most: Floats
    ) -> Distribution:
        nothing = np.zeros((1, len(centres)))
        match kind:
            case Kind.PLAIN:
                scale = np.sqrt(variances) / self.plain.width
                return _normals(self.plain, centres, scale, self.weights, self.sds)
            case Kind.LOG:
                medians = np.exp(centres.clip(-300, 300))
                return _normals(self.log, medians, np.sqrt(variances), self.weights, self.sds)
            case Kind.COUNT:
                burst = np.maximum(variances / centres - 1, 1e-4)[None]
                draw = np.zeros(1, np.intp)
                rates = Rates(nothing, nothing, draw, burst, nothing, self.rate_limits)
                return CountDistribution(rates, centres)
            case Kind.STEADY:
                most = np.where(np.isfinite(most), np.floor(most), np.ceil(1000 * (centres + 1)))
                means = np.minimum(centres, most - 1e-3)
                # Rounding adds a variance of its own.
                unrounded = np.maximum(variances - 1 / 6, variances / 20)
                return SteadyDistribution(most, means, unrounded, nothing)
        # Zeros by chance bring variance. If there is far too little, and zero is not the rule,
        # the past's zeros were foreseeable, such as a shop's closed days.
        whole, of_zeros = np.log1p(variances / centres**2), -np.log1p(-lumps[0]) + 1e-6
        of_zeros *= np.where(of_zeros < 1, np.minimum(2 * whole / of_zeros, 1) ** 3, 1)
        spread = np.maximum(whole - of_zeros, np.minimum(lumps[1] / 2, whole))
        odds, spread = np.expm1(of_zeros).clip(1e-6), spread.clip(1e-6, 3)
        medians = centres * (1 + odds) * np.exp(-spread / 2)
        amounts = _normals(self.log, medians, np.sqrt(spread), np.ones(1), np.ones(1))
        chances = np.stack([odds, 1 + 0 * odds]) / (1 + odds)
        return AtomDistribution(np.zeros(1), np.ones(1), chances[None], amounts)


def _normals(
    target: Target, medians: Floats, scale: Floats, weights: Floats, sds: Floats
) -> Distribution:
    ones = np.ones((len(weights), len(medians)))
    loc = target.to_z(medians).clip(*target.ends()) * ones
    draw = np.zeros(len(weights), np.intp)
    parts = Gaussians(np.log(weights)[:, None] * ones, loc, draw, sds[:, None] * scale, 0 * ones)
    return AmountDistribution(parts, target)


class ByKind(Distribution):
    """Rows that follow different distributions. That share of their variance is `epistemic`."""

    size = 8

    def __init__(self, parts: list[tuple[Indices, Distribution]], epistemic: Floats) -> None:
        self.parts, self.epistemic = parts, epistemic

    def log_prob(self, y: Floats) -> Floats:
        return self._each("log_prob", y)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return self._each("log_mass", low, high)

    def cdf(self, y: Floats) -> Floats:
        return self._each("cdf", y)

    def below(self, y: Floats) -> Floats:
        return self._each("below", y)

    def quantile(self, level: Floats) -> Floats:
        return self._each("quantile", level)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        draws = np.empty((n, len(self.epistemic)))
        for rows, part in self.parts:
            draws[:, rows] = part.sample(n, rng)
        return draws

    def moments(self) -> Moments:
        mean, std = np.empty((2, len(self.epistemic)))
        for rows, part in self.parts:
            own = part.moments()
            mean[rows], std[rows] = own.mean, np.hypot(own.epistemic, own.aleatoric)
        epistemic, aleatoric = np.sqrt([self.epistemic, 1 - self.epistemic]) * std
        return Moments(mean, epistemic, aleatoric, np.zeros((1, len(mean))))

    def _each(self, method: str, *values: Any) -> Floats:
        answers = np.empty(len(self.epistemic))
        for rows, part in self.parts:
            answers[rows] = getattr(part, method)(*(each[rows] for each in values))
        return answers
