"""A layer that gives a flow heavy tails."""

import math

import torch
from torch import Tensor, nn

from flows.checks import check_at_least, check_width


class HeavyTails(nn.Module):
    """`u = scale * asinh(x / scale)`, with a learned scale for each variable; put it first.

    It is about the identity within `scale` of zero and a logarithm beyond, so the layers after it
    see no outliers. A variable with light tails learns a large scale.

    >>> [round(u.item(), 1) for u in HeavyTails(1)(torch.tensor([[0.1], [1000.0]]))[0]]
    [0.1, 7.6]
    """

    def __init__(self, input_size: int) -> None:
        super().__init__()
        check_at_least(1, input_size=input_size)
        self.input_size = input_size
        self.log_scale = nn.Parameter(torch.zeros(input_size))

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log_det)`, both (..., D). The condition is ignored."""
        check_width(x, self.input_size)
        scale = self.log_scale.exp()
        inner = (x / scale).asinh()
        return scale * inner, -_log_cosh(inner)

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`, both (..., D). Draws stop short of overflowing."""
        check_width(u, self.input_size)
        scale, largest = self.log_scale.exp(), math.log(torch.finfo(u.dtype).max) / 3
        inner = (u / scale).clamp(-largest, largest)
        return scale * inner.sinh(), _log_cosh(inner)


def _log_cosh(values: Tensor) -> Tensor:
    return torch.logaddexp(values, -values) - math.log(2)
