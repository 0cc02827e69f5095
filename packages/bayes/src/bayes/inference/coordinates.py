"""The coordinates in which chains move. In them, every prior is a standard normal."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bayes.inference import defaults
from bayes.inference.microcanonical import FEWEST_DIMENSIONS
from bayes.inference.problem import Problem
from bayes.inference.warp import Warp


class Coordinates:
    """One for each entry of the vector, then one for each learned scale, then any spare ones.

    Under the default prior, each weight tensor's sd has a log-normal factor of its own. No fixed
    sd suits both a gentle trend and a fine wave, and this lets the rows choose (Neal 1996).
    """

    def __init__(self, problem: Problem) -> None:
        self.warp, self.n_entries = Warp(problem.prior), problem.size
        self.sizes = [*problem.model.network.flat.sizes, problem.model.sizes[1]]
        self.n_scales = len(self.sizes) - 1 if problem.prior_is_default else 0
        self.size = max(self.n_entries + self.n_scales, FEWEST_DIMENSIONS)

    def padded(self, entries: Tensor, value: float = 0) -> Tensor:
        return functional.pad(entries, (0, self.size - entries.shape[-1]), value=value)

    def from_whitened(self, whitened: Tensor) -> Tensor:
        return self.padded(self.warp.inverse(whitened))

    def whitened(self, z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The whitened vectors at `z`, and the map from a gradient in them to one in `z`."""
        if not self.n_scales:
            whitened, derivative = self.warp(z[:, : self.n_entries])
            return whitened, lambda gradient: self.padded(gradient.mul_(derivative))
        log_scales = z[:, self.n_entries : self.n_entries + self.n_scales] * defaults.LOG_SCALE_SD
        columns = functional.pad(log_scales, (0, 1)).exp_().split(1, 1)
        scales = torch.cat([c.expand(-1, n) for c, n in zip(columns, self.sizes, strict=True)], 1)
        whitened = z[:, : self.n_entries] * scales

        def pull_back(gradient: Tensor) -> Tensor:
            products = (gradient * whitened).split_with_sizes(self.sizes, 1)[:-1]
            of_scales = torch.stack([own.sum(1) for own in products], 1) * defaults.LOG_SCALE_SD
            return self.padded(torch.cat([gradient.mul_(scales), of_scales], 1))

        return whitened, pull_back
