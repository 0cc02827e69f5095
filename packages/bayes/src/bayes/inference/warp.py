"""The map from a standard normal to a scale mixture, which lets chains cross the mixture's spike.

A spike of sd 0.002 beside a slab of sd 1 would need steps that never cross the slab. The chains
move in `z` instead, where the weight is `F⁻¹(Φ(z))`: the prior on `z` is standard normal, and the
spike is a plateau.
"""

import math

import torch
from torch import Tensor

from bayes.inference.prior import STANDARD_NORMAL, VectorPrior
from bayes.priors import ScaleMixturePrior

_LARGEST_KNOT, _N_PIECES = 8.0, 4096
_SPACING = _LARGEST_KNOT / _N_PIECES


class Warp:
    """Odd, rising and piecewise linear for weights with a mixture prior; else the identity."""

    def __init__(self, prior: VectorPrior) -> None:
        self.tables = [
            (positions, _quantiles(family).to(prior.sd))
            for family, positions in prior.families.items()
            if family != STANDARD_NORMAL
        ]

    def __call__(self, z: Tensor) -> tuple[Tensor, Tensor | float]:
        """The whitened weights at `z`, (chains, size), and their derivatives."""
        if not self.tables:
            return z, 1.0
        whitened, derivative = z.clone(), torch.ones_like(z)
        for positions, heights in self.tables:
            own = z.index_select(1, positions)
            along = own.abs() / _SPACING
            piece = along.nan_to_num().clamp_(max=_N_PIECES - 1).long()
            rise = heights.diff().take(piece)
            size = heights.take(piece).addcmul_(rise, along - piece)
            whitened.index_copy_(1, positions, size.copysign_(own))
            derivative.index_copy_(1, positions, rise / _SPACING)
        return whitened, derivative

    def inverse(self, whitened: Tensor) -> Tensor:
        z = whitened.clone()
        for positions, heights in self.tables:
            own = whitened[:, positions]
            piece = (torch.searchsorted(heights, own.abs()) - 1).clamp(0, _N_PIECES - 1)
            along = piece + (own.abs() - heights[piece]) / heights.diff()[piece]
            z[:, positions] = (along * _SPACING).copysign(own)
        return z


def _quantiles(prior: ScaleMixturePrior) -> Tensor:
    """The mixture's quantiles at the levels that the knots have under a standard normal."""
    knots = torch.linspace(0, _LARGEST_KNOT, _N_PIECES + 1, dtype=torch.float64)
    tails = torch.erfc(knots / math.sqrt(2))
    (_, wide), (_, narrow) = prior.components
    low, high = narrow * knots, wide * knots
    for _ in range(40):
        middle = (low * high).sqrt()
        tail = sum(share * torch.erfc(middle / (sd * 2**0.5)) for share, sd in prior.components)
        low, high = middle.where(tail > tails, low), high.where(tail > tails, middle)
    return high
