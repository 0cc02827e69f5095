"""`method="sampling"`: optimise several networks, warm their chains up, and keep draws."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.approximations import Approximation, Draws
from bayes.inference.coordinates import Coordinates
from bayes.inference.diagnostics import disagreement_warnings
from bayes.inference.mass import DenseMass, DiagonalMass, Mass
from bayes.inference.microcanonical import Microcanonical
from bayes.inference.optimise import LogDensity, ascend, polish
from bayes.inference.problem import Problem
from bayes.inference.rotated_mass import RotatedMass, weight_matrices
from bayes.likelihoods import GaussianLikelihood

_N_PROBES = 8


def sample(problem: Problem, n_steps: int, n_chains: int) -> tuple[Approximation, list[str]]:
    n_optimising = int(defaults.OPTIMISING_SHARE * n_steps)
    share = defaults.DENSE_WARM_UP_SHARE if problem.has_few_weights else defaults.WARM_UP_SHARE
    n_warm_up = int(share * n_steps)
    n_sampling = n_steps - n_optimising - n_warm_up
    coordinates = Coordinates(problem)
    chains = start_chains(problem, coordinates, n_optimising, n_chains)
    for count in range(n_warm_up):
        chains.step()
        problem.progress.advance()
        if count in (n_warm_up // 3, 2 * n_warm_up // 3):
            exact, _ = _log_density(problem.exact_gradient, coordinates, None, chains.position)
            chains.replace_stragglers(exact)
    chains.is_warming_up = False

    n_draws = defaults.DRAWS_FOR_FEW_WEIGHTS if problem.has_few_weights else defaults.DRAWS
    n_draws = min(n_draws, defaults.LARGEST_STATE // problem.size)
    spacing = max(1, n_sampling // math.ceil(n_draws / n_chains))
    kept = []
    for remaining in reversed(range(n_sampling)):
        chains.step()
        problem.progress.advance()
        if remaining % spacing == 0:
            # Unlike the position, the checkpoint is known not to have diverged.
            kept.append(problem.prior.vector(coordinates.whitened(chains.checkpoint)[0]))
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


def start_chains(
    problem: Problem, coordinates: Coordinates, n_optimising: int, n_chains: int
) -> Microcanonical:
    z = _optimised_starts(problem, coordinates, n_optimising, n_chains)
    batch_share = 1 / math.ceil(len(problem.rows) / problem.batch_size)
    curvature = _first_curvature(problem, coordinates, z) * batch_share
    mass = _mass(problem, curvature)
    log_density = partial(_log_density, problem.gradient, coordinates, None)
    return Microcanonical(log_density, z, mass, problem.noise, batch_share, len(problem.rows))


def _mass(problem: Problem, curvature: Tensor) -> Mass:
    """The fullest one that costs little beside a gradient."""
    if problem.has_few_weights:
        return DenseMass(curvature)
    n_rows = min(problem.batch_size, len(problem.rows))
    if matrices := weight_matrices(problem.model.network.flat, n_rows):
        return RotatedMass(curvature, matrices)
    return DiagonalMass(curvature)


def _log_density(
    log_likelihood: LogDensity, coordinates: Coordinates, centres: Tensor | None, z: Tensor
) -> tuple[Tensor, Tensor]:
    whitened, pull_back = coordinates.whitened(z)
    value, gradient = log_likelihood(whitened)
    offset = z if centres is None else z - centres
    value.sub_(torch.linalg.vecdot(offset, offset), alpha=0.5)
    return value, pull_back(gradient).sub_(offset)


def _optimised_starts(
    problem: Problem, coordinates: Coordinates, n_steps: int, n_chains: int
) -> Tensor:
    """Optimised networks, the first of which began as the module's own weights.

    Chains are slow to spread where the rows say nothing. So every second one starts at a draw of
    the prior, and is optimised with the prior centred there (Pearce et al. 2020).
    """
    z = coordinates.from_whitened(problem.starts(n_chains))
    own, centres = z[:1].clone(), torch.zeros_like(z)
    n_weights = problem.model.sizes[0]
    z[1::2, :n_weights] = centres[1::2, :n_weights] = problem.noise(n_chains // 2, n_weights)
    stride = coordinates.padded(problem.prior.stride, value=defaults.SCALE_STRIDE)
    # A network that can pass through every row would take the noise to zero, and a chain is slow
    # to climb back from there.
    noise, can_overfit = problem.likelihood_entries, len(problem.rows) <= problem.size

    def log_density(log_likelihood: LogDensity, z: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = _log_density(log_likelihood, coordinates, centres, z)
        if can_overfit:
            gradient[:, noise] = 0
        return value, gradient

    z = ascend(partial(log_density, problem.gradient), z, stride, n_steps, problem.progress, noise)
    has_one_noise = isinstance(problem.model.likelihood, GaussianLikelihood)
    if problem.can_polish(n_chains) and (has_one_noise or not can_overfit):
        z = polish(partial(log_density, problem.exact_gradient), z, stride, n_steps // 4)
    # A module that came trained may fit better than so short a run could: then start from it.
    fit = problem.gradient(coordinates.whitened(torch.cat([own, z]))[0])[0]
    return z.where((fit[1:] >= fit[0]).unsqueeze(1), own)


def _first_curvature(problem: Problem, coordinates: Coordinates, z: Tensor) -> Tensor:
    """The rows' summed squared gradients, as the mean square of sums with random signs."""
    whitened, pull_back = coordinates.whitened(z)
    total = torch.zeros_like(z)
    for _ in range(_N_PROBES):
        batch = problem.next_batch()
        signed = replace(batch, weight=batch.weight.sqrt() * problem.noise(len(batch)).sign())
        total += pull_back(problem.gradient(whitened, signed)[1]).square().nan_to_num_(0, 1e30)
    return total / _N_PROBES
