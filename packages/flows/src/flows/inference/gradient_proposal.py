"""An importance sampler's proposal from gradients, taken by finite differences if need be."""

import torch
from torch import Generator, Tensor

from flows.inference.clustering import fit_mixture
from flows.inference.proposal import Proposal
from flows.inference.randomness import resample
from flows.inference.student import join, standard
from flows.inference.target import Target
from flows.inference.transport import Coupling, Transported, fit_transport

_DIFFERENCE = 1e-5  # sds
_WIDENING, _DEEPEST_DROP = 2.0, 30.0


def fit_to_gradients(
    target: Target, points: Tensor, weights: Tensor, worth: float, generator: Generator
) -> list[Proposal]:
    """A mixture behind a flow fitted at some of `points`, or nothing if a linear map would do."""
    size = points.shape[1]
    chosen = points[resample(weights, 150 + 12 * size, generator)].unique(dim=0)
    chosen = chosen[torch.randperm(len(chosen), generator=generator)]
    if len(chosen) < 8 * size or size == 1:
        return []
    root = torch.linalg.qr(chosen - chosen.mean(0), mode="r").R / len(chosen) ** 0.5
    heights, gradients = _with_gradient(target, chosen, root)
    coupling = fit_transport(chosen, gradients).coupling
    if coupling is None:
        return []

    # Draws seldom reach a funnel's neck until the proposal does, so the flow is shown it too.
    further, log_stretch = _widened(coupling, chosen[: len(chosen) // 2])
    further_heights, further_gradients = _with_gradient(target, further, root)
    is_plausible = further_heights + log_stretch > heights[: len(further)] - _DEEPEST_DROP
    transport = fit_transport(
        torch.cat([further[is_plausible], chosen]),
        torch.cat([further_gradients[is_plausible], gradients]),
        coupling.conditions,
    )
    noise = transport.to_noise(points)
    if not noise.abs().max() < 1e6:
        return []
    # The flow's own noise reaches what the points have not, since their gradients tell of it.
    parts = [standard(size), fit_mixture(noise, weights, worth, generator)]
    return [Transported(transport, join(parts, noise.new_zeros(2)))]


def _widened(coupling: Coupling, points: Tensor) -> tuple[Tensor, Tensor]:
    """The points with their first condition further out, and the log of the change in volume."""
    values = coupling.to_noise(points)
    before = coupling.to_points(values)[1]
    values[:, 0] *= _WIDENING
    further, after = coupling.to_points(values)
    return further, after - before


def _with_gradient(target: Target, points: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """Differences go along the rows of `root`, an upper triangular root of the covariance."""
    if target.differentiable:
        return target.with_gradient(points)
    steps = _DIFFERENCE * root
    beside = points[:, None] + torch.cat([0 * steps[:1], steps])
    heights = target.log_density(beside.flatten(0, 1)).view(len(points), -1)
    rises = (heights[:, 1:] - heights[:, :1]).nan_to_num(0.0, 0.0, 0.0)
    gradients = torch.linalg.solve_triangular(steps, rises.T, upper=True).T
    return heights[:, 0], gradients.nan_to_num(0.0, 0.0, 0.0)
