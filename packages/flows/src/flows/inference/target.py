"""The unnormalised posterior that the samplers see, and the count of its calls."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flows.checks import as_tensor
from flows.inference.prior import Prior
from flows.inference.progress import Progress


class Target:
    def __init__(
        self, log_likelihood: Callable[[Tensor], Any], prior: Prior, progress: Progress
    ) -> None:
        self.log_likelihood, self.prior, self.progress = log_likelihood, prior, progress
        self.calls = 0
        self.stage = ""

    def parts(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """The log-prior and log-likelihood, each (B,). A failed solve has a likelihood of zero."""
        log_prior, theta = self.prior.log_prob(free), self.prior.to_theta(free)
        possible = log_prior.isfinite() & theta.isfinite().all(1)
        log_likelihood = torch.full_like(log_prior, -math.inf)
        if possible.any():
            log_likelihood[possible] = self._call(theta[possible])
        return log_prior, log_likelihood

    def log_density(self, free: Tensor) -> Tensor:
        return torch.add(*self.parts(free))

    def _call(self, theta: Tensor) -> Tensor:
        values = as_tensor(self.log_likelihood(theta.clone()), "log_likelihood's result")
        if len(theta) == 1:  # SciPy's densities, and `squeeze`, drop the axis of a single row.
            values = torch.atleast_1d(values)
        if values.shape != (len(theta),):
            raise ValueError(
                f"log_likelihood must map {tuple(theta.shape)} to ({len(theta)},), one value for "
                f"each row, got {tuple(values.shape)}"
            )
        if values.isposinf().any():
            raise ValueError(f"log_likelihood is +inf at {theta[values.isposinf()][0].tolist()}")
        self.calls += len(theta)
        self.progress.show(f"{self.stage}, {self.calls:,} calls")
        return values.masked_fill(values.isnan(), -math.inf)
