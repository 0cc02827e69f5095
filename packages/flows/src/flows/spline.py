"""The monotone rational-quadratic spline of Durkan et al. 2019, "Neural Spline Flows"."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flows.elementwise import ElementwiseMap, soft_clip


class Spline(ElementwiseMap):
    """A spline of `bins` pieces from [-bound, bound] onto itself, and the identity outside.

    Its `3 * bins - 1` parameters are the logits of the bins' widths, those of their heights, and
    the log-slopes at the inner knots. All saturate smoothly at `±max_logit`, so no bin collapses.

    >>> spline = Spline(bins=4)
    >>> x, params = torch.tensor([-0.5, 2.0, 1e6]), torch.randn(3, spline.n_params)
    >>> u, log_slope = spline.forward(x, params)
    >>> torch.allclose(spline.inverse(u, params)[0], x, atol=1e-3)
    True
    """

    def __init__(self, bins: int = 8, *, bound: float = 4.0, max_logit: float = 3.0) -> None:
        if bins < 2:
            raise ValueError(f"bins must be at least 2, got {bins}")
        if not (bound > 0 and max_logit > 0):
            raise ValueError(f"bound and max_logit must be positive, got {bound} and {max_logit}")
        self.bins, self.bound, self.max_logit = bins, bound, max_logit
        self.n_params = 3 * bins - 1

    def knots(self, params: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The knots' `x`, `u` and slope, each (..., bins + 1), for `params`, (..., n_params)."""
        edges, slopes = self._unit_knots(params.movedim(-1, 0))
        x, u = ((2 * edges - 1) * self.bound).movedim(1, -1)
        return x, u, slopes.movedim(0, -1)

    def _unit_knots(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Knots on the unit square, (2, bins + 1, ...), and their slopes, (bins + 1, ...)."""
        positive = soft_clip(params, self.max_logit).exp()
        sizes, slopes = positive.split_with_sizes([2 * self.bins, self.bins - 1])
        untouched = (0, 0) * (params.dim() - 1)
        edges = F.pad(sizes.unflatten(0, (2, self.bins)), (*untouched, 1, 0)).cumsum(1)
        return edges / edges[:, -1:], F.pad(slopes, (*untouched, 1, 1), value=1.0)

    def apply(self, values: Tensor, params: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        edges, slopes = self._unit_knots(params)
        # Clamping keeps the branch that the tails discard finite, and so its gradient too.
        clamped = values.clamp(-self.bound, self.bound)
        position = (clamped + self.bound) / (2 * self.bound)
        index = (edges.detach()[int(inverse), 1:-1] <= position).sum(0)
        ends = torch.stack((index, index + 1))
        shape = (self.bins + 1, *values.shape)
        low, high = edges.expand(2, *shape).gather(1, ends.expand(2, *ends.shape)).unbind(1)
        slope_low, slope_high = slopes.expand(shape).gather(0, ends).unbind(0)
        (x_low, u_low), (width, height) = low.unbind(0), (high - low).unbind(0)
        chord = height / width

        if inverse:
            along = _solve((position - u_low) / height, chord, slope_low, slope_high)
        else:
            along = (position - x_low) / width
        # Each sum below has only non-negative terms, so nothing cancels at extreme parameters.
        rest = 1 - along
        rise = torch.addcmul(chord * along, slope_low, rest)
        fall = torch.addcmul(chord * rest, slope_high, along)
        gained = along * rise
        denominator = torch.addcmul(gained, rest, fall)
        numerator = torch.addcmul(rest * rise, along, fall)
        log_slope = (numerator * (chord / denominator).square()).log()
        if inverse:
            position, log_slope = torch.addcmul(x_low, along, width), -log_slope
        else:
            position = torch.addcmul(u_low, height, gained / denominator)

        inside = clamped == values
        mapped = torch.where(inside, position * (2 * self.bound) - self.bound, values)
        return mapped, log_slope * inside


def _solve(risen: Tensor, chord: Tensor, slope_low: Tensor, slope_high: Tensor) -> Tensor:
    """How far along its bin the spline has `risen` by that share of the bin's height.

    Written in the odds of that share, the quadratic's discriminant is a sum of two squares, so it
    cannot round to a negative number. Of the root's two forms, the one that only adds is taken.
    """
    left = 1 - risen
    tilt = (slope_low * left - slope_high * risen) / (2 * chord)
    root = torch.addcmul(risen * left, tilt, tilt).sqrt()
    leans_low = tilt >= 0
    larger = root + torch.where(leans_low, tilt, -tilt)
    behind, ahead = torch.where(leans_low, risen, larger), torch.where(leans_low, larger, left)
    return behind / (behind + ahead)
