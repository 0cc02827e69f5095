"""Choosing where to climb from: a climb costs a hundred calls, and a look at its start only one."""

import torch
from torch import Tensor

_MOST_LAYERS, _REWEIGHTINGS = 5, 12
_POINTS_FOR_EACH_TERM = 3
_MOST_FITTED = 4000


def order_by_surprise(points: Tensor, log_likelihood: Tensor) -> Tensor:
    """The rows of `points`, (N, D), that are worth a climb, the best first.

    One mode's slopes are about a quadratic, so points well above the quadratic that most follow may
    lie on another's. The same holds among those points in turn. The layers take turns in the order.
    """
    rows = log_likelihood.isfinite().nonzero()[:, 0]
    layers = [rows]
    while len(layers) < _MOST_LAYERS:
        excess = _above_trend(points[rows], log_likelihood[rows])
        if excess is None:
            break
        rows = rows[excess > 1 + 3 * excess.abs().median()]
        layers.append(rows)
    # A row counts in its last layer only.
    depth = torch.full((len(points),), -1)
    turn = torch.zeros(len(points), dtype=torch.float64)
    for level, layer in enumerate(layers):
        depth[layer] = level
    for level in range(len(layers)):
        own = depth == level
        turn[own] = torch.arange(int(own.sum()), dtype=torch.float64) - level / _MOST_LAYERS
    return layers[0][turn[layers[0]].argsort()]


def _above_trend(points: Tensor, values: Tensor) -> Tensor | None:
    """Residuals from a quadratic fitted to the lower part of `values`; None with too few points."""
    n, size = points.shape
    first, second = torch.triu_indices(size + 1, size + 1)
    if min(n, _MOST_FITTED) < _POINTS_FOR_EACH_TERM * len(first):
        return None
    padded = torch.cat([points.clamp(-10, 10), points.new_ones(n, 1)], 1)
    terms, values = padded[:, first] * padded[:, second], values.clamp(-1e30, 1e30)
    weights = torch.ones_like(values[:_MOST_FITTED])
    for _ in range(_REWEIGHTINGS):
        weighted = terms[:_MOST_FITTED].T * weights
        normal = weighted @ terms[:_MOST_FITTED]
        normal.diagonal().add_(1e-12 * normal.trace())
        excess = values - terms @ torch.linalg.solve(normal, weighted @ values[:_MOST_FITTED])
        fitted = excess[:_MOST_FITTED]
        # Cauchy's weights, narrower above: other modes only ever add to the likelihood.
        scale = (fitted.abs().median() + 1e-3) * torch.where(fitted > 0, 0.5, 2.0)
        weights = 1 / (1 + (fitted / scale).square())
    return excess
