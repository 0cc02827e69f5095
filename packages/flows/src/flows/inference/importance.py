"""Importance sampling, with a proposal that is refitted to its own weighted draws."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.annealing import Annealed
from flows.inference.clustering import fit_mixture
from flows.inference.diagnostics import effective_size
from flows.inference.gradient_proposal import fit_to_gradients
from flows.inference.proposal import Blend, FlowProposal, Proposal, fit_flow
from flows.inference.student import Mixture
from flows.inference.target import Target
from flows.inference.transport import Transported

# A proposal whose draws are each worth this much needs no more fitting.
_GOOD_EFFICIENCY = 0.5
# One this good is kept once it stops improving.
_USABLE_EFFICIENCY = 0.2
_MOST_ROUNDS, _MOST_REFITS, _ROUNDS_WITHOUT_A_NETWORK = 12, 3, 3


class Draws(NamedTuple):
    points: Tensor
    log_density: Tensor
    log_proposal: Tensor

    @property
    def log_weights(self) -> Tensor:
        return (self.log_density - self.log_proposal).nan_to_num(-math.inf, neginf=-math.inf)


def draw(target: Target, proposal: Proposal, n: int, generator: Generator) -> Draws:
    points = proposal.sample(n, generator)
    return Draws(points, target.log_density(points), proposal.log_prob(points))


def pool(proposals: list[Proposal], batches: list[Draws]) -> Draws:
    """Weigh all draws against the blend of all proposals, so that one covers another's gaps."""
    points, log_density, _ = map(torch.cat, zip(*batches, strict=True))
    counts = points.new_tensor([len(batch.points) for batch in batches])
    return Draws(points, log_density, Blend(proposals, counts).log_prob(points))


def adapt(
    target: Target, annealed: Annealed, start: Mixture, n: int, generator: Generator
) -> tuple[Proposal, float]:
    """A proposal for the posterior and its efficiency, after some rounds of `n` draws."""
    # The modes' masses are still rough, so the light ones get more than their share of draws.
    proposals: list[Proposal] = [start._replace(log_shares=(start.log_shares / 2).log_softmax(0))]
    batches: list[Draws] = []
    efficiencies: list[float] = []
    flow: FlowProposal | None = None
    for round_ in range(_MOST_ROUNDS):
        target.stage = f"fitting the proposal, round {round_ + 1}"
        batches.append(draw(target, proposals[-1], n, generator))
        efficiencies.append(effective_size(batches[-1].log_weights) / n)
        stalled = round_ >= 3 and _USABLE_EFFICIENCY < efficiencies[-1] < 1.2 * efficiencies[-3]
        if efficiencies[-1] > _GOOD_EFFICIENCY or stalled or round_ == _MOST_ROUNDS - 1:
            break
        points, log_density, weights, worth = _training_set(pool(proposals, batches), annealed)
        parts: list[Proposal] = [fit_mixture(points, weights, worth, generator), proposals[0]]
        if round_ or efficiencies[0] < _GOOD_EFFICIENCY / 2:
            parts += fit_to_gradients(target, points, weights, worth, generator)
        # A network is slow to train, but needs neither a smooth density nor a nearly normal one.
        if round_ >= _ROUNDS_WITHOUT_A_NETWORK and efficiencies[-1] < 1.5 * _USABLE_EFFICIENCY:
            flow = fit_flow(points, log_density, weights, flow, generator)
            parts.append(flow)
        proposals.append(_best_blend(parts, points, weights))
    return proposals[-1], efficiencies[-1]


def refit(target: Target, start: Mixture, n: int, generator: Generator) -> tuple[Proposal, float]:
    """As `adapt`, for a `start` that is nearly right: it stops as soon as the weights are poor."""
    target.stage = "weighing draws of the Laplace fit"
    proposals: list[Proposal] = [start]
    batches = [draw(target, start, n, generator)]
    for _ in range(_MOST_REFITS):
        if effective_size(batches[-1].log_weights) > _GOOD_EFFICIENCY * n:
            break
        draws = pool(proposals, batches)
        weights = _truncated_weights(draws)
        worth = effective_size(weights.log())
        if worth < 5 * (target.prior.size + 2):
            break
        fitted = fit_mixture(draws.points, weights, worth, generator)
        proposals.append(_best_blend([fitted, start], draws.points, weights))
        batches.append(draw(target, proposals[-1], n, generator))
    return proposals[-1], effective_size(batches[-1].log_weights) / n


def _truncated_weights(draws: Draws) -> Tensor:
    """As in Ionides 2008, "Truncated Importance Sampling"."""
    weights = draws.log_weights.softmax(0).nan_to_num(0.0)
    return weights.clamp(max=len(weights) ** -0.5)


def _training_set(draws: Draws, annealed: Annealed) -> tuple[Tensor, Tensor, Tensor, float]:
    """Points, log-densities, weights, worth. Annealing's points steady a poor proposal's."""
    weights = _truncated_weights(draws)
    worth = effective_size(weights.log())
    steadying = annealed.worth * annealed.worth / (annealed.worth + worth)
    kept = weights > 1e-6 * weights.max()
    chains = weights.new_full((len(annealed.points),), steadying / len(annealed.points))
    weights = torch.cat([weights[kept] * (worth / weights.sum()), chains])
    log_density = torch.cat([draws.log_density[kept], annealed.log_density])
    return torch.cat([draws.points[kept], annealed.points]), log_density, weights, worth + steadying


def _best_blend(parts: list[Proposal], points: Tensor, weights: Tensor) -> Blend:
    """Shares by expectation maximisation, with a floor: each part guards the others' tails."""
    log_probs = torch.stack([part.log_prob(points) for part in parts], 1)
    shares = torch.ones(len(parts), dtype=torch.float64)
    for _ in range(20):
        shares = weights @ (log_probs + shares.log()).softmax(1) / weights.sum()
    # A flow fitted to gradients is the one part that is right beyond the points too.
    floors = [0.5 if isinstance(part, Transported) else 0.08 for part in parts]
    return Blend(parts, shares + shares.new_tensor(floors))
