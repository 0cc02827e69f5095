"""The distributions of a block of B rows in the target's own units, and the plain kind of them."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorflow.distributions.components import Components, Gaussians
from priorflow.distributions.mixture import Mixture
from priorflow.plain import Floats
from priorflow.target.target import Target


class Moments(NamedTuple):
    """The mean and the two parts of the sd, (B,) each.

    `departures`, (D, B), are how far each plausible model's mean is from the mean, times the root
    of its weight. They tell which rows would err together.
    """

    mean: Floats
    epistemic: Floats
    aleatoric: Floats
    departures: Floats

    def sharing(self, sd: Floats) -> "Moments":
        """With so much of the noise, (B,), counted instead as one error that all rows share."""
        sd = np.minimum(sd, self.aleatoric)
        noise, departures = np.sqrt(self.aleatoric**2 - sd**2), np.vstack([self.departures, sd])
        return Moments(self.mean, np.hypot(self.epistemic, sd), noise, departures)


class Distribution(ABC):
    """Arrays in and out are (B,), unless said otherwise. `size` counts the components of a row."""

    size: int

    @abstractmethod
    def log_prob(self, y: Floats) -> Floats: ...

    @abstractmethod
    def log_mass(self, low: Floats, high: Floats) -> Floats:
        """log P(low < Y ≤ high)."""

    @abstractmethod
    def cdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def below(self, y: Floats) -> Floats:
        """P(Y < y)."""

    @abstractmethod
    def quantile(self, level: Floats) -> Floats:
        """For levels inside (0, 1)."""

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """(n, B)."""

    @abstractmethod
    def moments(self) -> Moments: ...


class AmountDistribution(Distribution):
    """A mixture on the standardised scale, seen through the `target`'s map, grid and support."""

    def __init__(self, components: Components, target: Target) -> None:
        assert isinstance(components, Gaussians)
        self.components, self.target, self.extremes = components, target, target.extremes()
        shape = components.shape
        self.size = len(components.loc) * (1 if shape is None else shape.shape[-1] // 4 + 1)

    @cached_property
    def mixture(self) -> Mixture:
        target, parts = self.target, self.components.finished(self.target)
        if target.end_bins is not None:  # a row far from the others would walk out of the last bin
            parts = replace(parts, loc=parts.loc.clip(*target.ends()))
        return Mixture(parts, target.ends(), target.leaks)

    def log_prob(self, y: Floats) -> Floats:
        target = self.target
        log_probs = self.mixture.log_prob(target.observe(y.clip(*self.extremes)))
        is_outside = (y < target.support[0]) | (y > target.support[1]) | np.isinf(y)
        return np.where(is_outside, -np.inf, log_probs)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return self.mixture.log_mass(self.target.edge(low), self.target.edge(high))

    def cdf(self, y: Floats) -> Floats:
        return self.mixture.cdf(self.target.edge(y))

    def below(self, y: Floats) -> Floats:
        return self.cdf(y - 0.5 * (self.target.grid_step or 0))

    def quantile(self, level: Floats) -> Floats:
        return self._outcomes(self.mixture.quantile(level))

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self._outcomes(self.mixture.sample(n, rng))

    def moments(self, nodes_for_a_row: int = 1024) -> Moments:
        target, parts = self.target, self.mixture.parts
        unit = target.width  # squares of the target's own units may leave a float's range
        has_jumps = target.grid_step is not None or np.isfinite(self.mixture.ends).any()
        if has_jumps or target.is_transformed or target.warp or parts.flow is not None:
            n_nodes = max(64 if has_jumps else 16, nodes_for_a_row // len(parts.draw))
            z, node_masses = self.mixture.quadrature(n_nodes, target.quadrature_reach)
            y, masses = self._outcomes(z) / unit, node_masses.sum(0) + 1e-300
            means = np.einsum("njb,njb->jb", node_masses, y) / masses
            if target.follow_up is not None:
                errors = target.follow_up.shared_errors(y * unit) / unit
                of_the_tail = np.einsum("njb,njb->b", node_masses, errors)
            y -= means
            variances = np.einsum("njb,njb,njb->jb", node_masses, y, y) / masses
        else:
            masses, means = np.exp(parts.log_weight) + 1e-300, target.to_y(parts.loc) / unit
            variances = (parts.scale * target.scale) ** 2
        moments = mixture_moments(masses, means, variances, parts.draw, parts.epistemic_share)
        if target.follow_up is not None:
            moments = moments.sharing(of_the_tail)
        return Moments(*(moment * unit for moment in moments))

    def _outcomes(self, z: Floats) -> Floats:
        y = self.target.snap(self.target.to_y(z))
        return y.clip(*self.extremes, out=y)


class ScaledDistribution(Distribution):
    """A continuous `distribution`, times a positive `factor`, (B,)."""

    def __init__(self, distribution: Distribution, factor: Floats) -> None:
        self.distribution, self.factor, self.size = distribution, factor, distribution.size

    def log_prob(self, y: Floats) -> Floats:
        return self.distribution.log_prob(y / self.factor) - np.log(self.factor)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return self.distribution.log_mass(low / self.factor, high / self.factor)

    def cdf(self, y: Floats) -> Floats:
        return self.distribution.cdf(y / self.factor)

    def below(self, y: Floats) -> Floats:
        return self.cdf(y)

    def quantile(self, level: Floats) -> Floats:
        return self.distribution.quantile(level) * self.factor

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.distribution.sample(n, rng) * self.factor

    def moments(self) -> Moments:
        return Moments(*(moment * self.factor for moment in self.distribution.moments()))


def mixture_moments(
    masses: Floats,
    means: Floats,
    variances: Floats,
    draw: np.ndarray,
    epistemic_share: Floats | float,
) -> Moments:
    """From J components' own, (J, B) each. `draw` and `epistemic_share` are as in `Gaussians`."""
    membership = (draw == np.arange(draw.max() + 1)[:, None]).astype(np.float64)
    draw_masses = membership @ masses
    draw_means, mean = membership @ (masses * means) / draw_masses, (masses * means).sum(0)
    departures = np.sqrt(draw_masses) * (draw_means - mean)
    epistemic = (departures**2).sum(0) + (masses * epistemic_share * variances).sum(0)
    within_a_draw = (means - draw_means[draw]) ** 2 + (1 - epistemic_share) * variances
    aleatoric = (masses * within_a_draw).sum(0)
    return Moments(mean, np.sqrt(epistemic), np.sqrt(aleatoric.clip(0)), departures)
