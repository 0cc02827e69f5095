"""`infer` beside pocoMC and nautilus, all at their defaults, on problems with known answers.

    python benchmarks/inference_peers.py results.jsonl [--samplers flows] [--seeds 10]

It needs `pip install pocomc nautilus-sampler`. Each finished run goes to the file and to MLflow,
and is not repeated. Times are CPU seconds on one thread, the vectorised likelihood included.
"""

import argparse
import json
import math
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from inference_problems import PROBLEMS, Problem
from scipy import stats
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.distributions import HalfCauchy, LogNormal, Normal, Uniform

from experiments.tracking.measurements import log_measurement

LogLikelihood = Callable[[Any], np.ndarray]
Answer = tuple[Tensor, Tensor, float]  # Draws, their weights, and the log evidence.

NAUTILUS_SECONDS = 480  # Of wall time. A run that is cut off has no answer, and shows as NaN.
AS_SCIPY = {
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
    from flows.inference import infer

    posterior = infer(log_likelihood, problem.prior, seed=seed)
    draws = posterior.sample(100_000, generator=torch.Generator().manual_seed(seed))
    return draws, torch.ones(len(draws)), posterior.log_evidence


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

    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught, threadpool_limits(1):
        warnings.simplefilter("always")
        draws, weights, log_evidence = SAMPLERS[sampler](problem, log_likelihood, seed)
    seconds = time.process_time() - start
    shares = problem.region(draws).bincount(weights.double(), 3) / weights.sum()
    return {
        "calls": calls,
        "seconds": seconds,
        "evidence_miss": abs(float(log_evidence) - problem.log_evidence),
        "share_miss": float((shares - problem.shares).abs().max()),
        "warned": any(w.category.__name__ == "InferenceWarning" for w in caught),
    }


def report(results: dict[tuple[str, str], list[dict[str, float]]]) -> None:
    print("| Problem | Sampler | Seeds | Calls | CPU s | Evidence miss | Share miss | Warned |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for (problem, sampler), runs in results.items():
        calls, seconds = (median(run[key] for run in runs) for key in ("calls", "seconds"))
        evidence, share = (max(run[key] for run in runs) for key in ("evidence_miss", "share_miss"))
        print(
            f"| {problem} | {sampler} | {len(runs)} | {calls:,.0f} | {seconds:.1f} "
            f"| {evidence:.3f} | {share:.3f} | {sum(run['warned'] for run in runs)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.file.touch()
    done = {tuple(key): run for key, run in map(json.loads, options.file.read_text().splitlines())}
    results: dict[tuple[str, str], list[dict[str, float]]] = {}
    for name in options.problems:
        for sampler in options.samplers:
            for seed in range(options.seeds):
                if (name, sampler, seed) not in done:
                    done[name, sampler, seed] = run = measure(sampler, PROBLEMS[name](), seed)
                    with options.file.open("a") as file:
                        print(json.dumps([[name, sampler, seed], run]), file=file)
                log_measurement(
                    "priorflow-inference",
                    {"problem": name, "sampler": sampler, "seed": seed},
                    done[name, sampler, seed],
                    *("inference_peers", "inference_problems"),
                )
    for (name, sampler, _), run in sorted(done.items()):
        results.setdefault((name, sampler), []).append(run)
    report(results)


if __name__ == "__main__":
    main()
