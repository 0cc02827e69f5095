"""How exact and how quick: a conjugate model, Laplace beside laplace-torch, and a sampling step.

python benchmarks/bayes_exactness.py [conjugate] [laplace] [step]
"""

import sys
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from bayes_common import mlp, timed
from torch import nn

import bayes
from bayes.inference.coordinates import Coordinates
from bayes.inference.fitting import build_problem
from bayes.inference.problem import Problem
from bayes.inference.progress import Progress
from bayes.inference.sampling import start_chains

NOISE = 0.3
KNOWN = {
    "likelihood": bayes.GaussianLikelihood(initial_sd=NOISE).requires_grad_(False),
    "prior": bayes.ScaleMixturePrior(pi=1.0),
}


def conjugate() -> None:
    print("| Rows | Correlation | Method | sd over the exact one, in any direction |")
    print("|--:|--:|---|--:|")
    for n_rows, correlation in [(100, 0.9), (1000, 0.999), (20_000, 0.9)]:
        torch.manual_seed(1)
        X = correlation**0.5 * torch.randn(n_rows, 1)
        X = X + (1 - correlation) ** 0.5 * torch.randn(n_rows, 10)
        y = X @ torch.randn(10) + NOISE * torch.randn(n_rows)
        root = torch.linalg.cholesky(X.double().T @ X.double() / NOISE**2 + torch.eye(10))
        for method in ("sampling", "laplace"):
            posterior = bayes.fit(nn.Linear(10, 1, bias=False), X, y, method=method, **KNOWN)
            whitened = posterior.sample_weights(20_000)["weight"][:, 0].double() @ root
            low, *_, high = torch.linalg.eigvalsh(whitened.T.cov()).sqrt()
            print(f"| {n_rows:,} | {correlation} | {method} | {low:.2f} to {high:.2f} |")


def laplace() -> None:
    """Both take one trained network in float64, a fixed prior and noise, and 1,000 new rows."""
    from laplace import Laplace

    def theirs(network: nn.Module, X: torch.Tensor, y: torch.Tensor, new: torch.Tensor) -> tuple:
        peer = Laplace(network, "regression", "all", "full", sigma_noise=NOISE, prior_precision=1.0)
        peer.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), batch_size=256))
        return peer(new)[1].flatten()

    def ours(network: nn.Module, X: torch.Tensor, y: torch.Tensor, new: torch.Tensor) -> tuple:
        posterior = bayes.fit(network, X, y, method="laplace", steps=0, **KNOWN)
        return posterior.predictive(new).variance - KNOWN["likelihood"].log_sd.double().mul(2).exp()

    print("| Rows | Weights | Largest relative difference | laplace-torch, s | `bayes`, s |")
    print("|--:|--:|--:|--:|--:|")
    for n_rows, hidden in [(200, [50]), (1000, [32, 32]), (3000, [24, 24])]:
        network = mlp([8, *hidden, 1], nn.Tanh).double()
        X, new = torch.randn(n_rows + 1000, 8).double().split([n_rows, 1000])
        y = X[:, :2].prod(1, keepdim=True).sin() + NOISE * torch.randn(n_rows, 1)
        trained = bayes.fit(network, X, y, method="ensemble", chains=1, steps=100, **KNOWN)
        network.load_state_dict({name: own[0] for name, own in trained.sample_weights(1).items()})
        rounds = [[timed(run, network, X, y, new) for run in (theirs, ours)] for _ in range(3)]
        difference = (rounds[0][1][0] / rounds[0][0][0] - 1).abs().max()
        times = " | ".join(
            f"{median(run[1] for run in own):.2f}" for own in zip(*rounds, strict=True)
        )
        n_weights = sum(weight.numel() for weight in network.parameters())
        print(f"| {n_rows:,} | {n_weights:,} | {difference:.0e} | {times} |")


def step() -> None:
    """Eight networks. The Adam step takes the same gradient, and torch's fused update."""
    print("| Network | Rows in a step | Sampling, ms | Adam, ms | Ratio |\n|---|--:|--:|--:|--:|")
    for hidden, n_rows, batch_size in [
        ([50], 80, 80),
        ([32, 32], 700, 700),
        ([128, 128], 5000, 128),
    ]:
        X, silent = torch.randn(n_rows, 8), Progress("", 1, False)
        y, network = X[:, 0].sin() + NOISE * torch.randn(n_rows), mlp([8, *hidden, 1])
        problem = build_problem(network, X, y, "gaussian", None, 0, None, batch_size, silent)
        chains = start_chains(problem, Coordinates(problem), 50, 8)
        weights = chains.position[:, : problem.size].clone()
        optimiser = torch.optim.Adam([weights], weight_decay=1.0, maximize=True, fused=True)
        steps = [chains.step, partial(adam_step, problem, weights, optimiser)]
        rounds = [[timed(repeat, own)[1] * 20 for own in steps] for _ in range(7)]
        sampling, adam = map(median, zip(*rounds, strict=True))
        print(f"| {hidden} | {batch_size} | {sampling:.2f} | {adam:.2f} | {sampling / adam:.2f} |")


def adam_step(problem: Problem, weights: torch.Tensor, optimiser: torch.optim.Optimizer) -> None:
    weights.grad = problem.gradient(weights)[1]
    optimiser.step()


def repeat(function: Callable[[], None]) -> None:
    for _ in range(50):
        function()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in (conjugate, laplace, step):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
