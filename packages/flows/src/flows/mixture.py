"""A mixture of Gaussians, written as the map that carries it to a standard normal."""

import math

import torch
from torch import Tensor

from flows.checks import check_at_least
from flows.elementwise import ElementwiseMap, soft_clip

_MAX_LOGIT = 5.0
_MAX_LOG_SCALE = 4.0
# This many sds past every component, where under 1e-15 of the mass is left, the map goes straight.
_TAIL = 8.0


class GaussianMixture(ElementwiseMap):
    """`u = Φ⁻¹(F(x))`, where F is the cdf of a mixture of `components` Gaussians.

    So `x` follows the mixture when `u` is standard normal, and a `MADE` with this map is the
    mixture-of-Gaussians MADE, with draws that stay differentiable. The parameters are the
    components' logits, then their means, then their log-scales.

    >>> params = torch.tensor([0.0, 0.0, -2.0, 2.0, 0.0, 0.0])
    >>> u, log_slope = GaussianMixture(2).forward(torch.tensor(2.0), params)
    >>> round(torch.special.ndtr(u).item(), 3)
    0.75
    """

    def __init__(self, components: int = 5) -> None:
        check_at_least(1, components=components)
        self.components = components
        self.n_params = 3 * components

    def initial_params(self) -> Tensor:
        """Components spread over the standard normal: identical ones would be slow to part."""
        count = self.components
        means = torch.special.ndtri((torch.arange(count) + 0.5) / count) * 0.7
        log_scale = 0.5 * torch.log1p(-means.square().mean())
        return torch.cat((torch.zeros(count), means, log_scale.expand(count)))

    def apply(self, values: Tensor, params: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        mixture = _Mixture(*params.unflatten(0, (3, self.components)).unbind(0))
        if inverse:
            return mixture.from_normal(values)
        x = values.clamp(mixture.low, mixture.high)
        u, log_slope = mixture.to_normal(x)
        return torch.addcmul(u, values - x, log_slope.exp()), log_slope


class _Mixture:
    def __init__(self, logits: Tensor, means: Tensor, log_scales: Tensor) -> None:
        self.log_weights = soft_clip(logits, _MAX_LOGIT).log_softmax(0)
        self.log_scales = soft_clip(log_scales, _MAX_LOG_SCALE)
        self.weights, self.scales = self.log_weights.exp(), self.log_scales.exp()
        self.means = means
        self.low = (means - _TAIL * self.scales).amin(0)
        self.high = (means + _TAIL * self.scales).amax(0)

    def to_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The map and its log-derivative, for `x` from `low` to `high`."""
        z = (x - self.means) / self.scales
        below, above = self._tail_mass(z, -1.0), self._tail_mass(z, 1.0)
        # The smaller tail is the one that floating point resolves.
        lower = below < above
        depth = torch.special.ndtri(torch.where(lower, below, above).clamp(min=1e-30))
        u = torch.where(lower, depth, -depth)
        log_density = (self.log_weights - self.log_scales - 0.5 * z.square()).logsumexp(0)
        return u, log_density + 0.5 * u.square()

    def from_normal(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        u = noise.clamp(self.to_normal(self.low)[0], self.to_normal(self.high)[0])
        with torch.no_grad():
            x = self._bisect(u)
        reached, log_slope = self.to_normal(x)
        if torch.is_grad_enabled():
            # A Newton step of length zero carries the gradient of the implicit function.
            miss = u - reached
            x = x + (miss - miss.detach()) * (-log_slope.detach()).clamp(max=20.0).exp()
            log_slope = self.to_normal(x)[1]
        return torch.addcmul(x, noise - u, (-log_slope).clamp(max=20.0).exp()), -log_slope

    def _tail_mass(self, z: Tensor, side: Tensor | float) -> Tensor:
        """The mass above standardised points `z` for a `side` of 1, and below them for -1."""
        return 0.5 * (self.weights * torch.erfc(z * (side * math.sqrt(0.5)))).sum(0)

    def _bisect(self, u: Tensor) -> Tensor:
        side = torch.ones_like(u).copysign(u)
        mass = 0.5 * torch.erfc(u.abs() * math.sqrt(0.5))
        # The mixture's quantile lies among those of its components.
        quantiles = torch.addcmul(self.means, self.scales, u)
        low, high = quantiles.amin(0), quantiles.amax(0)
        x, step = (low + high) / 2, (high - low) / 2 * side
        for _ in range(4 - round(math.log2(torch.finfo(u.dtype).eps))):
            step = step / 2
            excess = self._tail_mass((x - self.means) / self.scales, side) - mass
            x = torch.addcmul(x, step, excess.sign())
        return x
