"""The four methods between two clusters of data, beside NumPyro's Hamiltonian Monte Carlo.

    python -m experiments.studies.bayes.gap [--picture PICTURE.png]

The network has 50 ReLU units and a N(0, 1) prior. The log of the noise has `bayes.fit`'s prior.
It needs `pip install numpyro`.
"""

from collections.abc import Iterator

import matplotlib.pyplot as plt
import numpy as np
import torch
import typer
from torch import Tensor

import bayes
from experiments.studies.bayes.common import EXPERIMENT, UNIT_PRIOR, gap_rows, mlp
from experiments.tracking.recording import Run, record, timed

WIDTH = 50
REFERENCE = "Hamiltonian Monte Carlo"
METHODS = ["sampling", "laplace", "variational", "ensemble"]
GRID = torch.linspace(-2.6, 2.6, 261)[:, None]
IN_GAP = GRID[:, 0].abs() < 0.5


def hamiltonian(X: Tensor, y: Tensor) -> Tensor:
    """Draws of the function on the grid and the rows, from four chains of the No-U-Turn sampler."""
    import jax
    import numpyro
    from numpyro.distributions import Normal

    def function(weights: jax.Array, x: np.ndarray) -> jax.Array:
        first, biases, second = weights[:-1].reshape(3, WIDTH)
        return jax.nn.relu(x * first + biases) @ second + weights[-1]

    def model() -> None:
        weights = numpyro.sample("weights", Normal().expand([3 * WIDTH + 1]))
        log_sd = numpyro.sample("log_sd", Normal(float((0.5 * y.std(correction=0)).log()), 1.0))
        noisy = Normal(function(weights, X.numpy()), jax.numpy.exp(log_sd))
        numpyro.sample("y", noisy, obs=y.numpy())

    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model),
        num_warmup=300,
        num_samples=300,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    sampler.run(jax.random.key(0))
    points = torch.cat([GRID, X]).numpy()
    draws = jax.vmap(function, (0, None))(sampler.get_samples()["weights"], points)
    return torch.tensor(np.array(draws))


def ours(X: Tensor, y: Tensor, method: str) -> Tensor:
    network = mlp([1, WIDTH, 1], torch.nn.ReLU)
    posterior = bayes.fit(network, X, y, method=method, prior=UNIT_PRIOR)
    return posterior.sample_predictions(torch.cat([GRID, X]), 800)[..., 0]


def draw(path: str, X: Tensor, y: Tensor, draws: dict[str, Tensor]) -> None:
    figure, panels = plt.subplots(1, 4, figsize=(11, 2.7), sharey=True, layout="constrained")
    levels, x = torch.tensor([0.05, 0.95]), GRID[:, 0]
    for panel, method in zip(panels, METHODS, strict=True):
        band = draws[method].quantile(levels, 0)
        panel.fill_between(x, *band, color="C0", alpha=0.25, lw=0, label="90% of the draws")
        panel.plot(x, draws[method][:5].T, color="C0", lw=0.6)
        low, high = draws[REFERENCE].quantile(levels, 0)
        panel.plot(x, low, "k--", lw=0.8, label="the same from Hamiltonian Monte Carlo")
        panel.plot(x, high, "k--", lw=0.8)
        panel.plot(X[:, 0], y, ".", color="C3", ms=3, label="training rows")
        panel.set(title=f'method="{method}"', xlim=(-2.6, 2.6), ylim=(-2.2, 2.2))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=110)


def runs(picture: str | None) -> Iterator[Run]:
    (X, y), curves = gap_rows(seed=0), {}
    for name in [REFERENCE, *METHODS]:
        draws, seconds = timed(hamiltonian, X, y) if name == REFERENCE else timed(ours, X, y, name)
        curves[name], on_data = draws.split([len(GRID), len(X)], 1)
        figures = {
            "sd_on_the_data": float(on_data.std(0).mean()),
            "sd_in_the_gap": float(curves[name].std(0)[IN_GAP].mean()),
            "seconds": seconds,
        }
        yield {"problem": "gap", "method": name}, figures
    if picture:
        draw(picture, X, y, curves)


def main(picture: str | None = None) -> None:
    record(EXPERIMENT, __spec__.name, runs(picture))


if __name__ == "__main__":
    typer.run(main)
