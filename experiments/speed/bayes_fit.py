"""Laplace beside laplace-torch, and a sampling step beside a step of Adam.

    python -m experiments.speed.bayes_fit [--no-laplace] [--no-step]

The first needs `pip install laplace-torch`.
"""

from collections.abc import Iterator
from functools import partial

import torch
import typer
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from bayes.inference.coordinates import Coordinates
from bayes.inference.fitting import build_problem
from bayes.inference.problem import Problem
from bayes.inference.progress import Progress
from bayes.inference.sampling import start_chains
from experiments.studies.bayes.common import EXPERIMENT, KNOWN_NOISE, fit_with_known_noise, mlp
from experiments.tracking.recording import Run, record, seconds_in_turns

N_COLUMNS, N_CHAINS = 8, 8
STEPS_IN_A_CALL = 100  # a cycle of the work that a chain does only now and then
STEP_CASES = [([50], 80, 80), ([32, 32], 200, 200), ([32, 32], 700, 700), ([128, 128], 5000, 128)]


def their_variances(network: nn.Module, X: Tensor, y: Tensor, new: Tensor) -> Tensor:
    from laplace import Laplace

    peer = Laplace(network, "regression", "all", "full", sigma_noise=KNOWN_NOISE)
    peer.fit(DataLoader(TensorDataset(X, y), batch_size=256))
    return peer(new)[1].flatten()


def our_variances(network: nn.Module, X: Tensor, y: Tensor, new: Tensor) -> Tensor:
    posterior = fit_with_known_noise(network, X, y, method="laplace", steps=0)
    return posterior.predictive(new).variance - KNOWN_NOISE**2


def laplace_runs() -> Iterator[Run]:
    """Both take one trained network in float64, a fixed prior and noise, and 1,000 new rows."""
    for n_rows, hidden in [(200, [50]), (1000, [32, 32]), (3000, [24, 24])]:
        network = mlp([N_COLUMNS, *hidden, 1], nn.Tanh).double()
        X, new = torch.randn(n_rows + 1000, N_COLUMNS).double().split([n_rows, 1000])
        y = X[:, :2].prod(1, keepdim=True).sin() + KNOWN_NOISE * torch.randn(n_rows, 1)
        trained = fit_with_known_noise(network, X, y, method="ensemble", chains=1, steps=100)
        network.load_state_dict({name: own[0] for name, own in trained.sample_weights(1).items()})
        ours, theirs = (partial(f, network, X, y, new) for f in (our_variances, their_variances))
        figures = {"relative_difference": float((ours() / theirs() - 1).abs().max())}
        figures |= seconds_in_turns({"seconds": ours, "peer_seconds": theirs}, budget=2)
        yield {"problem": "laplace", "hidden": hidden, "rows": n_rows}, figures


def step_runs() -> Iterator[Run]:
    """The Adam step takes the same gradient of the same networks, and torch's fused update."""
    for hidden, n_rows, batch in STEP_CASES:
        network, X = mlp([N_COLUMNS, *hidden, 1]), torch.randn(n_rows, N_COLUMNS)
        y, silent = X[:, 0].sin() + KNOWN_NOISE * torch.randn(n_rows), Progress("", 1, False)
        problem = build_problem(network, X, y, "gaussian", None, 0, None, batch, silent)
        for phase in ("warm-up", "sampling"):
            figures = step_seconds(problem, is_warming_up=phase == "warm-up")
            figures["ratio"] = figures["seconds"] / figures["adam_seconds"]
            yield {"problem": f"{phase} step", "hidden": hidden, "rows": batch}, figures


def step_seconds(problem: Problem, is_warming_up: bool) -> dict[str, float]:
    chains = start_chains(problem, Coordinates(problem), 50, N_CHAINS)
    chains.is_warming_up = is_warming_up
    weights = chains.position[:, : problem.size].clone()
    optimiser = torch.optim.Adam([weights], weight_decay=1.0, maximize=True, fused=True)

    def sample() -> None:
        for _ in range(STEPS_IN_A_CALL):
            chains.step()

    def optimise() -> None:
        for _ in range(STEPS_IN_A_CALL):
            weights.grad = problem.gradient(weights)[1]
            optimiser.step()

    times = seconds_in_turns({"seconds": sample, "adam_seconds": optimise}, budget=2)
    return {name: seconds / STEPS_IN_A_CALL for name, seconds in times.items()}


def main(laplace: bool = True, step: bool = True) -> None:
    if laplace:
        record(EXPERIMENT, __spec__.name, laplace_runs())
    if step:
        record(EXPERIMENT, __spec__.name, step_runs())


if __name__ == "__main__":
    typer.run(main)
