"""Newton's method from many starts at once, which ends in a Laplace fit at each.

Derivatives are taken along a frame in which the density has about unit width, and every step renews
the frame. So neither the parameters' scales nor their correlations matter.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flows.inference.student import Mixture
from flows.inference.target import Target

_FIRST_WIDTH, _MOST_GROWTH = 1e-2, 100.0
# In widths: differences of values need longer steps than differences of gradients.
_VALUE_STEP, _GRADIENT_STEP = 0.1, 0.02
_STEP_LENGTHS = (4.0, 2.0, 1.0, 0.5, 0.2, 0.05, 0.01, 1e-3)
_MOST_BLOCKED = 4
# Down a funnel the density rises for ever, but the mass falls. A climb ends this many nats in.
_FUNNEL_DEPTH = 8.0
# The prior's power on the way to a mode that it hides.
_WEAK_PRIOR = 0.02


class Peaks(NamedTuple):
    points: Tensor
    heights: Tensor
    frames: Tensor
    """(N, D, D): square roots of the inverse curvatures."""
    log_masses: Tensor
    is_summit: Tensor
    """Where False, the climb found no summit, and this is its point of greatest mass."""

    def heaviest_first(self) -> "Peaks":
        order = self.log_masses.argsort(descending=True)
        return Peaks(*(values[order[self.log_masses[order].isfinite()]] for values in self))

    def merge(self, other: "Peaks") -> "Peaks":
        return Peaks(*map(torch.cat, zip(self, other, strict=True))).heaviest_first()

    def laplace(self, row: int) -> Mixture:
        upper = torch.linalg.qr(self.frames[row].T, mode="r").R
        factor = upper.T * upper.diagonal().sign()
        return Mixture(factor.new_zeros(1), self.points[row][None], factor[None])


def calls_for_a_step(target: Target) -> int:
    size = target.prior.size
    return (size + 1) * (1 if target.differentiable else size) + len(_STEP_LENGTHS)


def ascend(target: Target, starts: Tensor, steps: int = 100, prior_power: float = 1.0) -> Peaks:
    """Climb from `starts`, (N, D). The peaks come heaviest first; a failed start gives none."""
    n, size = starts.shape
    points, heights = starts.clone(), target.log_density(starts, prior_power)
    frames = _FIRST_WIDTH * torch.eye(size, dtype=torch.float64).repeat(n, 1, 1)
    unknown, active = torch.full_like(heights, -math.inf), heights.isfinite()
    best = Peaks(points.clone(), heights.clone(), frames.clone(), unknown, torch.zeros_like(active))
    times_blocked, last_step = torch.zeros(n), steps
    for step in range(steps):
        rows = active.nonzero()[:, 0]
        if not len(rows) or step > last_step:
            break
        here, height, reach = points[rows], heights[rows], target.prior.reach(points[rows])
        gradient, curvature, blocked = _derivatives(target, here, height, frames[rows], prior_power)
        change, is_concave = _whitening(curvature, frames[rows], reach)
        # Beside a region where the model fails, look more closely.
        change[blocked] = 0.1 * torch.eye(size, dtype=torch.float64)
        frames[rows] = frame = frames[rows] @ change
        gradient = (gradient[:, None] @ change)[:, 0]
        times_blocked[rows] += blocked

        # Each axis is held to its own reach, so that a runaway one does not stall the others.
        longest = (reach[..., None] / frame.abs()).amin(1)
        move = (frame @ gradient.clamp(-longest, longest)[..., None])[..., 0]
        points[rows], heights[rows] = _line_search(target, here, height, move, reach, prior_power)
        is_settled = ~blocked & (change.slogdet().logabsdet.abs() < 0.3 * math.sqrt(size))
        has_ended = is_settled & (heights[rows] - height < 0.01)
        is_summit = has_ended & is_concave & (gradient.norm(dim=1) < 2)
        log_mass = height + frame.slogdet().logabsdet + size / 2 * math.log(2 * math.pi)
        in_funnel = log_mass < best.log_masses[rows] - _FUNNEL_DEPTH - size / 4
        is_better = ~blocked & ~in_funnel & (is_summit | (log_mass > best.log_masses[rows]))
        for kept, new in zip(best, (here, height, frame, log_mass, is_summit), strict=True):
            kept[rows[is_better]] = new[is_better]
        active[rows] = ~(has_ended | (in_funnel & ~blocked) | (times_blocked[rows] > _MOST_BLOCKED))
        # Once the heaviest climb has ended, stragglers get as long again.
        is_decided = not active[best.log_masses.argmax()]
        last_step = min(last_step, 2 * step + 5) if is_decided else steps
    return best.heaviest_first()


def ascend_past_the_prior(target: Target, start: Tensor) -> Peaks:
    """The peaks above `start`, (1, D), and above where the data lead if the prior lets them.

    When the data lie far from the prior, one mode calls them noise and another fits them. No draw
    from the prior slopes toward the second, but under a weak prior the first one vanishes.
    """
    freed = ascend(target, start, steps=60, prior_power=_WEAK_PRIOR)
    return ascend(target, torch.cat([start, freed.points]))


def ascend_out_of_a_funnel(target: Target, point: Tensor) -> Peaks:
    """Climb again from `point`, (1, D), with its most extreme coordinates at the prior's centre.

    A hierarchy's scale often collapses before the rest fits the data. Now that the rest does, the
    way down passes through the funnel's mouth, where the mass is.
    """
    places = point.abs().argsort(descending=True).argsort()
    counts = torch.tensor([1, 2, 4]).clamp(max=point.shape[1]).unique()
    return ascend(target, point.where(places >= counts[:, None], 0.0), steps=30)


def _derivatives(
    target: Target, points: Tensor, heights: Tensor, frames: Tensor, prior_power: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient and the negative Hessian along `frames`, and where they could not be had."""
    n, size = points.shape
    axes = frames.mT
    if target.differentiable:
        beside = torch.cat([points[:, None], points[:, None] + _GRADIENT_STEP * axes], 1)
        values, gradients = target.with_gradient(beside.flatten(0, 1), prior_power)
        gradients = gradients.view(n, size + 1, size) @ frames
        gradient, curvature = gradients[:, 0], (gradients[:, :1] - gradients[:, 1:])
        curvature = (curvature + curvature.mT) / (2 * _GRADIENT_STEP)
    else:
        first, second = torch.triu_indices(size, size)
        offsets = _VALUE_STEP * (axes[:, first] + axes[:, second]) / 2
        beside = points[:, None] + torch.cat([offsets, -offsets], 1)
        values = target.log_density(beside.flatten(0, 1), prior_power)
        ahead, behind = (heights[:, None] - values.view(n, -1)).chunk(2, 1)
        drops = torch.zeros_like(frames)
        drops[:, first, second] = drops[:, second, first] = ahead + behind
        along = drops.diagonal(0, 1, 2)
        curvature = (4 * drops - along[:, None] - along[..., None]) / (2 * _VALUE_STEP**2)
        gradient = (behind - ahead)[:, first == second] / (2 * _VALUE_STEP)
    usable = values.view(n, -1).isfinite().all(1) & (curvature.abs().amax((1, 2)) < 1e150)
    return (
        gradient.where(usable[:, None], 0.0),
        curvature.where(usable[:, None, None], 0.0),
        ~usable,
    )


def _whitening(curvature: Tensor, frames: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """The change of frame that makes the curvature's size one, and whether it is concave."""
    values, vectors = torch.linalg.eigh(curvature)
    floor = (1e-12 * values.abs().amax(1, keepdim=True)).clamp(min=_MOST_GROWTH**-2)
    change = vectors * values.abs().maximum(floor).rsqrt()[:, None]
    # No mode is much wider than the prior.
    relative = frames @ change / (2 * reach[..., None])
    squared_widths, directions = torch.linalg.eigh(relative.mT @ relative)
    return change @ (directions * squared_widths.clamp(min=1).rsqrt()[:, None]), values[:, 0] > 0


def _line_search(
    target: Target, points: Tensor, heights: Tensor, move: Tensor, reach: Tensor, prior_power: float
) -> tuple[Tensor, Tensor]:
    """All lengths go in one batch, since a call costs about as much for eight rows as for one."""
    longest = (reach / move.abs()).amin(1, keepdim=True)
    lengths = (points.new_tensor(_STEP_LENGTHS) * longest.clamp(max=1)).minimum(longest)
    tried = points[:, None] + lengths[..., None] * move[:, None]
    reached, chosen = target.log_density(tried.flatten(0, 1), prior_power).view_as(lengths).max(1)
    ends = tried[torch.arange(len(points)), chosen]
    return ends.where((reached > heights)[:, None], points), reached.maximum(heights)
