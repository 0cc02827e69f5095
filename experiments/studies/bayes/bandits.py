"""Thompson sampling with `bayes.fit`, beside a Gaussian process and a neural-linear model.

    python -m experiments.studies.bayes.bandits [--bandit gap] [--method peer] [--seeds 3]

`gap`: 41 arms on a line, the best of which lies between the 80 rows seen at the start. A run makes
4 fits, and 8 pulls after each. `classes`: each of scikit-learn's 178 wines is shown once, and
naming its cultivar pays 1. A run names each cultivar twice, and then fits after 6, 24
and 96 wines. Every pull has a draw of its own.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
import typer
from sklearn.datasets import load_wine
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from torch import Tensor, nn
from torch.distributions import Gamma, MultivariateNormal

import bayes
from experiments.studies.bayes.common import EXPERIMENT, GAP_NOISE, gap_function, gap_rows, mlp
from experiments.tracking.recording import Run, record, timed

ARMS = torch.linspace(-2, 2, 41)[:, None]
N_CLASSES = 3
METHODS = ["peer", "sampling", "laplace", "variational"]


def gaussian_process(X: Tensor, y: Tensor, n: int) -> Tensor:
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(X.double(), y.double())
    model.kernel_ = model.kernel_.k1  # Draws of the function have no noise.
    return torch.tensor(model.sample_y(ARMS.double().numpy(), n, random_state=len(y)).T)


def network_on_arms(method: str, X: Tensor, y: Tensor, n: int) -> Tensor:
    network = nn.Sequential(nn.Linear(1, 50), nn.ReLU(), nn.Linear(50, 1))
    return bayes.fit(network, X, y, method=method).sample_predictions(ARMS, n)[..., 0]


def gap_regret(draw: Callable[..., Tensor], seed: int) -> float:
    torch.manual_seed(seed)
    (X, y), values, regret = gap_rows(seed), gap_function(ARMS[:, 0]), 0.0
    for _ in range(4):
        pulled = draw(X, y, 8).argmax(1)
        X = torch.cat([X, ARMS[pulled]])
        y = torch.cat([y, values[pulled] + GAP_NOISE * torch.randn(8)])
        regret += float((values.max() - values[pulled]).sum())
    return regret


class PulledArm(nn.Module):
    """A network with an output for each arm, of which a row shows one."""

    def __init__(self, n_columns: int, seed: int) -> None:
        super().__init__()
        self.layers = mlp([n_columns, 32, N_CLASSES], nn.ReLU, seed)

    def forward(self, X: Tensor, arms: Tensor) -> Tensor:
        return (self.layers(X) * nn.functional.one_hot(arms, N_CLASSES)).sum(1)


def network_on_rows(method: str, X: Tensor, arms: Tensor, y: Tensor, new: Tensor) -> Tensor:
    posterior = bayes.fit(PulledArm(X.shape[1], len(y)), (X, arms), y, method=method)
    every_arm = torch.arange(N_CLASSES)
    pairs = ((row.expand(N_CLASSES, -1), every_arm) for row in new)
    return torch.stack([posterior.sample_predictions(pair, 1).flatten() for pair in pairs])


def neural_linear(X: Tensor, arms: Tensor, y: Tensor, new: Tensor) -> Tensor:
    """Bayesian linear regression for each arm, on a trained network's last layer.

    Its normal-inverse-gamma prior has the shape 3, the rate 0.3 and the precision 0.25.
    """
    network = PulledArm(X.shape[1], len(y))
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(300):
        optimiser.zero_grad()
        (network(X, arms) - y).square().mean().backward()
        optimiser.step()
    seen, unseen = (
        nn.functional.pad(network.layers[:-1](rows).detach().double(), (0, 1), value=1)
        for rows in (X, new)
    )
    draws = []
    for arm in range(N_CLASSES):
        features, rewards = seen[arms == arm], y[arms == arm].double()
        precision = features.T @ features + 0.25 * torch.eye(features.shape[1])
        mean = torch.linalg.solve(precision, features.T @ rewards)
        rate = 0.3 + (rewards @ rewards - mean @ precision @ mean) / 2
        sd = Gamma(3 + len(rewards) / 2, rate).sample((len(new), 1)).rsqrt()
        spread = MultivariateNormal(0 * mean, precision_matrix=precision)
        draws.append(((mean + sd * spread.sample((len(new),))) * unseen).sum(1))
    return torch.stack(draws, 1)


def class_regret(draw: Callable[..., Tensor], seed: int) -> float:
    X, labels = map(torch.tensor, load_wine(return_X_y=True))
    order = torch.randperm(len(X), generator=torch.Generator().manual_seed(seed))
    X, labels = ((X - X.mean(0)) / X.std(0)).float()[order], labels[order]
    arms = torch.arange(N_CLASSES).repeat(2)
    while (n := len(arms)) < len(X):
        rewards = (arms == labels[:n]).float()
        arms = torch.cat([arms, draw(X[:n], arms, rewards, X[n : 4 * n]).argmax(1)])
    return float((arms != labels).sum())


BANDITS: dict[str, tuple[Any, Any, Any]] = {
    "gap": (gap_regret, gaussian_process, network_on_arms),
    "classes": (class_regret, neural_linear, network_on_rows),
}


def runs(bandits: list[str], methods: list[str], seeds: int) -> Iterator[Run]:
    for name, method, seed in product(bandits, methods, range(seeds)):
        play, peer, ours = BANDITS[name]
        regret, seconds = timed(play, peer if method == "peer" else partial(ours, method), seed)
        label = peer.__name__ if method == "peer" else method
        params = {"problem": f"bandit_{name}", "method": label, "seed": seed}
        yield params, {"regret": regret, "seconds": seconds}


def main(bandit: list[str] | None = None, method: list[str] = METHODS, seeds: int = 3) -> None:
    warnings.simplefilter("ignore")
    record(EXPERIMENT, __spec__.name, runs(bandit or list(BANDITS), method, seeds))


if __name__ == "__main__":
    typer.run(main)
