"""Fitting a `Mixture` to weighted points, with as many components as they support."""

import torch
from torch import Generator, Tensor

from flows.inference.randomness import resample
from flows.inference.student import Mixture

_COMPONENT_COUNTS = (2, 3, 5, 8, 12, 18, 27, 40)
_EM_STEPS = 12
_MOST_POINTS = 3000
# The nats that each parameter must earn: above AIC's 1, since neighbouring points are correlated.
_PENALTY = 1.5


def fit_mixture(points: Tensor, weights: Tensor, worth: float, generator: Generator) -> Mixture:
    """`points`, (N, D), and their `weights` are `worth` that many independent draws."""
    if len(points) > _MOST_POINTS:
        kept, counts = resample(weights, _MOST_POINTS, generator).unique(return_counts=True)
        points, weights, worth = points[kept], counts.double(), min(worth, _MOST_POINTS)
    points, weights = points[weights > 0], weights[weights > 0] * (worth / weights.sum())
    size = points.shape[1]
    penalty = _PENALTY * (size + 1) * (size + 2) / 2
    best, best_score = _expectation_maximisation(points, weights, weights[None], steps=1)
    best_score -= penalty
    # Modes may stand out on the prior's scale or only on the sample's, so both are tried.
    views = points - best.means, (points - best.means) / best.factors[0].norm(dim=1)
    misses = 0
    for count in _COMPONENT_COUNTS:
        if misses == 2 or count * (size + 2) > worth:
            break
        misses += 1
        for view in views:
            start = _k_means(view, weights, count, generator)
            mixture, score = _expectation_maximisation(points, weights, start, _EM_STEPS)
            score -= penalty * len(mixture.means)
            if score > best_score:
                best, best_score, misses = mixture, score, 0
    return best


def _k_means(points: Tensor, weights: Tensor, count: int, generator: Generator) -> Tensor:
    """(count, N): each point's weight in the row of its cluster, from a k-means++ start."""
    chosen, odds = [], weights
    nearest = torch.full_like(weights, torch.inf)
    for _ in range(count):
        chosen.append(points[torch.multinomial(odds, 1, generator=generator)])
        nearest = nearest.minimum((points - chosen[-1]).square().sum(1))
        odds = weights * nearest + 1e-300
    centres = torch.cat(chosen)
    for _ in range(4):
        labels = torch.cdist(points, centres).argmin(1)
        members = (labels == torch.arange(count)[:, None]) * weights
        centres = members @ points / members.sum(1, keepdim=True).clamp(min=1e-300)
    return members


def _expectation_maximisation(
    points: Tensor, weights: Tensor, members: Tensor, steps: int
) -> tuple[Mixture, float]:
    """Gaussian components from (K, N) weighted memberships, and their log-likelihood."""
    for _ in range(steps):
        counts = members.sum(1)
        mixture = _moments(points, members[counts >= counts.max().clamp(max=2.0)])
        log_joint = -0.5 * mixture.squared_radii(points)
        log_joint += (mixture.log_shares - mixture.log_volumes)[:, None]
        top = log_joint.amax(0)
        # The floor keeps denormal numbers, which are slow, out of the products.
        odds = (log_joint - top).clamp(min=-200).exp()
        members = odds * (weights / odds.sum(0))
    return mixture, float(weights @ (odds.sum(0).log() + top))


def _moments(points: Tensor, members: Tensor) -> Mixture:
    size, counts = points.shape[1], members.sum(1)
    means = members @ points / counts[:, None]
    offsets = points - means[:, None]
    covariances = (offsets * members[..., None]).mT @ offsets / counts[:, None, None]
    shares = counts / counts.sum()
    # A component with few points borrows the others' shape, at its own size.
    pooled = _with_floor((shares[:, None, None] * covariances).sum(0))
    sizes = (covariances * torch.linalg.inv(pooled)).sum((1, 2)) / size
    borrowed = (size / (size + counts)).square()[:, None, None]
    covariances = covariances.lerp(pooled * sizes.clamp(min=1e-6)[:, None, None], borrowed)
    return Mixture(shares.log(), means, torch.linalg.cholesky(_with_floor(covariances)))


def _with_floor(covariances: Tensor) -> Tensor:
    return covariances + torch.diag_embed(1e-12 * covariances.diagonal(0, -2, -1) + 1e-28)
