"""A broken line that makes censored outcomes normal, as Kaplan and Meier's curve shows them.

It plays the part of a Cox model's baseline: a hazard may peak early and again late.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from priorflow.plain import Floats, Plain
from priorflow.target.censoring import self_consistent

_MOST_KNOTS = 12
_OUTER_LEVEL = 0.03  # of the events, beyond the first and the last knot
_ROWS_FOR_HALF_A_WARP = 15
_SMALLEST_RISE = 0.03
_AT_THE_SUPPORT = 4.0  # sds, so that hardly any mass is cut off there


@dataclass(frozen=True)
class Warp(Plain, tag="target.warp"):
    """Through the knots (`inputs`, `outputs`), and straight on beyond them."""

    inputs: tuple[float, ...]
    outputs: tuple[float, ...]

    @classmethod
    def fit(cls, low: Floats, high: Floats, ends: Floats) -> "Warp | None":
        """For ranges inside the support's `ends`. None if they have too few distinct ends."""
        points, masses, _ = self_consistent(low, high, np.ones(len(low)))
        cuts = np.unique(high[high < ends[1]])
        shares = np.append(0, masses.cumsum())[np.searchsorted(points, cuts, "right")]
        is_inner = (shares > 1e-3) & (shares < 1 - 1e-3) & (cuts > ends[0])
        cuts, shares, n_known = cuts[is_inner], shares[is_inner], np.isfinite(high).sum()
        if len(cuts) < 3:
            return None
        n_knots = int(np.clip(round(1.2 * n_known ** (1 / 3)), 3, _MOST_KNOTS))
        levels = shares[0] + np.ptp(shares) * np.linspace(_OUTER_LEVEL, 1 - _OUTER_LEVEL, n_knots)
        chosen = np.unique(np.abs(shares[:, None] - levels).argmin(0))
        inputs, scores = cuts[chosen], ndtri(shares[chosen])
        if len(chosen) < 3 or np.ptp(scores) < 0.1:
            return None
        slope, shift = np.polyfit(inputs, scores, 1)
        outputs = scores + (slope * inputs + shift - scores) / (1 + n_known / _ROWS_FOR_HALF_A_WARP)
        knots = list(zip(inputs.tolist(), outputs.tolist(), strict=True))
        for end, side, (x, z) in ((ends[0], -1, knots[0]), (ends[1], 1, knots[-1])):
            far = (end, side * max(_AT_THE_SUPPORT, side * z + slope * abs(end - x)))
            knots.append(far if np.isfinite(end) else (x + side, z + side * slope))
        return cls(*(tuple(map(float, own)) for own in zip(*sorted(knots), strict=True)))

    def ending_with(self, inputs: Floats, outputs: Floats) -> "Warp":
        """With these knots in place of those that lie beyond, or too close before, the first."""
        knots = [
            (x, z)
            for x, z in zip(self.inputs, self.outputs, strict=True)
            if x < inputs[0] and z < outputs[0] - _SMALLEST_RISE
        ]
        inputs, firsts = np.unique(inputs, return_index=True)  # on a grid, times may share a bin
        knots += zip(inputs.tolist(), outputs[firsts].tolist(), strict=True)
        return Warp(*zip(*knots, strict=True)) if len(knots) > 1 else self

    def forward(self, x: Floats) -> Floats:
        return _along(x, self.inputs, self.outputs)

    def inverse(self, z: Floats) -> Floats:
        return _along(z, self.outputs, self.inputs)

    def slope(self, x: Floats) -> Floats:
        slopes = np.diff(self.outputs) / np.diff(self.inputs)
        return slopes[np.searchsorted(self.inputs[1:-1], x)]


def _along(x: Floats, xs: tuple[float, ...], ys: tuple[float, ...]) -> Floats:
    at = np.searchsorted(xs[1:-1], x)
    return np.take(ys, at) + (x - np.take(xs, at)) * (np.diff(ys) / np.diff(xs))[at]
