"""`amortize` on four tasks of sbibm (Lueckmann et al. 2021), scored by that benchmark's C2ST.

    pip download --no-deps sbibm==1.1.0
    python benchmarks/amortize_sbibm.py sbibm-1.1.0-py2.py3-none-any.whl [--folds 1]

The wheel is only read, for its ten observations of each task and their reference draws. A score is
the accuracy with which a classifier tells 10,000 of our draws from as many reference draws: 0.5 is
perfect. It is the mean over five folds; `--folds` runs fewer of them, which adds noise but no bias.
"""

import argparse
import itertools
import math
import time
import zipfile

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.distributions import Normal, Uniform

from experiments.tracking.measurements import log_measurement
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=zipfile.ZipFile)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Task | C2ST | Least and most | Training, CPU s |\n|---|--:|--:|--:|")
    for task in options.tasks:
        simulator, prior = TASKS[task]
        torch.manual_seed(options.seed)
        theta, start = prior.sample((SIMULATIONS,)), time.process_time()
        learned = amortize(theta, simulator(theta), {"theta": prior}, seed=options.seed)
        seconds, scores = time.process_time() - start, []
        for number in range(1, 11):
            posterior = learned.posterior(read(options.wheel, task, number, "observation.csv"))
            reference = read(options.wheel, task, number, "reference_posterior_samples.csv.bz2")
            with threadpool_limits(1):
                draws = posterior.sample(len(reference)).numpy()
                scores.append(c2st(reference, draws, options.folds))
        spread = f"{min(scores):.3f}, {max(scores):.3f}"
        print(f"| {task} | {np.mean(scores):.3f} | {spread} | {seconds:.0f} |", flush=True)
        log_measurement(
            "priorflow-inference",
            {"problem": task, "sampler": "amortize", "seed": options.seed, "folds": options.folds},
            {"c2st": float(np.mean(scores)), "calls": SIMULATIONS, "seconds": seconds},
            "amortize_sbibm",
        )


if __name__ == "__main__":
    main()
