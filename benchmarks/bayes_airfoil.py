"""Sampling beside MILE (`pip install sklearn-contrib-bde`) on airfoil: held-out NLL and CPU time.

    python benchmarks/bayes_airfoil.py [bde] [bayes] [bayes:STEPS]

Both get the same rows (80/20, `random_state=0`), standardised, and the same network: four layers
of 16 ReLU units, with a mean and a scale as outputs. The peer has the settings of its README.
"""

import sys

import numpy as np
import torch
from bayes_common import mlp, read_table, standardised, timed
from sklearn.model_selection import train_test_split
from torch.distributions import Normal

import bayes

HIDDEN = [16] * 4


def peer(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> tuple:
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
    X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray, steps: int | None
) -> tuple:
    network = mlp([X.shape[1], *HIDDEN, 2], torch.nn.ReLU)
    predictive = bayes.fit(network, X, y, "heteroscedastic", steps=steps).predictive(X_test)
    return predictive.log_prob(torch.tensor(y_test)), predictive.mean


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    X, X_test, y, y_test = train_test_split(
        *read_table("arena_airfoil"), test_size=0.2, random_state=0
    )
    target_sd = y.std()
    (X, X_test), (y, y_test) = standardised(X, X_test), standardised(y, y_test)
    print("| Sampler | NLL in decibels | Standardised RMSE | CPU seconds |\n|---|--:|--:|--:|")
    for name in names:
        steps = name.partition(":")[2]
        sampler, options = (peer, []) if name == "bde" else (ours, [int(steps) if steps else None])
        (log_prob, mean), seconds = timed(sampler, X, y, X_test, y_test, *options)
        nll, error = np.log(target_sd) - log_prob.mean(), log_prob.std() / len(y_test) ** 0.5
        rmse = (mean - torch.tensor(y_test)).square().mean().sqrt()
        print(f"| {name} | {nll:.3f} ± {error:.3f} | {rmse:.3f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["bde", "bayes"])
