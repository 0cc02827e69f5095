"""The final importance sample of independent runs, pooled and checked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.agreement import disagreement
from flows.inference.clustering import fit_mixture
from flows.inference.diagnostics import (
    effective_size,
    log_evidence_error,
    log_mean_exp,
    pareto_khat,
)
from flows.inference.importance import Draws, draw, pool
from flows.inference.proposal import Proposal
from flows.inference.target import Target

_WORST_KHAT, _FEWEST_EFFECTIVE, _MOST_REPAIRS = 0.7, 200, 2
_HARMLESS_WEIGHT = 1e-3


class Answer(NamedTuple):
    """A posterior in free coordinates, with the text of each check that it failed."""

    points: Tensor
    log_weights: Tensor
    problems: list[str]
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    khat: float | None = None
    chains: int | None = None


def weigh(
    target: Target, runs: Sequence[tuple[Proposal, float]], effort: float, generator: Generator
) -> Answer:
    """Each run is a proposal and its efficiency."""
    target.stage = "weighing the final draws"
    affordable = 0.9 * target.calls_left / len(runs)
    proposals = [proposal for proposal, _ in runs]
    counts = [int(min(effort * 2000 / max(efficiency, 0.1), affordable)) for _, efficiency in runs]
    batches = [draw(target, p, n, generator) for p, n in zip(proposals, counts, strict=True)]
    pooled = _pool_and_mend(target, proposals, batches, generator)
    log_weights = pooled.log_weights
    evidences = torch.tensor([log_mean_exp(b.log_weights) for b in batches], dtype=torch.float64)
    spread = float(evidences.std().nan_to_num(math.inf)) / math.sqrt(len(runs))
    khat, kept = pareto_khat(log_weights), log_weights.isfinite()
    problems = _weight_problems(log_weights, khat)
    if how := disagreement(proposals, batches, target.prior):
        problems.append(
            f"independent runs disagree {how}, so the posterior may have modes or tails that none "
            "of them found"
        )
    error = max(log_evidence_error(log_weights), spread)
    return Answer(
        pooled.points[kept], log_weights[kept], problems, log_mean_exp(log_weights), error, khat
    )


def _pool_and_mend(
    target: Target, proposals: list[Proposal], batches: list[Draws], generator: Generator
) -> Draws:
    """A heavy tail of weights marks a gap in the proposals, which one fitted to them may fill."""
    pooled = pool(proposals, batches)
    for _ in range(_MOST_REPAIRS):
        worth = effective_size(pooled.log_weights)
        if worth < _FEWEST_EFFECTIVE or pareto_khat(pooled.log_weights) <= _WORST_KHAT:
            break
        if target.calls_left < len(batches[0].points):
            break
        mixture = fit_mixture(pooled.points, pooled.log_weights.softmax(0), worth, generator)
        proposals = [*proposals, mixture]
        batches = [*batches, draw(target, mixture, len(batches[0].points), generator)]
        pooled = pool(proposals, batches)
    return pooled


def _weight_problems(log_weights: Tensor, khat: float) -> list[str]:
    worth = effective_size(log_weights)
    # A few weights just above a plateau also give a high k-hat, though none of them matters.
    heavy_tail = khat > _WORST_KHAT and log_weights.softmax(0).max() > _HARMLESS_WEIGHT
    if not heavy_tail and worth >= _FEWEST_EFFECTIVE:
        return []
    return [
        f"the importance weights are unreliable (Pareto k-hat {khat:.2f}, {worth:,.0f} effective "
        "draws), so the posterior and its evidence may be wrong"
    ]
