"""Sampling beside MILE (`pip install sklearn-contrib-bde`) on airfoil: held-out NLL and CPU time.

    python -m experiments.studies.bayes.airfoil [--no-peer] [--steps STEPS] [--seeds 3]

Both get the same rows (80/20, `random_state=0`), standardised, and the same network: four layers
of 16 ReLU units, with a mean and a scale as outputs. The peer has the settings of its README.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import typer
from sklearn.model_selection import train_test_split
from torch.distributions import Normal

import bayes
from experiments.studies.bayes.common import EXPERIMENT, mlp, read_table, standardised
from experiments.tracking.recording import Run, record, timed

HIDDEN = [16] * 4


def mile(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> tuple:
    from bde import BdeRegressor

    model = BdeRegressor(
        hidden_layers=HIDDEN,
        n_members=8,
        epochs=200,
        patience=10,
        warmup_steps=5000,
        n_samples=2000,
        n_thinning=2,
    )
    model.fit(X, y)
    mean, raw_scale = (
        torch.tensor(np.array(model.predict(X_test, raw=True))).flatten(0, 1).unbind(-1)
    )
    draws = Normal(mean, torch.nn.functional.softplus(raw_scale) + 1e-6)
    return draws.log_prob(torch.tensor(y_test)).logsumexp(0) - np.log(len(mean)), mean.mean(0)


def ours(
    X: np.ndarray,
    y: np.ndarray,
    X_test: np.ndarray,
    y_test: np.ndarray,
    steps: int | None,
    seed: int,
) -> tuple:
    network = mlp([X.shape[1], *HIDDEN, 2], torch.nn.ReLU, seed)
    posterior = bayes.fit(network, X, y, "heteroscedastic", seed=seed, steps=steps)
    predictive = posterior.predictive(X_test)
    return predictive.log_prob(torch.tensor(y_test)), predictive.mean


def runs(peer: bool, steps: int | None, seeds: int) -> Iterator[Run]:
    X, X_test, y, y_test = train_test_split(
        *read_table("arena_airfoil"), test_size=0.2, random_state=0
    )
    log_unit = np.log(y.std())
    (X, X_test), (y, y_test) = standardised(X, X_test), standardised(y, y_test)
    samplers = [("bde", 0, partial(mile))] if peer else []
    name = f"bayes, {steps} steps" if steps else "bayes"
    samplers += [(name, seed, partial(ours, steps=steps, seed=seed)) for seed in range(seeds)]
    for name, seed, sampler in samplers:
        (log_prob, mean), seconds = timed(sampler, X, y, X_test, y_test)
        figures = {
            "nll": float(log_unit - log_prob.mean()),
            "nll_standard_error": float(log_prob.std() / len(y_test) ** 0.5),
            "standardised_rmse": float((mean - torch.tensor(y_test)).square().mean().sqrt()),
            "seconds": seconds,
        }
        yield {"problem": "airfoil", "method": name, "seed": seed}, figures


def main(peer: bool = True, steps: int | None = None, seeds: int = 3) -> None:
    record(EXPERIMENT, __spec__.name, runs(peer, steps, seeds))


if __name__ == "__main__":
    typer.run(main)
