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

_WORST_KHAT, _FEWEST_EFFECTIVE, _MOST_REPAIRS = 0.7, 200, 3
_EFFECTIVE_DRAWS_A_RUN = 3000
_HARMLESS_MASS, _HEAVIEST_SHAPE = 0.05, 0.95
_HARMLESS_WEIGHT, _USUAL_WEIGHT = 0.01, 30.0  # as a share, and over the mean weight
_CAPPED_FOR_EACH_PARAMETER = 3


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
    wanted = effort * _EFFECTIVE_DRAWS_A_RUN
    counts = [int(min(wanted / max(efficiency, 0.1), affordable)) for _, efficiency in runs]
    batches = [draw(target, p, n, generator) for p, n in zip(proposals, counts, strict=True)]
    pooled = _pool_and_mend(target, proposals, batches, generator)
    log_weights = pooled.log_weights
    evidences = torch.tensor([log_mean_exp(b.log_weights) for b in batches], dtype=torch.float64)
    spread = float(evidences.std().nan_to_num(math.inf)) / math.sqrt(len(runs))
    # A draw of no weight may lie so far out that it overflows every moment.
    khat, kept = pareto_khat(log_weights), log_weights.softmax(0) > 0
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
    """The largest weights mark a gap in the proposals, which one fitted to them may fill."""
    pooled, n = pool(proposals, batches), len(batches[0].points)
    for _ in range(_MOST_REPAIRS):
        weights = pooled.log_weights.softmax(0)
        has_outlier = weights.max() > max(_HARMLESS_WEIGHT, _USUAL_WEIGHT / len(weights))
        n_capped = _CAPPED_FOR_EACH_PARAMETER * (target.prior.size + 2)
        can_mend = target.calls_left >= n and (weights > 1e-3 / len(weights)).sum() > 5 * n_capped
        if not (can_mend and (has_outlier or _has_heavy_tail(pooled.log_weights))):
            break
        # A draw adds its squared weight to the error. The cap leaves enough draws to fit to.
        errors = weights.clamp(max=weights.topk(n_capped).values[-1]).square()
        worth = effective_size(errors.log())
        mixture = fit_mixture(pooled.points, errors / errors.sum(), worth, generator)
        proposals, batches = [*proposals, mixture], [*batches, draw(target, mixture, n, generator)]
        pooled = pool(proposals, batches)
    return pooled


def _has_heavy_tail(log_weights: Tensor) -> bool:
    """A high k-hat matters only if the mass that its tail puts beyond the largest weight does."""
    shape = min(pareto_khat(log_weights), _HEAVIEST_SHAPE)
    unseen_mass = float(log_weights.softmax(0).max()) * shape / (1 - shape)
    return shape > _WORST_KHAT and unseen_mass > _HARMLESS_MASS


def _weight_problems(log_weights: Tensor, khat: float) -> list[str]:
    worth = effective_size(log_weights)
    if not _has_heavy_tail(log_weights) and worth >= _FEWEST_EFFECTIVE:
        return []
    return [
        f"the importance weights are unreliable (Pareto k-hat {khat:.2f}, {worth:,.0f} effective "
        "draws), so the posterior and its evidence may be wrong"
    ]
