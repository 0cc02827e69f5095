"""`infer`, with and without gradients, and NumPyro's NUTS, against known means and sds.

    python benchmarks/inference_moments.py results.jsonl [--seeds 5] [--numpyro-python PYTHON]

Each finished run goes to the file, and is not repeated. Times are CPU seconds on one thread.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import torch
from inference_posteriordb import MODELS, Model
from torch import Tensor

from flows.inference import InferenceWarning, infer

SAMPLERS = ("gradients", "no_gradients", "numpyro")
SKIPPED = {("radon", "no_gradients"), ("badly_scaled", "no_gradients"), ("badly_scaled", "numpyro")}
Run = tuple[Tensor, Tensor, dict[str, float]]  # Draws, their weights, and figures.


def run_flows(model: Model, seed: int, differentiable: bool) -> Run:
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InferenceWarning)
        found = infer(model.log_likelihood, model.prior, seed=seed, differentiable=differentiable)
    figures = {"seconds": time.process_time() - start, "worth": found.effective_size}
    return found.draws, found.weights, figures | {"warned": bool(found.warnings)}


def run_numpyro(name: str, seed: int, python: str) -> Run:
    """In a process of its own, so that each run compiles afresh."""
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(__file__).with_name("inference_numpyro.py"), Path(folder, "draws.npz")
        subprocess.run([python, script, name, str(seed), file], check=True)
        saved = dict(np.load(file))
    draws = torch.from_numpy(saved.pop("draws"))
    weights = torch.full_like(draws[:, 0], 1 / len(draws))
    return draws, weights, {key: float(value) for key, value in saved.items()}


def score(
    model: Model, draws: Tensor, weights: Tensor, figures: dict[str, float]
) -> dict[str, float]:
    values = model.reported(draws)
    mean = weights @ values
    sd = (weights @ (values - mean).square()).sqrt()
    return figures | {
        "mean_miss": float(((mean - model.means) / model.sds).abs().max()),
        "sd_miss": float((sd / model.sds - 1).abs().max()),
    }


def report(done: dict[tuple[str, str, int], dict[str, float]]) -> None:
    print("| Posterior | Sampler | Seeds | CPU s | Effective | Mean's miss | Sd's miss | Warned |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for pair in ((name, sampler) for name in MODELS for sampler in SAMPLERS):
        if runs := [run for key, run in done.items() if key[:2] == pair]:
            seconds, worth = (median(run[key] for run in runs) for key in ("seconds", "worth"))
            mean, sd = (max(run[key] for run in runs) for key in ("mean_miss", "sd_miss"))
            print(
                f"| {' | '.join(pair)} | {len(runs)} | {seconds:.1f} | {worth:,.0f} | {mean:.2f} "
                f"| {sd:.0%} | {sum(run['warned'] for run in runs):.0f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--numpyro-python", default=sys.executable)
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.file.touch()
    done = {tuple(key): run for key, run in map(json.loads, options.file.read_text().splitlines())}
    models = {name: MODELS[name]() for name in options.models}
    for seed in range(options.seeds):
        for name, model in models.items():
            for sampler in options.samplers:
                if (name, sampler, seed) in done or (name, sampler) in SKIPPED:
                    continue
                if sampler == "numpyro":
                    run = run_numpyro(name, seed, options.numpyro_python)
                else:
                    run = run_flows(model, seed, differentiable=sampler == "gradients")
                done[name, sampler, seed] = score(model, *run)
                with options.file.open("a") as file:
                    print(json.dumps([[name, sampler, seed], done[name, sampler, seed]]), file=file)
    report(done)


if __name__ == "__main__":
    main()
