"""Posteriors of stan-dev/posteriordb, and two more, with each parameter's true mean and sd.

The data and the moments of the reference draws are read from $PRIORFLOW_DATA_MIRROR/posteriordb.
"""

import json
import math
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Beta, Gamma, HalfCauchy, HalfNormal, LogNormal, Normal, StudentT

from flows.inference import Flat, Ordered, Truncated


class Model(NamedTuple):
    prior: dict[str, Any]
    log_likelihood: Callable[..., Tensor]
    means: Tensor
    sds: Tensor
    reported: Callable[[Tensor], Tensor] = lambda theta: theta
    """(N, D) parameters to the quantities that the moments are of."""


@cache
def _read(file: str) -> dict[str, Any]:
    return json.loads(Path(os.environ["PRIORFLOW_DATA_MIRROR"], "posteriordb", file).read_text())


def data(name: str) -> dict[str, Tensor]:
    columns = _read("data.json")[name]
    return {key: torch.tensor(value, dtype=torch.float64) for key, value in columns.items()}


def reference(name: str) -> tuple[Tensor, Tensor]:
    moments = _read("reference.json")[name]
    return torch.tensor(moments["means"]).double(), torch.tensor(moments["sds"]).double()


def normal(value: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    """Summed over the last axis."""
    return (-0.5 * ((value - mean) / sd).square() - (sd * math.sqrt(2 * math.pi)).log()).sum(-1)


def regression(name: str, prior: dict[str, Any]) -> Model:
    """From sufficient statistics. The last parameter is the noise's sd."""
    given = data(name)

    def log_likelihood(theta: Tensor) -> Tensor:
        miss, sd = theta[:, :-1] - given["least_squares"], theta[:, -1]
        squares = given["rss"] + (miss @ given["gram"] * miss).sum(1)
        return -0.5 * squares / sd.square() - given["n"] * (sd * math.sqrt(2 * math.pi)).log()

    return Model(prior, log_likelihood, *reference(name))


def garch11() -> Model:
    y, first_sd = data("garch11")["y"], data("garch11")["sigma1"]
    prior = {
        "mu": Flat(),
        "alpha0": Flat(low=0.0),
        "alpha1": Flat(low=0.0, high=1.0),
        "beta1": lambda alpha1: Flat(low=0.0, high=1 - alpha1),
    }

    def log_likelihood(mu: Tensor, alpha0: Tensor, alpha1: Tensor, beta1: Tensor) -> Tensor:
        variances, decay = [first_sd.square().expand(len(mu))], beta1[:, 0]
        for shock in (alpha0 + alpha1 * (y[:-1] - mu).square()).unbind(1):
            variances.append(torch.addcmul(shock, decay, variances[-1]))
        return normal(y, mu, torch.stack(variances, 1).sqrt())

    return Model(prior, log_likelihood, *reference("garch11"))


def gauss_mix() -> Model:
    y = data("gauss_mix")["y"]
    prior = {
        "mu": Ordered(Normal(0.0, 2.0), 2),
        "sigma": HalfNormal(2 * torch.ones(2)),
        "share": Beta(5.0, 5.0),
    }

    def log_likelihood(mu: Tensor, sigma: Tensor, share: Tensor) -> Tensor:
        heights = (torch.cat([share, 1 - share], 1) / sigma / math.sqrt(2 * math.pi)).log()
        parts = heights[..., None] - 0.5 * ((y - mu[..., None]) / sigma[..., None]).square()
        return torch.logaddexp(*parts.unbind(1)).sum(1)

    return Model(prior, log_likelihood, *reference("gauss_mix"))


def lotka_volterra() -> Model:
    """The log-populations by Runge-Kutta, in two steps a year."""
    log_counts = data("lotka_volterra")["counts"].log()
    typical = torch.tensor([1.0, 0.05, 1.0, 0.05])
    prior = {
        "rates": Truncated(Normal(typical, torch.tensor([0.5, 0.05, 0.5, 0.05])), low=0.0),
        "start": LogNormal(math.log(10) * torch.ones(2), 1.0),
        "sigma": LogNormal(-torch.ones(2), 1.0),
    }

    def log_likelihood(rates: Tensor, start: Tensor, sigma: Tensor) -> Tensor:
        signs, step = rates.new_tensor([1.0, -1.0]), 0.5
        own, other = rates[:, ::2] * signs, -rates[:, 1::2] * signs

        def slope(state: Tensor) -> Tensor:
            return torch.addcmul(own, other, state.exp().flip(1))

        states = [start.log()]
        for _ in range(2 * (len(log_counts) - 1)):
            state = states[-1]
            k1 = slope(state)
            k2 = slope(state.add(k1, alpha=step / 2))
            k3 = slope(state.add(k2, alpha=step / 2))
            k4 = slope(state.add(k3, alpha=step))
            states.append(state.add((k1 + k4).add(k2 + k3, alpha=2), alpha=step / 6))
        return normal(log_counts, torch.stack(states[::2], 1), sigma[:, None]).sum(1)

    return Model(prior, log_likelihood, *reference("lotka_volterra"))


def eight_schools(*, centred: bool) -> Model:
    y, errors = data("eight_schools").values()
    prior: dict[str, Any] = {"mu": Normal(0.0, 5.0), "tau": HalfCauchy(5.0)}
    if centred:
        prior["effects"] = lambda mu, tau: Normal(mu.expand(-1, 8), tau)
    else:
        prior["offsets"] = Normal(torch.zeros(8), 1.0)

    def effects(theta: Tensor) -> Tensor:
        return theta[:, 2:] if centred else theta[:, :1] + theta[:, 1:2] * theta[:, 2:]

    return Model(
        prior,
        lambda theta: normal(y, effects(theta), errors),
        *reference("eight_schools"),
        lambda theta: torch.cat([effects(theta), theta[:, :2]], 1),
    )


def gp_pois_regr() -> Model:
    x, counts = data("gp_pois_regr").values()
    prior = {"rho": Gamma(25.0, 4.0), "alpha": HalfNormal(2.0), "z": Normal(torch.zeros(11), 1.0)}

    def log_rates(theta: Tensor) -> Tensor:
        rho, alpha = theta[:, :2].T[..., None, None]
        kernel = alpha.square() * (-0.5 * ((x - x[:, None]) / rho).square()).exp()
        factor = torch.linalg.cholesky(kernel + 1e-10 * torch.eye(11))
        return (factor @ theta[:, 2:, None])[..., 0]

    def log_likelihood(theta: Tensor) -> Tensor:
        f = log_rates(theta)
        return (counts * f - f.exp() - (counts + 1).lgamma()).sum(1)

    return Model(
        prior,
        log_likelihood,
        *reference("gp_pois_regr"),
        lambda theta: torch.cat([theta[:, :2], log_rates(theta)], 1),
    )


def radon() -> Model:
    """An intercept for each county, centred. It is normal given two scales: a grid solves it."""
    county, floor, y = data("radon").values()
    county = (county - county.min()).long()
    count = int(county.max()) + 1
    prior = {
        "sigma_y": HalfNormal(1.0),
        "sigma_alpha": HalfNormal(1.0),
        "mu": Normal(0.0, 10.0),
        "beta": Normal(0.0, 10.0),
        "alpha": lambda mu, sigma_alpha: Normal(mu.expand(-1, count), sigma_alpha),
    }

    def log_likelihood(alpha: Tensor, beta: Tensor, sigma_y: Tensor) -> Tensor:
        return normal(y, alpha[:, county] + beta * floor, sigma_y)

    eye = torch.eye(count + 2, dtype=torch.float64)
    design, contrasts = eye[county + 2] + floor[:, None] * eye[1], eye[2:] - eye[0]
    axes = torch.linspace(0.64, 0.84, 25).double(), torch.linspace(0.1, 0.6, 30).double()
    scales = torch.cartesian_prod(*axes)
    noise, spread = scales.T[..., None, None]
    precision = design.T @ design / noise**2 + contrasts.T @ contrasts / spread**2
    covariance = (precision + eye[:2].T @ eye[:2] / 100).inverse()
    pull = design.T @ y / noise[:, 0] ** 2
    mean = (covariance @ pull[..., None])[..., 0]
    log_mass = ((pull * mean).sum(1) - y @ y / scales[:, 0] ** 2 + covariance.logdet()) / 2
    log_mass -= scales.log() @ scales.new_tensor([len(y), count]) + scales.square().sum(1) / 2
    mass, values = log_mass.softmax(0), torch.cat([scales, mean], 1)
    within = torch.cat([0 * scales, covariance.diagonal(0, 1, 2)], 1)
    sds = (mass @ (within + (values - mass @ values).square())).sqrt()
    return Model(prior, log_likelihood, mass @ values, sds)


def badly_scaled(size: int = 200) -> Model:
    """A correlated Student-t of 10 degrees of freedom, whose scales run from 0.001 to 1,000."""
    generator = torch.Generator().manual_seed(0)
    scales = torch.logspace(-3, 3, size).double()[torch.randperm(size, generator=generator)]
    axes = torch.linalg.qr(torch.randn(size, size, generator=generator).double()).Q
    factor = scales[:, None] * axes * torch.logspace(-2, 0, size).double()
    centre, inverse = scales * torch.randn(size, generator=generator), factor.inverse()

    def log_likelihood(theta: Tensor) -> Tensor:
        return -5.5 * (((theta - centre) @ inverse.T).square() / 10).log1p().sum(1)

    sds = factor.norm(dim=1) * math.sqrt(10 / 8)
    return Model({"x": Normal(torch.zeros(size), 1e4)}, log_likelihood, centre, sds)


def _regression(name: str, **prior: Any) -> Callable[[], Model]:
    return partial(regression, name, prior)


MODELS: dict[str, Callable[[], Model]] = {
    "earnings": _regression("earnings", beta=Flat(2), sigma=Flat(low=0.0)),
    "garch11": garch11,
    "gauss_mix": gauss_mix,
    "sblrc": _regression("sblrc", beta=Normal(torch.zeros(5), 10.0), sigma=HalfNormal(10.0)),
    "ark": _regression("ark", beta=Normal(torch.zeros(6), 10.0), sigma=HalfCauchy(2.5)),
    "lotka_volterra": lotka_volterra,
    "eight_schools": partial(eight_schools, centred=False),
    "eight_schools_centred": partial(eight_schools, centred=True),
    "gp_pois_regr": gp_pois_regr,
    "diamonds": _regression(
        "diamonds",
        b=Normal(torch.zeros(24), 1.0),
        intercept=StudentT(3.0, 8.0, 10.0),
        sigma=Truncated(StudentT(3.0, 0.0, 10.0), low=0.0),
    ),
    "radon": radon,
    "badly_scaled": badly_scaled,
}
