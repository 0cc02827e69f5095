"""`method="sampling"`: optimise several networks, warm their chains up, and keep draws."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.approximations import Approximation, Draws
from bayes.inference.diagnostics import disagreement_warnings
from bayes.inference.langevin import Langevin
from bayes.inference.mass import DenseMass, DiagonalMass
from bayes.inference.optimise import ascend, polish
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
            kept.append(problem.prior.vector(warp(chains.checkpoint)[0]))
    draws = torch.stack(kept)

    warnings = disagreement_warnings(problem, draws)
    if n_diverged := int(chains.n_divergences.count_nonzero()):
        warnings.append(
            f"{n_diverged} of {n_chains} chains diverged after their warm-up, and went on with "
            "smaller steps, so the draws may miss part of the posterior. Standardise the inputs, "
            "and look for outlying targets or a likelihood that has no floor on its scale"
        )
    return Draws(draws.flatten(0, 1)), warnings


def start_chains(problem: Problem, warp: Warp, n_optimising: int, n_chains: int) -> Langevin:
    def log_density(z: Tensor, is_exact: bool = False) -> tuple[Tensor, Tensor]:
        whitened, derivative = warp(z)
        value, gradient = (problem.exact_gradient if is_exact else problem.gradient)(whitened)
        if is_exact:
            value = value - z.square().sum(1) / 2
        return value, (gradient.mul_(derivative) if warp.tables else gradient).sub_(z)

    has_few_weights, stride = problem.size <= defaults.FEW_WEIGHTS, problem.prior.stride
    z = warp.inverse(problem.starts(n_chains))
    z = ascend(log_density, z, stride, n_optimising, problem.progress)
    if has_few_weights:
        z = polish(lambda z: log_density(z, is_exact=True), z, stride, n_optimising // 4)
    batch_share = 1 / math.ceil(len(problem.rows) / problem.batch_size)
    curvature = _first_curvature(problem, warp, z) * batch_share
    mass = DenseMass(curvature) if has_few_weights else DiagonalMass(curvature)
    return Langevin(log_density, z, mass, problem.noise, batch_share)


def _first_curvature(problem: Problem, warp: Warp, z: Tensor) -> Tensor:
    """The rows' summed squared gradients, as the mean square of sums with random signs."""
    whitened, derivative = warp(z)
    total = torch.zeros_like(z)
    for _ in range(_N_PROBES):
        batch = problem.next_batch()
        signed = replace(batch, weight=batch.weight.sqrt() * problem.noise(len(batch)).sign())
        total += (problem.gradient(whitened, signed)[1] * derivative).square().nan_to_num_(0, 1e30)
    return total / _N_PROBES
