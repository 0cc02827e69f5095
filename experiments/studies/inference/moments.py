"""`infer`, with and without gradients, and NumPyro's NUTS, against known means and sds.

    python -m experiments.studies.inference.moments [--model radon] [--sampler gradients]

Times are CPU seconds on one thread. NumPyro may have an environment of its own, whose interpreter
`--numpyro-python` names.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor

from experiments.studies.inference import EXPERIMENT
from experiments.studies.inference.posteriordb import MODELS, Model
from experiments.tracking.recording import Run, record, timed
from flows.inference import InferenceWarning, infer

SAMPLERS = ["gradients", "no_gradients", "numpyro"]
SKIPPED = {("radon", "no_gradients"), ("badly_scaled", "no_gradients"), ("badly_scaled", "numpyro")}
Drawn = tuple[Tensor, Tensor, dict[str, float]]  # Draws, their weights, and figures.


def run_flows(model: Model, seed: int, differentiable: bool) -> Drawn:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InferenceWarning)
        found, seconds = timed(
            infer, model.log_likelihood, model.prior, seed=seed, differentiable=differentiable
        )
    figures = {"seconds": seconds, "effective_size": found.effective_size}
    figures |= {} if found.khat is None else {"khat": found.khat}
    return found.draws, found.weights, figures | {"warned": bool(found.warnings)}


def run_numpyro(name: str, seed: int, python: str) -> Drawn:
    """In a process of its own, so that each run compiles afresh."""
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(__file__).with_name("numpyro_models.py"), Path(folder, "draws.npz")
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


def runs(names: list[str], samplers: list[str], seeds: int, python: str) -> Iterator[Run]:
    for name in names:
        model = MODELS[name]()
        for sampler, seed in product(samplers, range(seeds)):
            if (name, sampler) in SKIPPED:
                continue
            if sampler == "numpyro":
                drawn = run_numpyro(name, seed, python)
            else:
                drawn = run_flows(model, seed, differentiable=sampler == "gradients")
            yield {"problem": name, "sampler": sampler, "seed": seed}, score(model, *drawn)


def main(
    model: list[str] | None = None,
    sampler: list[str] = SAMPLERS,
    seeds: int = 5,
    numpyro_python: str = sys.executable,
) -> None:
    chosen = runs(model or list(MODELS), sampler, seeds, numpyro_python)
    record(EXPERIMENT, __spec__.name, chosen, worst=True)


if __name__ == "__main__":
    typer.run(main)
