"""`amortize` on four tasks of sbibm (Lueckmann et al. 2021), scored by that benchmark's C2ST.

    pip download --no-deps sbibm==1.1.0
    python -m experiments.studies.inference.sbibm_tasks WHEEL [--folds 1]

The wheel is only read, for its ten observations of each task and their reference draws. A score is
the accuracy with which a classifier tells 10,000 of our draws from as many reference draws: 0.5 is
perfect. It is the mean over five folds; `--folds` runs fewer of them, which adds noise but no bias.
"""

import itertools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier
from torch import Tensor
from torch.distributions import Normal, Uniform

from experiments.studies.inference import EXPERIMENT
from experiments.tracking.recording import Run, record, timed
from flows.inference import amortize

SIMULATIONS = 10_000


def two_moons(theta: Tensor) -> Tensor:
    angle = (torch.rand(len(theta)) - 0.5) * math.pi
    radius = 0.1 + 0.01 * torch.randn(len(theta))
    along, across = theta.sum(1) / math.sqrt(2), theta.diff()[:, 0] / math.sqrt(2)
    return torch.stack(
        [radius * angle.cos() + 0.25 - along.abs(), radius * angle.sin() + across], 1
    )


def slcp(theta: Tensor) -> Tensor:
    """Four points from a normal whose means, sds and correlation are the parameters."""
    first, other = torch.randn(2, len(theta), 4)
    correlation = theta[:, 4:].tanh()
    noise = torch.stack([first, correlation * first + (1 - correlation**2).sqrt() * other], -1)
    spread = theta[:, None, 2:4].square() * noise + 1e-3 * torch.randn_like(noise)
    return (theta[:, None, :2] + spread).flatten(1)


def gaussian_linear(theta: Tensor) -> Tensor:
    return theta + math.sqrt(0.1) * torch.randn_like(theta)


def gaussian_mixture(theta: Tensor) -> Tensor:
    return theta + torch.where(torch.rand(len(theta), 1) < 0.5, 1.0, 0.1) * torch.randn_like(theta)


TASKS = {
    "two_moons": (two_moons, Uniform(-torch.ones(2), 1.0)),
    "slcp": (slcp, Uniform(-3 * torch.ones(5), 3.0)),
    "gaussian_linear": (gaussian_linear, Normal(torch.zeros(10), math.sqrt(0.1))),
    "gaussian_mixture": (gaussian_mixture, Uniform(-10 * torch.ones(2), 10.0)),
}


def c2st(reference: np.ndarray, draws: np.ndarray, folds: int) -> float:
    rows = (np.concatenate([reference, draws]) - reference.mean(0)) / reference.std(0, ddof=1)
    rows, is_ours = rows.astype(np.float32), np.arange(len(rows)) >= len(reference)
    classifier = MLPClassifier((10 * rows.shape[1],) * 2, max_iter=10_000, random_state=1)
    splits = itertools.islice(KFold(5, shuffle=True, random_state=1).split(rows), folds)
    scores = [classifier.fit(rows[a], is_ours[a]).score(rows[b], is_ours[b]) for a, b in splits]
    return float(np.mean(scores))


def read(wheel: zipfile.ZipFile, task: str, number: int, name: str) -> np.ndarray:
    with wheel.open(f"sbibm/tasks/{task}/files/num_observation_{number}/{name}") as file:
        return pd.read_csv(file, compression="bz2" if name.endswith("bz2") else None).to_numpy()


def runs(wheel: zipfile.ZipFile, tasks: list[str], folds: int, seed: int) -> Iterator[Run]:
    for task in tasks:
        simulator, prior = TASKS[task]
        torch.manual_seed(seed)
        theta, scores = prior.sample((SIMULATIONS,)), []
        learned, seconds = timed(amortize, theta, simulator(theta), {"theta": prior}, seed=seed)
        for number in range(1, 11):
            posterior = learned.posterior(read(wheel, task, number, "observation.csv"))
            reference = read(wheel, task, number, "reference_posterior_samples.csv.bz2")
            scores.append(c2st(reference, posterior.sample(len(reference)).numpy(), folds))
        figures = {"c2st": float(np.mean(scores)), "worst_c2st": max(scores), "seconds": seconds}
        yield {"problem": task, "sampler": "amortize", "folds": folds, "seed": seed}, figures


def main(wheel: Path, task: list[str] | None = None, folds: int = 5, seed: int = 0) -> None:
    with zipfile.ZipFile(wheel) as archive:
        record(EXPERIMENT, __spec__.name, runs(archive, task or list(TASKS), folds, seed))


if __name__ == "__main__":
    typer.run(main)
