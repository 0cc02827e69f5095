"""The scale-mixture prior of Blundell et al. 2015, "Weight Uncertainty in Neural Networks"."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ScaleMixturePrior:
    """The prior `pi·N(0, sigma_1²) + (1 − pi)·N(0, sigma_2²)` on each weight.

    >>> prior = ScaleMixturePrior(sigma_1=1.0, sigma_2=0.002, pi=0.8)
    >>> prior.log_prob(torch.tensor([0.0, 20.0]))
    tensor([   3.6942, -201.1421])
    """

    sigma_1: float = 1.0
    sigma_2: float = 0.002
    pi: float = 0.8

    def __post_init__(self) -> None:
        for name, sigma in (("prior_sigma_1", self.sigma_1), ("prior_sigma_2", self.sigma_2)):
            if not 0 < sigma < math.inf:
                raise ValueError(f"{name} must be positive and finite, got {sigma!r}")
        if not 0 <= self.pi <= 1:
            raise ValueError(f"prior_pi must be between 0 and 1, got {self.pi!r}")

    @property
    def components(self) -> list[tuple[float, float]]:
        """The (share, sd) of each distinct Gaussian with a share, widest first."""
        if self.pi == 1 or self.sigma_1 == self.sigma_2:
            return [(1.0, self.sigma_1)]
        if self.pi == 0:
            return [(1.0, self.sigma_2)]
        both = [(self.pi, self.sigma_1), (1 - self.pi, self.sigma_2)]
        return both if self.sigma_1 > self.sigma_2 else both[::-1]

    @property
    def sd(self) -> float:
        """The standard deviation of a weight."""
        return math.sqrt(sum(share * sd**2 for share, sd in self.components))

    def log_prob(self, weight: Tensor) -> Tensor:
        """The log-density of each weight, in the shape of `weight`."""
        terms = [
            math.log(share / (sd * math.sqrt(2 * math.pi))) - 0.5 * (weight / sd).square()
            for share, sd in self.components
        ]
        return torch.stack(terms).logsumexp(0)
