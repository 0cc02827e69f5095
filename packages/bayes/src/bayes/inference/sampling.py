"""`method="sampling"`: optimise several networks, warm their chains up, and keep draws."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from bayes.inference import defaults
from bayes.inference.approximations import Approximation, Draws
from bayes.inference.diagnostics import disagreement_warnings
from bayes.inference.mass import DenseMass, DiagonalMass
from bayes.inference.microcanonical import FEWEST_DIMENSIONS, Microcanonical
from bayes.inference.optimise import LogDensity, ascend, polish
from bayes.inference.problem import Problem
from bayes.inference.warp import Warp

_N_PROBES = 8


def sample(problem: Problem, n_steps: int, n_chains: int) -> tuple[Approximation, list[str]]:
    n_optimising = int(defaults.OPTIMISING_SHARE * n_steps)
    n_warm_up = int(defaults.WARM_UP_SHARE * n_steps)
    n_sampling = n_steps - n_optimising - n_warm_up
    warp = Warp(problem.prior)
    chains = start_chains(problem, warp, n_optimising, n_chains)
    for _ in range(n_warm_up):
        chains.step()
        problem.progress.advance()
    chains.is_warming_up = False

    has_few_weights = problem.size <= defaults.FEW_WEIGHTS
    n_draws = defaults.DRAWS_FOR_FEW_WEIGHTS if has_few_weights else defaults.DRAWS
    n_draws = min(n_draws, defaults.LARGEST_STATE // problem.size)
    spacing = max(1, n_sampling // math.ceil(n_draws / n_chains))
    kept = []
    for remaining in reversed(range(n_sampling)):
        chains.step()
        problem.progress.advance()
        if remaining % spacing == 0:
            # Unlike the position, the checkpoint is known not to have diverged.
            kept.append(problem.prior.vector(warp(chains.checkpoint[:, : problem.size])[0]))
    draws = torch.stack(kept)

    warnings = disagreement_warnings(problem, draws)
    rates = chains.n_divergences * chains.mass.period / n_sampling
    if n_diverged := int((rates > defaults.LARGEST_DIVERGENCE_RATE).sum()):
        warnings.append(
            f"{n_diverged} of {n_chains} chains diverged repeatedly after their warm-up, so the "
            "draws may miss part of the posterior. Standardise the inputs, and look for outlying "
            "targets or a likelihood that is not finite everywhere"
        )
    return Draws(draws.flatten(0, 1)), warnings


def start_chains(problem: Problem, warp: Warp, n_optimising: int, n_chains: int) -> Microcanonical:
    """The chains' positions have a standard normal prior, and spare coordinates if too few."""
    spare = (0, max(0, FEWEST_DIMENSIONS - problem.size))

    def log_density(z: Tensor, is_exact: bool = False) -> tuple[Tensor, Tensor]:
        whitened, derivative = warp(z[:, : problem.size])
        value, gradient = (problem.exact_gradient if is_exact else problem.gradient)(whitened)
        if warp.tables:
            gradient *= derivative
        if any(spare):
            gradient = functional.pad(gradient, spare)
        return value.sub_(torch.linalg.vecdot(z, z), alpha=0.5), gradient.sub_(z)

    has_few_weights = problem.size <= defaults.FEW_WEIGHTS
    stride = functional.pad(problem.prior.stride, spare, value=1)
    z = functional.pad(warp.inverse(problem.starts(n_chains)), spare)
    z = _optimised_starts(problem, warp, log_density, z, stride, n_optimising)
    if has_few_weights:
        z = polish(lambda z: log_density(z, is_exact=True), z, stride, n_optimising // 4)
    batch_share = 1 / math.ceil(len(problem.rows) / problem.batch_size)
    curvature = functional.pad(_first_curvature(problem, warp, z[:, : problem.size]), spare)
    mass = (DenseMass if has_few_weights else DiagonalMass)(curvature * batch_share)
    return Microcanonical(log_density, z, mass, problem.noise, batch_share, len(problem.rows))


def _optimised_starts(
    problem: Problem, warp: Warp, log_density: LogDensity, z: Tensor, stride: Tensor, n_steps: int
) -> Tensor:
    """Optimise the chains from `z`, whose first row is the module's own weights.

    Chains are slow to spread where the rows say nothing. So every second one starts at a draw of
    the prior, and is optimised with the prior centred there (Pearce et al. 2020).
    """
    own, anchors = z[:1].clone(), problem.noise(*z.shape)
    anchors[::2] = 0
    z[1::2] = anchors[1::2]

    def anchored(z: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = log_density(z)
        return value, gradient.add_(anchors)

    z = ascend(anchored, z, stride, n_steps, problem.progress)
    # A module that came trained may fit better than so short a run could: then start from it.
    candidates = warp(torch.cat([own, z])[:, : problem.size])[0]
    fit = problem.gradient(candidates)[0]
    return z.where((fit[1:] >= fit[0]).unsqueeze(1), own)


def _first_curvature(problem: Problem, warp: Warp, z: Tensor) -> Tensor:
    """The rows' summed squared gradients, as the mean square of sums with random signs."""
    whitened, derivative = warp(z)
    total = torch.zeros_like(z)
    for _ in range(_N_PROBES):
        batch = problem.next_batch()
        signed = replace(batch, weight=batch.weight.sqrt() * problem.noise(len(batch)).sign())
        total += (problem.gradient(whitened, signed)[1] * derivative).square().nan_to_num_(0, 1e30)
    return total / _N_PROBES
