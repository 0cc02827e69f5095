"""Sequential Monte Carlo from the prior, or from a guess, to the posterior."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.clustering import fit_mixture
from flows.inference.diagnostics import effective_size, log_mean_exp
from flows.inference.randomness import resample, uniform
from flows.inference.student import Mixture
from flows.inference.target import Target

# Each rise in the likelihood's power leaves this share of the effective sample size.
_KEPT_SHARE = 0.45
# Chains move until, on average, this much of their start is left.
_MEMORY = 0.3
_ACCEPTANCE = 0.35
_MOST_STAGES, _MOST_MOVES, _MOST_PRIOR_DRAWS = 100, 40, 200_000


class Population(NamedTuple):
    points: Tensor
    log_prior: Tensor
    log_likelihood: Tensor

    def take(self, rows: Tensor) -> "Population":
        return Population(*(values[rows] for values in self))


class Annealed(NamedTuple):
    points: Tensor
    """(N, D), equally weighted."""
    log_density: Tensor
    worth: float
    """How many independent draws they amount to."""
    mixture: Mixture
    log_evidence: float
    """Rough: it only ranks these points against modes found otherwise."""


class _Path(NamedTuple):
    """Its start plays the prior's part, and the rest of the posterior the likelihood's."""

    target: Target
    start: Mixture | None

    def sample(self, n: int, generator: Generator) -> Population:
        start = self.target.prior if self.start is None else self.start
        return self.at(start.sample(n, generator))

    def at(self, points: Tensor) -> Population:
        if self.start is None:
            return Population(points, *self.target.parts(points))
        log_start = self.start.log_prob(points)
        return Population(points, log_start, self.target.log_density(points) - log_start)


def anneal(
    target: Target, particles: int, generator: Generator, start: Mixture | None = None
) -> Annealed:
    """From `start`, by default the prior. A run that never arrives understates the evidence."""
    path = _Path(target, start)
    population, log_evidence = _start(path, particles, generator)
    power, step, worth = 0.0, 1.0, float(len(population.points))
    for _ in range(_MOST_STAGES):
        rise = _next_rise(population.log_likelihood, 1 - power)
        power = 1.0 if rise == 1 - power else power + rise
        target.stage = f"annealing, likelihood to the power {power:.2g}"
        log_weights = rise * population.log_likelihood
        log_evidence += log_mean_exp(log_weights)
        weights = log_weights.softmax(0)
        worth *= effective_size(log_weights) / len(weights)
        mixture = fit_mixture(population.points, weights, worth, generator)
        chains = population.take(resample(weights, particles, generator))
        population, worth, step = _move(path, chains, power, mixture, step, generator)
        if power == 1:
            break
    log_evidence += log_mean_exp((1 - power) * population.log_likelihood)
    mixture = fit_mixture(
        population.points, torch.ones_like(population.log_prior), worth, generator
    )
    log_density = population.log_prior + population.log_likelihood
    return Annealed(population.points, log_density, worth, mixture, log_evidence)


def _start(path: _Path, particles: int, generator: Generator) -> tuple[Population, float]:
    """First draws whose solves succeed, and the log of their share."""
    target = path.target
    target.stage = "drawing from the prior"
    found: list[Population] = []
    drawn = count = 0
    while count < particles and drawn < max(_MOST_PRIOR_DRAWS, 3 * particles):
        batch = path.sample(3 * particles, generator)
        found.append(batch.take(batch.log_likelihood.isfinite()))
        drawn, count = drawn + len(batch.points), count + len(found[-1].points)
    if count < 2 * (target.prior.size + 2):
        raise ValueError(
            f"log_likelihood was finite at only {count} of {drawn:,} draws from the prior: "
            "check it, or narrow the prior to where the model can be solved"
        )
    return Population(*map(torch.cat, zip(*found, strict=True))), math.log(count / drawn)


def _next_rise(log_likelihood: Tensor, most: float) -> float:
    centred, wanted = log_likelihood - log_likelihood.max(), _KEPT_SHARE * len(log_likelihood)
    if effective_size(most * centred) >= wanted:
        return most
    # Bisect the logarithm: a log-likelihood may span hundreds of orders of magnitude.
    low, high = -720.0, math.log(most)
    for _ in range(16):
        middle = (low + high) / 2
        if effective_size(math.exp(middle) * centred) >= wanted:
            low = middle
        else:
            high = middle
    return math.exp(low)


def _move(
    path: _Path,
    chains: Population,
    power: float,
    mixture: Mixture,
    step: float,
    generator: Generator,
) -> tuple[Population, float, float]:
    """Metropolis steps: the states visited, their worth in independent draws, and the new `step`.

    A proposal is a jump to anywhere in the mixture, or a nudge. Both are reversible with respect to
    it, so they share one acceptance ratio.
    """

    def log_ratio(state: Population) -> Tensor:
        return state.log_prior + power * state.log_likelihood - mixture.log_prob(state.points)

    n = len(chains.points)
    memory, current = torch.ones(n, dtype=torch.float64), log_ratio(chains)
    visited: list[Population] = []
    jump_share, renewed = 0.5, 0.0
    while memory.mean() > _MEMORY and len(visited) < _MOST_MOVES:
        jumps = torch.randperm(n, generator=generator) < jump_share * n
        points = mixture.nudge(chains.points, step, generator)
        points[jumps] = mixture.sample(int(jumps.sum()), generator)
        proposed = path.at(points)
        offered = log_ratio(proposed)
        accepted = uniform(generator, n).log() < offered - current
        chains = Population(*map(torch.cat, zip(chains, proposed, strict=True)))
        chains = chains.take(torch.arange(n) + n * accepted)
        current = offered.where(accepted, current)
        visited.append(chains)

        forgotten = accepted * torch.where(jumps, 1.0, 1 - math.sqrt(1 - step**2))
        memory, renewed = memory * (1 - forgotten), renewed + float(forgotten.sum())
        jump_share = 0.7 if forgotten[jumps].mean() > forgotten[~jumps].mean() else 0.2
        step = min(1.0, step * math.exp(2 * (accepted[~jumps].double().mean() - _ACCEPTANCE)))
    thinned = visited[:: -math.ceil(len(visited) / 4)]
    return Population(*map(torch.cat, zip(*thinned, strict=True))), n / 2 + renewed / 2, step
