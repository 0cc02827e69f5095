"""Posteriors whose evidence is known, by quadrature or in closed form.

Each is also cut into three regions of known probability: its modes, or ranges of its hardest
parameter.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, HalfCauchy, LogNormal, Normal, Uniform


class Problem(NamedTuple):
    prior: Mapping[str, Distribution]
    log_likelihood: Callable[[Tensor], Tensor]
    log_evidence: float
    region: Callable[[Tensor], Tensor]
    """(B, D) parameters to (B,) labels 0, 1 or 2."""
    shares: Tensor


def grid(*ranges: tuple[float, float], cells: int = 600) -> tuple[Tensor, float]:
    """The centres of a grid's cells, and the log of one cell's volume."""
    centres = (torch.arange(cells, dtype=torch.float64) + 0.5) / cells
    points = torch.cartesian_prod(*(low + (high - low) * centres for low, high in ranges))
    return points.view(-1, len(ranges)), sum(math.log((b - a) / cells) for a, b in ranges)


def by_quadrature(
    prior: Mapping[str, Distribution],
    log_likelihood: Callable[[Tensor], Tensor],
    values: Tensor,
    log_mass: Tensor,
    cuts: list[float],
) -> Problem:
    """From each cell's value of the first parameter and its unnormalised posterior mass."""
    edges = torch.tensor(cuts, dtype=torch.float64)
    shares = torch.bucketize(values.contiguous(), edges).bincount(log_mass.softmax(0), 3)
    return Problem(
        prior,
        log_likelihood,
        float(log_mass.logsumexp(0)),
        lambda theta: torch.bucketize(theta[:, 0].contiguous(), edges),
        shares,
    )


def three_modes(size: int) -> Problem:
    """The heaviest mode is the narrowest, so it holds almost nothing at high temperatures."""
    ones = torch.ones(size, dtype=torch.float64)
    return modes_at(torch.stack([-5 * ones, 5 * ones, 5 * (-ones).cumprod(0)]), (1.0, 0.7, 0.5))


def modes_at(centres: Tensor, widths: tuple[float, float, float]) -> Problem:
    size, ones = centres.shape[1], torch.ones_like(centres[0])
    modes = Normal(centres, centres.new_tensor(widths)[:, None])
    shares = torch.tensor([0.2, 0.3, 0.5], dtype=torch.float64)
    return Problem(
        {"x": Uniform(-10 * ones, 10 * ones)},
        lambda theta: (modes.log_prob(theta[:, None]).sum(-1) + shares.log()).logsumexp(-1),
        -size * math.log(20),
        lambda theta: torch.cdist(theta, centres).argmin(1),
        shares,
    )


def scattered_modes(size: int, widths: tuple[float, float, float], seed: int) -> Problem:
    """Three modes at random places, at least five of the largest width apart."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        centres = 12 * torch.rand(3, size, generator=generator, dtype=torch.float64) - 6
        if torch.pdist(centres).min() > 5 * max(widths):
            return modes_at(centres, widths)


def eight_schools() -> Problem:
    """Rubin's coaching effects, non-centred. The schools' own effects integrate out."""
    effects = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12], dtype=torch.float64)
    errors = torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18], dtype=torch.float64)
    prior = {"tau": HalfCauchy(5.0), "mu": Normal(0.0, 5.0), "eta": Normal(torch.zeros(8), 1.0)}

    def log_likelihood(theta: Tensor) -> Tensor:
        return Normal(theta[:, 1:2] + theta[:, :1] * theta[:, 2:], errors).log_prob(effects).sum(1)

    points, log_volume = grid((0, 120), (-25, 30))
    tau, mu = points.T
    log_mass = Normal(mu[:, None], errors.hypot(tau[:, None])).log_prob(effects).sum(1)
    log_mass += prior["tau"].log_prob(tau) + prior["mu"].log_prob(mu) + log_volume
    return by_quadrature(prior, log_likelihood, tau, log_mass, [2.0, 6.0])


def funnel(size: int = 10) -> Problem:
    """Neal's funnel: the first parameter is the log-variance of the others."""
    prior = {"v": Normal(0.0, 3.0), "x": Normal(torch.zeros(size - 1), 10.0)}

    def log_likelihood(theta: Tensor) -> Tensor:
        v, x = theta[:, :1], theta[:, 1:]
        return -0.5 * (x.square() * (-v).exp() + v + math.log(2 * math.pi)).sum(1)

    points, log_volume = grid((-18, 18))
    v = points[:, 0]
    log_mass = -0.5 * (size - 1) * (2 * math.pi * (v.exp() + 100)).log()
    log_mass += prior["v"].log_prob(v) + log_volume
    return by_quadrature(prior, log_likelihood, v, log_mass, [-3.0, 0.0])


def corners(size: int = 8) -> Problem:
    """A narrow mode in each of the 2 ** size orthants: more than `infer` can hold."""
    prior = {"x": Uniform(-5 * torch.ones(size), 5.0)}
    return Problem(
        prior,
        lambda theta: Normal(3.0, 0.1).log_prob(theta.abs()).sum(1),
        -size * math.log(5),
        lambda theta: (theta[:, :2] > 0).sum(1),
        torch.tensor([0.25, 0.5, 0.25], dtype=torch.float64),
    )


def banana() -> Problem:
    """Rosenbrock's valley."""
    prior = {"a": Uniform(-5.0, 5.0), "b": Uniform(-5.0, 15.0)}

    def log_likelihood(theta: Tensor) -> Tensor:
        a, b = theta.T
        return -(1 - a).square() - 20 * (b - a.square()).square()

    points, log_volume = grid((-5, 5), (-5, 15), cells=1000)
    log_mass = log_likelihood(points) + log_volume - math.log(200)
    return by_quadrature(prior, log_likelihood, points[:, 0], log_mass, [0.5, 1.5])


def infected(theta: Tensor) -> Tensor:
    """An SIR epidemic's infected on 10 days, (B, 10), by Runge-Kutta. Stiff cases overflow."""
    contact, population = theta.numpy().T

    def slope(state: np.ndarray) -> np.ndarray:
        new_cases = contact * state[0] * state[1]
        return np.stack([-new_cases, new_cases - 0.2 * state[1]])

    state, step, readings = np.stack([population, np.full(len(theta), 5.0)]), 1.0, []
    with np.errstate(all="ignore"):
        for day in range(1, 31):
            k1 = slope(state)
            k2 = slope(state + step / 2 * k1)
            k3 = slope(state + step / 2 * k2)
            state = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + step * k3))
            if day % 3 == 0:
                readings.append(state[1])
    return torch.from_numpy(np.stack(readings, 1))


EPIDEMIC_PRIOR = {"contact": LogNormal(math.log(3e-4), 1.0), "population": Uniform(500.0, 5000.0)}
EPIDEMIC_NOISE = 30.0
EPIDEMIC_READINGS = infected(torch.tensor([[3e-4, 2000.0]], dtype=torch.float64))[0]
EPIDEMIC_READINGS += torch.from_numpy(np.random.default_rng(0).normal(0, EPIDEMIC_NOISE, 10))


def epidemic() -> Problem:
    """An ODE with parameters near 1e-4 and 1e3, whose solver fails on part of the prior."""

    def log_likelihood(theta: Tensor) -> Tensor:
        return -0.5 * ((infected(theta) - EPIDEMIC_READINGS) / EPIDEMIC_NOISE).square().sum(1)

    points, log_volume = grid((2e-4, 4e-4), (1500, 2700), cells=400)
    log_mass = log_likelihood(points) + log_volume
    log_mass += sum(p.log_prob(v) for p, v in zip(EPIDEMIC_PRIOR.values(), points.T, strict=True))
    return by_quadrature(EPIDEMIC_PRIOR, log_likelihood, points[:, 0], log_mass, [2.9e-4, 3.1e-4])


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "modes_2": partial(three_modes, 2),
    "banana": banana,
    "epidemic": epidemic,
    "eight_schools": eight_schools,
    "funnel": funnel,
    "modes_10": partial(three_modes, 10),
}
