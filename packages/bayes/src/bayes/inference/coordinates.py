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
        n_missing = self.size - entries.shape[-1]
        return functional.pad(entries, (0, n_missing), value=value) if n_missing else entries

    def from_whitened(self, whitened: Tensor) -> Tensor:
        return self.padded(self.warp.inverse(whitened))

    def whitened(self, z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The whitened vectors at `z`, and the map from a gradient in them to one in `z`."""
        if not self.n_scales:
            whitened, derivative = self.warp(z[:, : self.n_entries])
            return whitened, lambda gradient: self.padded(gradient.mul_(derivative))
        entries, log_scales = z[:, : self.n_entries], z[:, self.n_entries :] * defaults.LOG_SCALE_SD
        columns = log_scales.exp_().unsqueeze(2).unbind(1)
        whitened = entries.clone()
        # The likelihood's parameters come last, and have no scale.
        tensors = whitened.split_with_sizes(self.sizes, 1)[: self.n_scales]
        for tensor, scale in zip(tensors, columns, strict=False):
            tensor *= scale

        def pull_back(gradient: Tensor) -> Tensor:
            parts = gradient.split_with_sizes(self.sizes, 1)
            products = [torch.linalg.vecdot(*pair) for pair in zip(parts, tensors, strict=False)]
            for part, scale in zip(parts[: self.n_scales], columns, strict=False):
                part *= scale
            of_scales = torch.stack(products, 1).mul_(defaults.LOG_SCALE_SD)
            return self.padded(torch.cat([gradient, of_scales], 1))

        return whitened, pull_back
