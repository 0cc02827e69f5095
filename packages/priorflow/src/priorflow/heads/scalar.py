"""Heads for one numeric target: mixtures of standard normals, each moved, scaled and bent."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flows import Chain, Spline
from priorflow.heads.base import Head, weighted_mean
from priorflow.table.target import SMALLEST_SCALE, Target

LARGEST_LOG_SCALE = 1.0
_LARGEST_OFFSET = 6.0
_LARGEST_LOG_RATIO = 1.5
# A component far narrower than a bin gains no mass, and has no gradient once in the wrong one.
_SMALLEST_SHARE_OF_A_STEP = 0.05
_LARGEST_NOISE = 1e15  # its square is finite in float32


class Components(NamedTuple):
    """K components for each row: all (K, ..., B), and `shape` with a last axis of parameters."""

    log_weight: Tensor
    loc: Tensor
    scale: Tensor
    shape: Tensor


class MixtureHead(Head):
    """A mixture of `n_components` Gaussians. Subclasses bend them, by `n_shape` parameters."""

    def __init__(self, target: Target, n_components: int, n_shape: int = 0) -> None:
        super().__init__()
        self.target, self.n_components, self.n_shape = target, n_components, n_shape
        self.n_params = 2 + (3 * n_components if n_components > 1 else 0) + n_shape
        smallest = max(
            SMALLEST_SCALE * target.sd, _SMALLEST_SHARE_OF_A_STEP * (target.grid_step or 0)
        )
        self._smallest_scale = smallest / (target.width * target.scale)

    def components(self, params: Tensor) -> Components:
        """The parameters are a shift and a log-scale for the whole row, then the rest.

        Components lie in units of that scale. Free ones that the data leave idle would stay as
        wide as the whole target, and at a weight of 0.1% still rule the variance.
        """
        k, n_plain = self.n_components, self.n_params - self.n_shape
        plain = params[..., :n_plain].movedim(-1, 0).contiguous()
        loc, log_scale, own = plain.split([1, 1, n_plain - 2])
        log_scale, log_weight = log_scale.clamp(max=LARGEST_LOG_SCALE), torch.zeros_like(loc)
        if k > 1:
            logits, offsets, log_ratios = own.chunk(3)
            # Set apart, so that they do not start as copies of each other.
            starts = torch.linspace(-0.5, 0.5, k, dtype=loc.dtype, device=loc.device)
            offsets = offsets + starts.view(-1, *[1] * (loc.dim() - 1))
            loc = loc + log_scale.exp() * offsets.clamp(-_LARGEST_OFFSET, _LARGEST_OFFSET)
            log_scale = log_scale + log_ratios.clamp(max=_LARGEST_LOG_RATIO)
            log_scale, log_weight = log_scale.clamp(max=LARGEST_LOG_SCALE), logits.log_softmax(0)
        scale = log_scale.exp() + self._floor(loc.detach())
        shape = params[..., n_plain:].expand(k, *params.shape[:-1], -1)
        return Components(log_weight, loc, scale, shape)

    def _floor(self, z: Tensor) -> Tensor | float:
        """The smallest scale, which is fixed in the target's units, at `z`."""
        low, high = map(math.asinh, self.target.bend)
        if low == high:
            return self._smallest_scale
        bent = (z * self.target.scale + self.target.shift).clamp_(low, high)
        return self._smallest_scale / bent.cosh_()

    def to_noise(self, parts: Components, z: Tensor) -> tuple[Tensor, Tensor]:
        """The standard normal value that each component maps `z` to, and log du/dz."""
        t = ((z - parts.loc) / parts.scale).clamp(-_LARGEST_NOISE, _LARGEST_NOISE)
        if not self.n_shape:
            return t, -parts.scale.log()
        u, log_slope = self._bend(t, parts.shape, inverse=False)
        return u, log_slope - parts.scale.log()

    def from_noise(self, parts: Components, u: Tensor) -> Tensor:
        t = self._bend(u, parts.shape, inverse=True)[0] if self.n_shape else u
        return torch.addcmul(parts.loc, parts.scale, t)

    def _bend(self, values: Tensor, shape: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def log_prob(self, params: Tensor, cells: Tensor) -> Tensor:
        parts = self.components(params)
        if self.training and self.n_shape and cells.shape[-1] == 1:
            # A bend could undo the floor on the scale; blurring the target takes away the reward.
            cells = cells + torch.randn_like(cells) * self._floor(cells)
        return self.score(parts, cells)

    def score(self, parts: Components, cells: Tensor) -> Tensor:
        """The mixture's log-density at a point, or its log-mass between a bin's two edges."""
        u, log_slope = self.to_noise(parts, cells[..., 0])
        if cells.shape[-1] == 1:
            each = torch.addcmul(log_slope, u, u, value=-0.5) - 0.5 * math.log(2 * math.pi)
        else:
            each = _log_normal_mass(u, self.to_noise(parts, cells[..., 1])[0])
        return (each + parts.log_weight).logsumexp(0)

    def cdf(self, params: Tensor, cells: Tensor) -> Tensor | None:
        if cells.shape[-1] > 1:
            return None
        return self.mass_below(self.components(params), cells[..., 0])

    def mass_below(self, parts: Components, z: Tensor) -> Tensor:
        return (parts.log_weight.exp() * normal_cdf(self.to_noise(parts, z)[0])).sum(0)

    def pool(self, params: Tensor, weights: Tensor, spread: Tensor, width: Tensor) -> Tensor:
        parts = self.components(params)
        centres = (parts.log_weight.exp() * parts.loc).sum(0)
        move = (spread - 1) * (centres - weighted_mean(centres, weights))
        loc, log_scale, rest = params.split([1, 1, self.n_params - 2], -1)
        if self.n_components == 1:
            return torch.cat([loc + move.unsqueeze(-1), log_scale + width.log(), rest], -1)
        logits, offsets, log_ratios = rest.chunk(3, -1)
        log_ratios = log_ratios + width.log()
        return torch.cat([loc + move.unsqueeze(-1), log_scale, logits, offsets, log_ratios], -1)


class SplineHead(MixtureHead):
    """A conditional spline flow: a shift and scale, then splines whose knots the network emits."""

    def __init__(self, target: Target, n_splines: int) -> None:
        splines = Chain(*[Spline() for _ in range(n_splines)])
        super().__init__(target, 1, splines.n_params)
        self.splines = splines

    def _bend(self, values: Tensor, shape: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        return (self.splines.inverse if inverse else self.splines.forward)(values, shape)


class FlowHead(MixtureHead):
    """A shift and scale, then a whole `flow` of one variable, conditional on the other outputs."""

    def __init__(self, target: Target, flow: nn.Module, n_conditions: int) -> None:
        super().__init__(target, 1, n_conditions)
        self.flow = flow

    def _bend(self, values: Tensor, shape: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        direction = self.flow.inverse if inverse else self.flow
        mapped, log_det = direction(values.unsqueeze(-1), shape)  # type: ignore[operator]
        return mapped.squeeze(-1), log_det.squeeze(-1)


def _log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(Φ(high) − Φ(low)), mirrored into the lower tail, where Φ keeps its precision."""
    dtype = low.dtype
    is_upper = low + high > 0
    ends = torch.stack([torch.where(is_upper, -high, low), torch.where(is_upper, -low, high)])
    log_low, log_high = torch.special.log_ndtr(ends.double())
    return (log_high + (log_low - log_high).clamp(max=-1e-100).expm1().neg().log()).to(dtype)


def normal_cdf(u: Tensor) -> Tensor:
    # The clamp keeps erfc away from denormal results, which are slow.
    return (u * -math.sqrt(0.5)).clamp(max=26).erfc() * 0.5
