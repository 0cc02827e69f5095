"""A mixture of Student-t distributions: the proposal that is cheap to fit and keeps modes apart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.randomness import chi_square, normal, resample

# Components whose Bhattacharyya coefficient is under exp(-this) do not touch.
_APART = 6.0


def degrees_of_freedom(size: int) -> int:
    """Heavy tails bound the importance weights, but cost more the more variables there are."""
    return 6 + size // 2


def standard_student(generator: Generator, n: int, size: int) -> Tensor:
    degrees = degrees_of_freedom(size)
    return (
        normal(generator, n, size) * (degrees / chi_square(generator, n, degrees))[:, None].sqrt()
    )


def student_log_prob(squared_radius: Tensor, size: int) -> Tensor:
    degrees = degrees_of_freedom(size)
    constant = math.lgamma((degrees + size) / 2) - math.lgamma(degrees / 2)
    constant -= size / 2 * math.log(degrees * math.pi)
    return constant - (degrees + size) / 2 * (squared_radius / degrees).log1p()


class Mixture(NamedTuple):
    log_shares: Tensor
    """(K,)"""
    means: Tensor
    """(K, D)"""
    factors: Tensor
    """(K, D, D): the Cholesky factors of the scale matrices."""

    @property
    def log_volumes(self) -> Tensor:
        return self.factors.diagonal(dim1=1, dim2=2).log().sum(1)

    def squared_radii(self, points: Tensor) -> Tensor:
        """(K, B): each point's squared Mahalanobis distance from each component."""
        offsets = (points - self.means[:, None]).mT
        return torch.linalg.solve_triangular(self.factors, offsets, upper=False).square().sum(1)

    def log_prob(self, points: Tensor) -> Tensor:
        return self._log_joint(self.squared_radii(points)).logsumexp(0)

    def sample(self, n: int, generator: Generator) -> Tensor:
        chosen = resample(self.log_shares.exp(), n, generator)
        noise = standard_student(generator, n, self.means.shape[1])
        return self.means[chosen] + self._stretch(noise, chosen)

    def nudge(self, points: Tensor, step: float, generator: Generator) -> Tensor:
        """A Crank-Nicolson step inside a component, reversible with respect to the mixture.

        A `step` of 1 forgets the start, apart from its component and its scale.
        """
        (n, size), radii = points.shape, self.squared_radii(points)
        chosen = torch.multinomial(self._log_joint(radii).softmax(0).T, 1, generator=generator)[
            :, 0
        ]
        degrees = degrees_of_freedom(size)
        variance = (degrees + radii[chosen, torch.arange(n)]) / chi_square(
            generator, n, degrees + size
        )
        noise = self._stretch(normal(generator, n, size) * variance.sqrt()[:, None], chosen)
        return self.means[chosen].lerp(points, math.sqrt(1 - step**2)) + step * noise

    def overlaps(self) -> Tensor:
        """(K, K): which components touch."""
        covariances = self.factors @ self.factors.mT
        between = (covariances + covariances[:, None]) / 2
        offsets = self.means - self.means[:, None]
        distance = (offsets * torch.linalg.solve(between, offsets)).sum(-1) / 8
        distance += (between.logdet() - self.log_volumes - self.log_volumes[:, None]) / 2
        return distance < _APART

    def _log_joint(self, squared_radii: Tensor) -> Tensor:
        log_prob = student_log_prob(squared_radii, self.means.shape[1])
        return log_prob + (self.log_shares - self.log_volumes)[:, None]

    def _stretch(self, noise: Tensor, chosen: Tensor) -> Tensor:
        return (noise @ self.factors.mT)[chosen, torch.arange(len(noise))]


def standard(size: int) -> Mixture:
    eye = torch.eye(size, dtype=torch.float64)[None]
    return Mixture(eye.new_zeros(1), 0 * eye[:, 0], eye)


def join(mixtures: Sequence[Mixture], log_masses: Tensor) -> Mixture:
    """One mixture of them all, with shares in proportion to `exp(log_masses)`."""
    pairs = zip(mixtures, log_masses.log_softmax(0), strict=True)
    return Mixture(
        torch.cat([mixture.log_shares + log_share for mixture, log_share in pairs]),
        torch.cat([mixture.means for mixture in mixtures]),
        torch.cat([mixture.factors for mixture in mixtures]),
    )
