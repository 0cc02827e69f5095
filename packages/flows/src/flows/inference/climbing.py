"""Cheap climbs from many starting points at once, to see which mode each one leads to."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from flows.inference.target import Target

_MOST_STEPS, _MOST_BACKTRACKS = 30, 6
_DIFFERENCE = 1e-5


def climb(
    target: Target, points: Tensor, is_known: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """BFGS from all points at once, up to known ground: their ends and heights, highest first."""
    size = points.shape[1]
    eye = torch.eye(size, dtype=torch.float64)
    heights = target.log_density(points)
    inverse = eye.repeat(len(points), 1, 1)
    gradients, moves = torch.zeros_like(points), torch.zeros_like(points)
    active = heights.isfinite()
    for step in range(_MOST_STEPS):
        rows = (active & ~is_known(points, heights)).nonzero()[:, 0]
        if not len(rows):
            break
        if target.differentiable:
            gradient = target.with_gradient(points[rows])[1]
        else:
            beside = target.log_density((points[rows, None] + _DIFFERENCE * eye).flatten(0, 1))
            gradient = (beside.view(-1, size) - heights[rows, None]) / _DIFFERENCE
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0).clamp(-1e100, 1e100)
        if step:
            inverse[rows] = _bfgs(inverse[rows], moves[rows], gradients[rows] - gradient, step == 1)
        gradients[rows] = gradient
        move = (inverse[rows] @ gradient[..., None])[..., 0]
        # Longer steps would leap into another basin, above all before any curvature is known.
        longest = (0.5 if step else 0.05) * math.sqrt(size)
        move *= (longest / move.norm(dim=1, keepdim=True)).clamp(max=1)
        active[rows] = False
        for _ in range(_MOST_BACKTRACKS):
            gain = target.log_density(points[rows] + move) - heights[rows]
            rose = gain > 0
            done = rows[rose]
            points[done] += move[rose]
            heights[done] += gain[rose]
            moves[done], active[done] = move[rose], gain[rose] > 1e-3
            rows, move = rows[~rose], move[~rose] / 4
            if not len(rows):
                break
    order = heights.argsort(descending=True)
    return points[order], heights[order]


def _bfgs(inverse: Tensor, move: Tensor, change: Tensor, is_first: bool) -> Tensor:
    """Update (B, D, D) inverse curvatures, where the gradient's `change` shows concavity."""
    along = (move * change).sum(1)[:, None, None]
    start = inverse * along / change.square().sum(1)[:, None, None] if is_first else inverse
    shear = torch.eye(move.shape[1], dtype=move.dtype) - move[..., None] * change[:, None] / along
    updated = shear @ start @ shear.mT + move[..., None] * move[:, None] / along
    return updated.where((along > 0) & updated.isfinite().all(2, True).all(1, True), inverse)
