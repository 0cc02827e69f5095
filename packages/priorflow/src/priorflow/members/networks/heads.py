"""The likelihoods that networks are trained on. `outputs` reads the same parameters in NumPy."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayes import Likelihood
from bayes.seeding import normal_like
from priorflow.distributions.components import LARGEST_LOG_RATE, LARGEST_NOISE, SMALLEST_EXCESS
from priorflow.members.networks.outputs import (
    FIRST_LOG_EXCESS,
    LARGEST_LOG_RATIO,
    LARGEST_LOG_SCALE,
    LARGEST_OFFSET,
    N_CONDITIONS,
    Outputs,
)
from priorflow.members.networks.transforms import build_flow, transform
from priorflow.plain import Floats
from priorflow.target.observed import Observed
from priorflow.target.target import Target

_LOGIT_GAIN, _CENTRE_GAIN, _NOISE_GAIN = 6.0, 2.0, 0.25
_LOG_SCALE_PRIOR, _SHAPE_SD = (-1.0, 0.7), 0.4
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Head(Likelihood):
    """A family of distributions, of which a network's `n_params` outputs pick one for each row.

    `log_prob` takes outputs, (..., B, P), and targets, (B, 3): each outcome's low end, high
    end and exposure. `log_prob_and_gradient` is that of `bayes.train`, with the rows last.
    """

    takes_chains = True
    n_params: int

    def output_gains(self) -> list[float]:
        """For `Blueprint`. Few rows say little of how the noise varies, so its gain is small."""
        return [_CENTRE_GAIN] + [_NOISE_GAIN] * (self.n_params - 1)

    def prior_outputs(self) -> tuple[list[float], list[float]]:
        """The mean and the sd of each output, for a network whose weights are sampled."""
        return [0.0] * self.n_params, [_CENTRE_GAIN] + [_SHAPE_SD] * (self.n_params - 1)


class ClassHead(Head):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_params = n_classes

    def output_gains(self) -> list[float]:
        return [_LOGIT_GAIN] * self.n_params

    def prior_outputs(self) -> tuple[list[float], list[float]]:
        return [0.0] * self.n_params, [_CENTRE_GAIN] * self.n_params

    def log_prob(self, params: Tensor, y: Tensor) -> Tensor:
        # Classes go first, so that the softmax runs along rows: far quicker for few classes.
        log_shares = params.movedim(-1, 0).contiguous().log_softmax(0)
        return log_shares.gather(0, y[..., 0].long().expand(1, *params.shape[:-1]))[0]

    def log_prob_and_gradient(self, params: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        log_shares, labels = params.log_softmax(1), y[..., 0].long().unsqueeze(1)
        gradients = log_shares.exp().neg_().scatter_add_(1, labels, torch.ones_like(params[:, :1]))
        return log_shares.gather(1, labels)[:, 0], gradients


class RateHead(Head):
    """A negative binomial, as `Rates`."""

    n_params = 3

    def log_prob(self, params: Tensor, y: Tensor) -> Tensor:
        low, high, exposure = y.unbind(-1)
        log_rate, *log_excess = params.double().unbind(-1)
        burst, frailty = ((part.clamp(max=8) + FIRST_LOG_EXCESS).exp() for part in log_excess)
        means = log_rate.clamp(-LARGEST_LOG_RATE, LARGEST_LOG_RATE).exp() * exposure
        excess = burst + (frailty + SMALLEST_EXCESS) * means
        sizes, counts = means / excess, low.double()
        log_none = -sizes * excess.log1p()
        ways = (counts + sizes).lgamma() - sizes.lgamma() - (counts + 1).lgamma()
        exact = log_none + ways + counts * (excess / (1 + excess)).log()
        return torch.where(high > low, log_none.expm1().neg().log(), exact).to(params.dtype)


class ScalarHead(Head):
    """A mixture of Gaussians, or one that a `flow` transforms, as `n_shape` more parameters say.

    The parameters are a shift and a log-scale for the whole row, then the rest. Components lie in
    units of that scale. Free ones that the data leave idle would stay as wide as the whole target,
    and at a weight of 0.1% still rule the variance.
    """

    def __init__(
        self, target: Target | None, n_components: int, flow: Any = None, n_shape: int = 0
    ) -> None:
        super().__init__()
        self.target, self.n_components = target, n_components
        self.flow, self.n_shape = flow, n_shape
        self.n_params = 2 + (3 * n_components if n_components > 1 else 0) + n_shape

    def prior_outputs(self) -> tuple[list[float], list[float]]:
        means, sds = super().prior_outputs()
        means[1], sds[1] = _LOG_SCALE_PRIOR
        return means, sds

    def log_prob(self, params: Tensor, y: Tensor) -> Tensor:
        low, high, _ = y.unbind(-1)
        k, n_plain = self.n_components, self.n_params - self.n_shape
        plain = params[..., :n_plain].movedim(-1, 0).contiguous()
        loc, log_scale, own = plain.split([1, 1, n_plain - 2])
        log_scale, log_weight = log_scale.clamp(max=LARGEST_LOG_SCALE), torch.zeros_like(loc)
        if k > 1:
            logits, offsets, log_ratios = own.chunk(3)
            # Set apart, so that they do not start as copies of each other.
            starts = torch.linspace(-0.5, 0.5, k, dtype=loc.dtype, device=loc.device)
            offsets = offsets + starts.view(-1, *[1] * (loc.dim() - 1))
            loc = loc + log_scale.exp() * offsets.clamp(-LARGEST_OFFSET, LARGEST_OFFSET)
            log_scale = log_scale + log_ratios.clamp(max=LARGEST_LOG_RATIO)
            log_scale, log_weight = log_scale.clamp(max=LARGEST_LOG_SCALE), logits.log_softmax(0)
        scale = log_scale.exp() + self._floor(loc.detach())

        def to_noise(z: Tensor) -> tuple[Tensor, Tensor | float]:
            t = ((z - loc) / scale).clamp(-LARGEST_NOISE, LARGEST_NOISE)
            shape = params[None, ..., n_plain:]
            return transform(self.flow, t, shape, False) if self.n_shape else (t, 0.0)

        is_exact = low == high
        n_exact, each = int(is_exact.sum()), None
        if n_exact < is_exact.numel():
            each = _log_normal_mass(to_noise(low)[0], to_noise(high)[0])
        if n_exact:
            # A flow could undo the floor on the scale; blurring the target takes away the reward.
            is_blurred = self.training and self.n_shape
            u, log_jacobian = to_noise(
                low + normal_like(low) * self._floor(low) if is_blurred else low
            )
            heights = torch.addcmul(log_jacobian - _LOG_ROOT_TWO_PI - scale.log(), u, u, value=-0.5)
            each = heights if each is None else torch.where(is_exact, heights, each)
        return (log_weight + each).logsumexp(0)  # type: ignore[operator]

    def _floor(self, z: Tensor) -> Tensor | float:
        """As `Target.floor`, but for its warp."""
        assert self.target is not None
        if not self.target.is_transformed:
            return self.target.smallest_scale
        low, high = map(math.asinh, self.target.asinh_range)
        transformed = (z * self.target.scale + self.target.shift).clamp_(low, high)
        return self.target.smallest_scale / transformed.cosh_()


class MixtureHead(ScalarHead):
    """Several Gaussians, which the default model has, with their gradient by hand."""

    def log_prob_and_gradient(self, params: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        k, (low, high, _) = self.n_components, y.unbind(-1)
        loc, raw_scale, logits, raw_offsets, ratios = params.split([1, 1, k, k, k], 1)
        log_unit = raw_scale.clamp(max=LARGEST_LOG_SCALE)
        starts = torch.linspace(-0.5, 0.5, k, dtype=loc.dtype, device=loc.device)
        raw_offsets, unit = raw_offsets + starts.unsqueeze(1), log_unit.exp()
        moves = raw_offsets.clamp(-LARGEST_OFFSET, LARGEST_OFFSET).mul_(unit)
        raw_scales = ratios.clamp(max=LARGEST_LOG_RATIO).add_(log_unit)
        locs, own_scales = loc + moves, raw_scales.clamp(max=LARGEST_LOG_SCALE).exp_()
        scales, log_weights = own_scales + self._floor(locs), logits.log_softmax(1)
        each, in_loc, in_log_scale = _normal_terms(low[:, None], high[:, None], locs, scales)
        shares = each.add_(log_weights).softmax(1)
        in_loc = in_loc.mul_(shares).div_(scales)
        in_log_scale.mul_(shares).mul_(own_scales.div_(scales)).mul_(
            raw_scales <= LARGEST_LOG_SCALE
        )
        in_unit = in_log_scale.addcmul(in_loc, moves).sum(1, keepdim=True)
        gradients = [
            in_loc.sum(1, keepdim=True),
            in_unit.mul_(raw_scale <= LARGEST_LOG_SCALE),
            shares - log_weights.exp_(),
            in_loc.mul_(unit).mul_(raw_offsets.abs_() <= LARGEST_OFFSET),
            in_log_scale.mul_(ratios <= LARGEST_LOG_RATIO),
        ]
        return each.amax(1) - shares.amax(1).log_(), torch.cat(gradients, 1)


def head_targets(observed: Observed) -> Floats:
    """(N, 3): the outcomes as a head takes them."""
    return np.stack([observed.low, observed.high, observed.exposure], -1)


def build_head(outputs: Outputs, target: Target | None) -> Head:
    if outputs.kind == "classes":
        return ClassHead(outputs.size)
    if outputs.kind == "rates":
        return RateHead()
    if outputs.kind == "mixture":
        return (MixtureHead if outputs.size > 1 else ScalarHead)(target, outputs.size)
    flow = build_flow(outputs.kind, outputs.size, outputs.n_targets, outputs.width, N_CONDITIONS)
    return ScalarHead(target, 1, flow, flow.n_params if outputs.kind == "spline" else N_CONDITIONS)


def _normal_terms(low: Tensor, high: Tensor, loc: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
    """A normal's log-likelihood, and its gradients in `loc` / `scale` and in log `scale`."""
    is_exact, u = low == high, (low - loc).div_(scale).clamp_(-LARGEST_NOISE, LARGEST_NOISE)
    squares = u * u
    at_points = scale.log().add_(squares, alpha=0.5).add_(_LOG_ROOT_TWO_PI).neg_(), u, squares - 1
    if is_exact.all():
        return at_points
    ends = torch.stack([u, (high - loc) / scale]).double()
    log_mass = _log_normal_mass(*ends)
    heights = (ends * ends).mul_(-0.5).sub_(log_mass + _LOG_ROOT_TWO_PI).exp_()
    moments = heights * ends
    over_ranges = log_mass, heights[0] - heights[1], moments[0] - moments[1]
    pairs = zip(at_points, over_ranges, strict=True)
    return tuple(torch.where(is_exact, point, ranged.to(u.dtype)) for point, ranged in pairs)


def _log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(Φ(high) − Φ(low)), mirrored into the lower tail, where Φ keeps its precision."""
    dtype = low.dtype
    is_upper = low + high > 0
    ends = torch.stack([torch.where(is_upper, -high, low), torch.where(is_upper, -low, high)])
    log_low, log_high = torch.special.log_ndtr(ends.double())
    return (log_high + (log_low - log_high).clamp(max=-1e-100).expm1().neg().log()).to(dtype)
