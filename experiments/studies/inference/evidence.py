"""`infer` beside pocoMC and nautilus, all at their defaults, on problems with known answers.

    python -m experiments.studies.inference.evidence [--problem banana] [--sampler flows]

The peers need `pip install pocomc nautilus-sampler`. Times are CPU seconds on one thread, the
vectorised likelihood included.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
import typer
from scipy import stats
from torch import Tensor
from torch.distributions import HalfCauchy, LogNormal, Normal, Uniform

from experiments.studies.inference import EXPERIMENT
from experiments.studies.inference.problems import PROBLEMS, Problem
from experiments.tracking.recording import Run, record, timed
from flows.inference import infer

LogLikelihood = Callable[[Any], np.ndarray]
Answer = tuple[Tensor, Tensor, float]  # Draws, their weights, and the log evidence.

NAUTILUS_SECONDS = 480  # Of wall time. A run that is cut off has no answer, and shows as NaN.
AS_SCIPY: dict[type, Callable[[Any], Any]] = {
    Uniform: lambda p: stats.uniform(p.low, p.high - p.low),
    Normal: lambda p: stats.norm(p.loc, p.scale),
    LogNormal: lambda p: stats.lognorm(p.scale, scale=p.loc.exp()),
    HalfCauchy: lambda p: stats.halfcauchy(scale=p.scale),
}


def scipy_priors(problem: Problem) -> list[Any]:
    """One frozen distribution for each column. A vector's entries are all alike here."""
    columns = []
    for prior in problem.prior.values():
        frozen = AS_SCIPY[type(prior)](prior)
        args = [float(value.flatten()[0]) for value in frozen.args]
        keywords = {name: float(value.flatten()[0]) for name, value in frozen.kwds.items()}
        columns += [frozen.dist(*args, **keywords)] * prior.batch_shape.numel()
    return columns


def run_flows(problem: Problem, log_likelihood: LogLikelihood, seed: int) -> Answer:
    posterior = infer(log_likelihood, problem.prior, seed=seed)
    assert posterior.log_evidence is not None
    return posterior.draws, posterior.weights, posterior.log_evidence


def run_pocomc(problem: Problem, log_likelihood: LogLikelihood, seed: int) -> Answer:
    import pocomc

    prior = pocomc.Prior(scipy_priors(problem))
    sampler = pocomc.Sampler(prior, log_likelihood, vectorize=True, random_state=seed)
    sampler.run(progress=False)
    draws, weights, *_ = sampler.posterior()
    return torch.from_numpy(draws), torch.from_numpy(weights), sampler.evidence()[0]


def run_nautilus(problem: Problem, log_likelihood: LogLikelihood, seed: int) -> Answer:
    import nautilus

    prior = nautilus.Prior()
    for column, distribution in enumerate(scipy_priors(problem)):
        prior.add_parameter(str(column), distribution)
    sampler = nautilus.Sampler(prior, log_likelihood, vectorized=True, pass_dict=False, seed=seed)
    if not sampler.run(timeout=NAUTILUS_SECONDS):
        return torch.empty(0, prior.dimensionality()).double(), torch.empty(0), math.nan
    draws, log_weights, _ = sampler.posterior()
    return torch.from_numpy(draws), torch.from_numpy(log_weights).exp(), sampler.log_z


SAMPLERS = {"flows": run_flows, "pocomc": run_pocomc, "nautilus": run_nautilus}


def measure(sampler: str, problem: Problem, seed: int) -> dict[str, float]:
    calls = 0

    def log_likelihood(theta: Any) -> np.ndarray:
        nonlocal calls
        calls += len(theta)
        values = problem.log_likelihood(torch.as_tensor(theta, dtype=torch.float64))
        return values.nan_to_num(-math.inf, neginf=-math.inf).numpy()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        answer, seconds = timed(SAMPLERS[sampler], problem, log_likelihood, seed)
    draws, weights, log_evidence = answer
    shares = problem.region(draws).bincount(weights.double(), 3) / weights.sum()
    return {
        "calls": calls,
        "seconds": seconds,
        "evidence_miss": abs(float(log_evidence) - problem.log_evidence),
        "share_miss": float((shares - problem.shares).abs().max()),
        "warned": any(w.category.__name__ == "InferenceWarning" for w in caught),
    }


def runs(problems: list[str], samplers: list[str], seeds: int) -> Iterator[Run]:
    for name, sampler, seed in product(problems, samplers, range(seeds)):
        params = {"problem": name, "sampler": sampler, "seed": seed}
        yield params, measure(sampler, PROBLEMS[name](), seed)


def main(
    problem: list[str] | None = None, sampler: list[str] | None = None, seeds: int = 1
) -> None:
    chosen = runs(problem or list(PROBLEMS), sampler or list(SAMPLERS), seeds)
    record(EXPERIMENT, __spec__.name, chosen, worst=True)


if __name__ == "__main__":
    typer.run(main)
