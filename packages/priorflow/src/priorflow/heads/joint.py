"""The head for several numeric targets: one conditional flow over them all."""

import torch
from torch import Tensor

from flows import Flow
from priorflow.heads.base import Head, weighted_mean
from priorflow.heads.scalar import LARGEST_LOG_SCALE
from priorflow.table.target import SMALLEST_SCALE


class JointHead(Head):
    """The parameters are each target's shift and log-scale, then the flow's condition.

    A cell is the T targets in z, followed by the T widths of their bins, zero off a grid.
    """

    def __init__(self, flow: Flow, n_conditions: int) -> None:
        super().__init__()
        self.flow = flow
        self.sizes = [flow.input_size, flow.input_size, n_conditions]
        self.n_params = sum(self.sizes)

    def log_prob(self, params: Tensor, cells: Tensor) -> Tensor:
        """In training, at a random point of the bin, so that no spike on the grid pays."""
        z, bin_widths = cells.chunk(2, -1)
        if self.training:
            z = z + (torch.rand_like(z) - 0.5) * bin_widths + torch.randn_like(z) * SMALLEST_SCALE
        loc, scale, condition = self._split(params)
        return self.flow.log_prob((z - loc) / scale, condition) - scale.log().sum(-1)

    def from_noise(self, params: Tensor, u: Tensor) -> Tensor:
        loc, scale, condition = self._split(params)
        return loc + scale * self.flow.inverse(u, condition)[0]

    def pool(self, params: Tensor, weights: Tensor, spread: Tensor, width: Tensor) -> Tensor:
        loc, log_scale, condition = params.split(self.sizes, -1)
        loc = loc + (spread - 1) * (loc - weighted_mean(loc, weights))
        return torch.cat([loc, log_scale + width.log(), condition], -1)

    def _split(self, params: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        loc, log_scale, condition = params.split(self.sizes, -1)
        return loc, log_scale.clamp(max=LARGEST_LOG_SCALE).exp() + SMALLEST_SCALE, condition
