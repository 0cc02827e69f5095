"""`infer`: independent runs of annealing, scouting and importance sampling, compared and pooled."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from flows.checks import check_at_least
from flows.inference.agreement import disagreement
from flows.inference.annealing import anneal
from flows.inference.clustering import fit_mixture
from flows.inference.diagnostics import (
    InferenceWarning,
    effective_size,
    log_evidence_error,
    log_mean_exp,
    pareto_khat,
)
from flows.inference.importance import Draws, adapt, draw, pool
from flows.inference.posterior import Posterior
from flows.inference.prior import Prior, PriorLike
from flows.inference.progress import Progress
from flows.inference.proposal import Proposal
from flows.inference.randomness import make_generator, next_seed
from flows.inference.scouts import Survey
from flows.inference.target import Target

_WORST_KHAT, _FEWEST_EFFECTIVE, _MOST_REPAIRS = 0.7, 200, 2
_HARMLESS_WEIGHT = 1e-3


def infer(
    log_likelihood: Callable[[Tensor], Any],
    prior: PriorLike,
    *,
    seed: int = 0,
    effort: float = 1.0,
    runs: int = 2,
    progress: bool | None = None,
) -> Posterior:
    """The posterior and its evidence, from a likelihood that needs no gradient.

    `prior` maps names to torch distributions. `log_likelihood` takes a (B, D) float64 tensor whose
    columns follow it, arrays flattened, and returns (B,) as a tensor or a NumPy array. NaN or -inf
    marks a failed solve, which counts as zero likelihood.

    Each of `runs` independent runs anneals from the prior, looks for modes that it lost, fits a
    proposal and weighs fresh draws from it. An `InferenceWarning` says if the runs disagree or the
    weights are unreliable. `effort` scales the particles, the search and the draws, and so the
    calls. `progress` is shown at a terminal or in a notebook by default.

    >>> from torch.distributions import Normal
    >>> posterior = infer(lambda t: Normal(t[:, 0], 1.0).log_prob(torch.tensor(2.0)),
    ...                   {"mean": Normal(0.0, 1.0)})
    >>> posterior.names, round(posterior.sample(5000).mean().item()), round(posterior.log_evidence)
    (['mean'], 1, -2)
    """
    check_at_least(2, runs=runs)
    if not 0.25 <= effort < math.inf:
        raise ValueError(f"effort must be finite and at least 0.25, got {effort!r}")
    generator = make_generator(seed)
    with Progress("infer", progress) as line:
        target = Target(log_likelihood, Prior(prior), line)
        remedy = "raise effort and runs, or reparameterise"
        posterior = sample_posterior(target, effort, runs, generator, remedy=remedy)
    for problem in posterior.warnings:
        warnings.warn(problem, InferenceWarning, stacklevel=2)
    return posterior


def sample_posterior(
    target: Target,
    effort: float,
    runs: int,
    generator: Generator,
    *,
    remedy: str,
    leads: Tensor | None = None,
) -> Posterior:
    """Each warning ends with `remedy`. `leads`, (N, D), are points known to be high."""
    size = target.prior.size
    particles = round(effort * (200 + 10 * size + size**2 / 4))
    populations = [anneal(target, particles, generator) for _ in range(runs)]
    surveys = [Survey(target, annealed, generator) for annealed in populations]
    for survey in surveys:
        if leads is not None:
            survey.follow(leads)
        survey.scout(round(effort * 400 * (size + 2)), trust_annealing=True)
    # Where there are two modes there may be more, and basins shrink as the dimension grows.
    if any(survey.has_several_modes() for survey in surveys):
        for survey in surveys:
            survey.scout(round(effort * min(1000 + 15 * size**4, 150_000)), trust_annealing=False)

    proposals, batches = [], []
    for annealed, survey in zip(populations, surveys, strict=True):
        proposal, efficiency = adapt(target, annealed, survey.mixture, 4 * particles, generator)
        target.stage = "weighing the final draws"
        proposals.append(proposal)
        batches.append(
            draw(target, proposal, round(effort * 2000 / max(efficiency, 0.1)), generator)
        )
    pooled = _pool_and_mend(target, proposals, batches, generator)
    log_weights = pooled.log_weights
    if not log_weights.isfinite().any():
        raise RuntimeError("log_likelihood failed at every final draw: is it random?")
    evidences = torch.tensor([log_mean_exp(b.log_weights) for b in batches], dtype=torch.float64)
    spread = float(evidences.std().nan_to_num(math.inf)) / math.sqrt(runs)
    khat = pareto_khat(log_weights)
    kept = log_weights.isfinite()
    problems = _weight_problems(log_weights, khat)
    if how := disagreement(proposals, batches, target.prior):
        problems.append(
            f"independent runs disagree {how}, so the posterior may have modes or tails that none "
            "of them found"
        )
    return Posterior(
        target.prior.to_theta(pooled.points[kept]),
        target.prior.shapes,
        log_weights=log_weights[kept],
        log_evidence=log_mean_exp(log_weights),
        log_evidence_error=max(log_evidence_error(log_weights), spread),
        khat=khat,
        calls=target.calls,
        warnings=[f"{problem}: {remedy}" for problem in problems],
        seed=next_seed(generator),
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
