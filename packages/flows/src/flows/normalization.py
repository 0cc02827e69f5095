"""Layers that shift and scale each variable by statistics of the data."""

import torch
from torch import Tensor, nn

from flows.checks import check_at_least, check_width


class BatchNorm(nn.Module):
    """`u = exp(log_gamma) * (x - mean) / sqrt(var + eps) + beta`, for each variable.

    In training mode `forward` uses the batch's statistics, and `inverse` undoes the last `forward`.
    Evaluation, and a batch of one row, use the running averages, in which `momentum` weights the
    old value. These start at 0 and 1; what is left of that start is taken out when they are used,
    so they are sound from the first batch on.

    >>> layer = BatchNorm(1)
    >>> _ = layer(torch.tensor([[49.0], [50.0], [51.0]]))
    >>> round(layer.eval()(torch.tensor([[52.0]]))[0].item(), 2)
    2.0
    """

    running_mean: Tensor
    running_var: Tensor
    start_weight: Tensor
    last_statistics: Tensor | None

    def __init__(self, input_size: int, momentum: float = 0.9, eps: float = 1e-5) -> None:
        super().__init__()
        check_at_least(1, input_size=input_size)
        if not (0 <= momentum <= 1 and eps >= 0):
            raise ValueError(f"need momentum in [0, 1] and eps >= 0, got {momentum} and {eps}")
        self.input_size, self.momentum, self.eps = input_size, momentum, eps
        self.log_gamma = nn.Parameter(torch.zeros(input_size))
        self.beta = nn.Parameter(torch.zeros(input_size))
        self.register_buffer("running_mean", torch.zeros(input_size))
        self.register_buffer("running_var", torch.ones(input_size))
        self.register_buffer("start_weight", torch.ones(()))
        self.register_buffer("last_statistics", None, persistent=False)

    def forward(self, x: Tensor, cond_y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log_det)`, both (..., D). The condition is ignored."""
        check_width(x, self.input_size)
        rows = x.reshape(-1, self.input_size)
        if self.training and len(rows) > 1:
            mean = rows.mean(0)
            var = (rows - mean).square().sum(0) / (len(rows) - 1)
            self._track(mean.detach(), var.detach())
        else:
            mean, var = self._running_statistics()
        if self.training:
            self.last_statistics = torch.stack((mean, var)).detach()
        log_slope = self.log_gamma - 0.5 * (var + self.eps).log()
        return torch.addcmul(self.beta, x - mean, log_slope.exp()), log_slope.expand_as(x).clone()

    def inverse(self, y: Tensor, cond_y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`, both (..., D). The condition is ignored."""
        check_width(y, self.input_size)
        if self.training and self.last_statistics is not None:
            mean, var = self.last_statistics.unbind(0)
        else:
            mean, var = self._running_statistics()
        log_slope = 0.5 * (var + self.eps).log() - self.log_gamma
        return torch.addcmul(mean, y - self.beta, log_slope.exp()), log_slope.expand_as(y).clone()

    def _track(self, mean: Tensor, var: Tensor) -> None:
        # One batch with a NaN or an overflow must not spoil the averages for good.
        share = var.isfinite().all().to(var.dtype) * (1 - self.momentum)
        self.running_mean.lerp_(mean.nan_to_num(0.0, 0.0, 0.0), share)
        self.running_var.lerp_(var.nan_to_num(0.0, 0.0, 0.0), share)
        self.start_weight.mul_(1 - share)

    def _running_statistics(self) -> tuple[Tensor, Tensor]:
        start = self.start_weight * (self.start_weight < 1)
        var = (self.running_var - start).clamp(min=0)
        return self.running_mean / (1 - start), var / (1 - start)


class ActNorm(nn.Module):
    """`u = (x - shift) * exp(-log_scale)`, learned, from Kingma and Dhariwal 2018, "Glow".

    The first training batch of several rows sets both so as to standardise it. That happens only
    once: not again after loading, nor once `inverse` has run with gradients, which may train it.

    >>> ActNorm(1)(torch.tensor([[49.0], [50.0], [51.0]]))[0].flatten().tolist()
    [-1.0, 0.0, 1.0]
    """

    def __init__(self, input_size: int) -> None:
        super().__init__()
        check_at_least(1, input_size=input_size)
        self.input_size = input_size
        self.shift = nn.Parameter(torch.zeros(input_size))
        self.log_scale = nn.Parameter(torch.zeros(input_size))
        # Extra state, not a buffer: reading a buffer would stall an accelerator at every call.
        self.initialized = False

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.initialized, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.initialized = bool(state)

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log_det)`, both (..., D). The condition is ignored."""
        check_width(x, self.input_size)
        if self.training and not self.initialized and x.numel() > self.input_size:
            self._initialize(x.reshape(-1, self.input_size))
        log_slope = -self.log_scale
        return (x - self.shift) * log_slope.exp(), log_slope.expand_as(x).clone()

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`, both (..., D). The condition is ignored."""
        check_width(u, self.input_size)
        self.initialized = self.initialized or torch.is_grad_enabled()
        x = torch.addcmul(self.shift, u, self.log_scale.exp())
        return x, self.log_scale.expand_as(u).clone()

    @torch.no_grad()
    def _initialize(self, rows: Tensor) -> None:
        # A variable that is constant in this batch, or not finite, keeps a scale of one.
        self.shift.copy_(rows.mean(0).nan_to_num(0.0, 0.0, 0.0))
        self.log_scale.copy_((rows - rows[0]).std(0).log().nan_to_num(0.0, 0.0, 0.0))
        self.initialized = True
