"""Layers that carry positive and bounded variables to the whole line."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flows.checks import check_width


class Bounded(nn.Module):
    """Maps variables in [low, high] to the line; put it first in a flow.

    Each bound is one number, or one for each variable, and may be infinite. From noise to data, two
    finite bounds give a scaled sigmoid, one gives a softplus, and none the identity. Data on a
    bound stays finite; data outside has a log-determinant of `-inf`, and so no density.

    >>> layer = Bounded(low=[0.0, 0.0, -math.inf], high=[1.0, math.inf, math.inf])
    >>> layer.inverse(torch.zeros(1, 3))[0]
    tensor([[0.5000, 0.6931, 0.0000]])
    """

    def __init__(self, low: float | Sequence[float], high: float | Sequence[float]) -> None:
        super().__init__()
        lows, highs = (torch.as_tensor(b, dtype=torch.float64, device="cpu") for b in (low, high))
        sizes = {tuple(bound.shape) for bound in (lows, highs) if bound.dim()}
        if len(sizes) > 1 or max(lows.dim(), highs.dim()) > 1 or not (lows < highs).all():
            raise ValueError(f"each variable needs one low under one high, got {low} and {high}")
        self.input_size = sizes.pop()[0] if sizes else None
        # Plain numbers, not buffers: a float32 buffer would move a bound such as 0.1 for good.
        self.low, self.high = lows.tolist(), highs.tolist()

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: the value and the log-derivative, both shaped like `x`."""
        low, high, has_low, has_high = self._bounds(x)
        floor = torch.finfo(x.dtype).tiny ** 0.5
        above, below = (x - low).clamp(min=floor), (high - x).clamp(min=floor)
        log_above, log_below = above.log(), below.log()
        gap = torch.where(has_low, above, below)
        log_sigmoid = torch.log(-torch.expm1(-gap))
        one_sided = torch.where(has_low, gap + log_sigmoid, -gap - log_sigmoid)

        both, either = has_low & has_high, has_low | has_high
        u = torch.where(both, log_above - log_below, torch.where(either, one_sided, x))
        log_det = torch.where(
            both, (high - low).log() - log_above - log_below, -log_sigmoid * either
        )
        outside = (has_low & (x < low)) | (has_high & (x > high))
        return u, log_det.masked_fill(outside, -math.inf)

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: the value and the log-derivative, both shaped like `u`."""
        low, high, has_low, has_high = self._bounds(u)
        log_up, log_down = F.logsigmoid(u), F.logsigmoid(-u)
        one_sided = torch.where(has_low, low - log_down, high + log_up)

        both, either = has_low & has_high, has_low | has_high
        x = torch.where(both, torch.lerp(low, high, u.sigmoid()), torch.where(either, one_sided, u))
        return x, log_up * has_low + log_down * has_high + (high - low).log() * both

    def _bounds(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The bounds, with finite stand-ins for infinite ones, and which of them are real."""
        if self.input_size is not None:
            check_width(values, self.input_size)
        low, high = values.new_tensor(self.low), values.new_tensor(self.high)
        has_low, has_high = low.isfinite(), high.isfinite()
        anchor = torch.where(has_low, low, torch.where(has_high, high, 0.0))
        step = 1 + anchor.abs()
        return (
            low.where(has_low, anchor - step),
            high.where(has_high, anchor + step),
            has_low,
            has_high,
        )

    def extra_repr(self) -> str:
        return f"low={self.low}, high={self.high}"


class Positive(Bounded):
    """Maps positive variables to the line, by the inverse of softplus.

    >>> bool((Positive().inverse(torch.randn(5, 2))[0] > 0).all())
    True
    """

    def __init__(self) -> None:
        super().__init__(0.0, math.inf)
