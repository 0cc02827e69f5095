"""`calibrate` with 200 calls, against `infer` with all the calls that it wants.

    python -m experiments.studies.inference.calibration [--model growth] [--infer-noise]

A miss is the worst over the parameters. With --infer-noise, both infer the noise's sd.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import torch
import typer
from torch import Tensor
from torch.distributions import Distribution, LogNormal, Normal, Uniform

from experiments.studies.inference import EXPERIMENT
from experiments.studies.inference.problems import EPIDEMIC_NOISE, EPIDEMIC_PRIOR, infected
from experiments.tracking.recording import Run, record, timed
from flows.inference import InferenceWarning, Posterior, calibrate, infer

TIMES = torch.linspace(0.5, 12, 16, dtype=torch.float64)


class Model(NamedTuple):
    simulator: Callable[[Tensor], Tensor]
    prior: dict[str, Distribution]
    truth: list[float]
    noise_sd: float


def windkessel(theta: Tensor) -> Tensor:
    """The pressure that a pulsing flow drives through two resistances and a compliance."""
    proximal, distal, compliance = theta.T[..., None]
    impedance = proximal + distal / (1 + 2j * math.pi * distal * compliance)
    wave = impedance * (2j * math.pi * TIMES / 12).exp()
    return (80 * (proximal + distal) + 120 * wave.real) / 1333


def oscillator(theta: Tensor) -> Tensor:
    amplitude, damping, frequency, phase = theta.T[..., None]
    return amplitude * (-damping * TIMES).exp() * (frequency * TIMES + phase).cos()


def growth(theta: Tensor) -> Tensor:
    """Logistic growth, from a solver that fails on half of the prior."""
    rate, capacity, start = theta.T[..., None]
    sizes = capacity / (1 + (capacity / start - 1) * (-rate * TIMES).exp())
    return sizes.where(rate < 1.5, math.nan)


def predators(theta: Tensor) -> Tensor:
    """Lotka and Volterra's log-populations at 12 times, by the midpoint rule."""
    birth, predation, death, feeding = theta.T

    def slope(state: Tensor) -> Tensor:
        prey, hunters = state.exp()
        return torch.stack([birth - predation * hunters, feeding * prey - death])

    state, readings = theta.new_tensor([[30.0], [4.0]]).log().expand(2, len(theta)), []
    for _ in range(12):
        for _ in range(8):
            state = state + slope(state + slope(state) / 16) / 8
        readings.append(state)
    return torch.cat(readings).T


MODELS = {
    "epidemic": Model(infected, EPIDEMIC_PRIOR, [3e-4, 2000], EPIDEMIC_NOISE),
    "windkessel": Model(
        windkessel,
        {"Rp": Uniform(100.0, 1500.0), "Rd": Uniform(100.0, 1500.0), "C": LogNormal(-9.0, 1.2)},
        [400, 1000, 1e-4],
        2.0,
    ),
    "growth": Model(
        growth,
        {"rate": Uniform(0.1, 3.0), "capacity": LogNormal(7.0, 1.0), "start": Uniform(1.0, 50.0)},
        [0.9, 1500, 10],
        10.0,
    ),
    "oscillator": Model(
        oscillator,
        {
            "amplitude": Uniform(0.5, 3.0),
            "damping": Uniform(0.0, 0.6),
            "frequency": Uniform(0.5, 2.5),
            "phase": Normal(0.0, 0.7),
        },
        [1.5, 0.15, 1.3, 0.4],
        0.05,
    ),
    "predators": Model(
        predators,
        {
            "birth": LogNormal(0.0, 0.5),
            "predation": LogNormal(-3.0, 1.0),
            "death": LogNormal(0.0, 0.5),
            "feeding": LogNormal(-3.0, 1.0),
        },
        [0.55, 0.028, 0.8, 0.024],
        0.2,
    ),
}


def moments(posterior: Posterior) -> Tensor:
    return torch.tensor([[row["mean"], row["sd"]] for row in posterior.summary().values()]).T


def measure(model: Model, seed: int, infer_noise: bool) -> dict[str, float]:
    clean = model.simulator(torch.tensor([model.truth], dtype=torch.float64))[0]
    noise = torch.randn(len(clean), generator=torch.Generator().manual_seed(seed))
    observed = clean + model.noise_sd * noise
    noise_prior = LogNormal(math.log(model.noise_sd), 2.0)
    noise_sd = noise_prior if infer_noise else model.noise_sd

    def log_likelihood(theta: Tensor) -> Tensor:
        sd = theta[:, -1:] if infer_noise else model.noise_sd
        outputs = model.simulator(theta[:, : len(model.truth)])
        return Normal(observed, sd, validate_args=False).log_prob(outputs).sum(1)

    joint = model.prior | {"noise_sd": noise_prior} if infer_noise else model.prior
    exact = infer(log_likelihood, joint, seed=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InferenceWarning)
        found, seconds = timed(
            calibrate, model.simulator, model.prior, observed, noise_sd, seed=seed
        )
    (true_mean, true_sd), (mean, sd) = moments(exact), moments(found)
    assert found.log_evidence is not None and exact.log_evidence is not None
    return {
        "mean_miss": float(((mean - true_mean) / true_sd).abs().max()),
        "sd_miss": float((sd / true_sd - 1).abs().max()),
        "evidence_miss": abs(found.log_evidence - exact.log_evidence),
        "seconds": seconds,
        "warned": bool(found.warnings),
    }


def runs(names: list[str], seeds: int, infer_noise: bool) -> Iterator[Run]:
    sampler = "calibrate, noise inferred" if infer_noise else "calibrate"
    for name, seed in product(names, range(seeds)):
        params = {"problem": name, "sampler": sampler, "seed": seed}
        yield params, measure(MODELS[name], seed, infer_noise)


def main(model: list[str] | None = None, seeds: int = 2, infer_noise: bool = False) -> None:
    record(EXPERIMENT, __spec__.name, runs(model or list(MODELS), seeds, infer_noise), worst=True)


if __name__ == "__main__":
    typer.run(main)
