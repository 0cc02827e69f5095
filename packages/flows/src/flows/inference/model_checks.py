"""Signs that a posterior, however well sampled, is not the one that its author meant."""

import math

import torch
from torch import Generator, Tensor

from flows.inference.prior import Prior
from flows.inference.randomness import resample
from flows.inference.target import Target

# In a normal prior's sds. Working models often lie five or six out, and their authors know it.
_CONFLICT = 8.0
_PROBES, _PROBE_LENGTH, _MOST_FAILED_SHARE = 1000, 0.25, 0.004
_END_WIDTH, _LEAST_AT_AN_END, _MOST_BETWEEN_THE_ENDS = 0.03, 0.01, 0.001


def prior_conflict(prior: Prior, points: Tensor, weights: Tensor) -> str | None:
    """Moving one coordinate to the prior's centre shows how far out it lay."""
    typical = points[resample(weights, 9, Generator().manual_seed(0))]
    gains = []
    for point in typical:
        gains.append(prior.log_prob(point - point.diag()) - prior.log_prob(point[None]))
    gain, coordinate = torch.stack(gains).median(0).values.max(0)
    if not gain > _CONFLICT**2 / 2:
        return None
    return (
        f"the prior of {prior.owners[int(coordinate)]!r} conflicts with the data: the posterior "
        f"is as far out as {math.sqrt(2 * gain):.0f} sds of a normal. Check the prior and the units"
    )


def mass_at_both_ends(prior: Prior, theta: Tensor, weights: Tensor) -> str | None:
    """That is how a periodic parameter looks, if it was not known for an angle."""
    parts = theta.split([math.prod(shape) for shape in prior.shapes.values()], 1)
    by_name = dict(zip(prior.shapes, parts, strict=True))
    for name, (low, high) in prior.ranges().items():
        shares = (by_name[name].view(-1, *prior.shapes[name]) - low) / (high - low)
        regions = shares < _END_WIDTH, (shares - 0.5).abs() < 0.25, shares > 1 - _END_WIDTH
        first, between, last = (weights @ own.reshape(len(theta), -1).double() for own in regions)
        if ((first.minimum(last) > _LEAST_AT_AN_END) & (between < _MOST_BETWEEN_THE_ENDS)).any():
            return (
                f"the posterior of {name!r} lies at both ends of its range, so its mean and sd say "
                "little. If it is periodic, give it in radians, uniform over one turn"
            )
    return None


def failures_at_the_edge(
    target: Target, points: Tensor, weights: Tensor, generator: Generator
) -> str | None:
    """Short steps from the draws fail only if the failures cut the posterior off."""
    n, before = int(min(_PROBES, target.calls_left)), target.failures
    if not before or not n:
        return None
    start, first, second = (points[resample(weights, n, generator)] for _ in range(3))
    target.parts(start + _PROBE_LENGTH * (first - second))
    share = (target.failures - before) / n
    if share < _MOST_FAILED_SHARE:
        return None
    return (
        f"the model fails right beside the posterior ({share:.1%} of short steps from it), so the "
        "failures cut off mass that it may have. Mend the solver, or rule those parameters out in "
        "the prior"
    )
