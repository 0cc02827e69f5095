"""Time `bayes` against pytorch-widedeep at the same size, on one thread.

    python -m experiments.speed.bayes_layers

It takes about a minute. The peer is installed with
`pip install --no-deps pytorch-widedeep einops`.
"""

import importlib
import importlib.util
import sys
import typing
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import bayes
from experiments.studies.bayes.common import EXPERIMENT
from experiments.tracking.recording import Run, record, seconds_in_turns

SECONDS_FOR_A_FIGURE = 2.0
BATCH_SIZE = 128
N_SAMPLES = 100
N_LEVELS = 1_000_000
# For each table: the number of values of each categorical column, and of continuous columns.
TABLES = {
    "Adult's columns": ((9, 16, 7, 15, 6, 5, 2, 42), 6),
    "20 continuous columns": ((), 20),
}
DENSE_OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "SGD": torch.optim.SGD,
    "Adam(fused=True)": partial(torch.optim.Adam, fused=True),
    "Adam": torch.optim.Adam,
}


class Case(NamedTuple):
    name: str
    peer: Callable[[], object]
    ours: Callable[[], object]


def import_peer() -> ModuleType:
    """Import the peer's Bayesian models without the text and image stack of its `__init__`s."""
    for name in ("pytorch_widedeep", "pytorch_widedeep.models"):
        spec = importlib.util.find_spec(name)
        if spec is None:
            sys.exit("This needs the peer: pip install --no-deps pytorch-widedeep einops")
        sys.modules[name] = importlib.util.module_from_spec(spec)
    # Its module of type aliases imports torchvision; the Bayesian models use only these.
    aliases = sys.modules["pytorch_widedeep.wdtypes"] = ModuleType("wdtypes")
    vars(aliases).update({name: getattr(typing, name) for name in typing.__all__}, Tensor=Tensor)
    return importlib.import_module("pytorch_widedeep.bayesian_models")


def training_step(
    model: Any, X: Tensor, make_optimizer: Callable[..., Any] = torch.optim.Adam
) -> Callable[[], None]:
    """One whole step. The rate is tiny so that the cost does not drift as the weights move."""
    optimizer = make_optimizer(model.parameters(), lr=1e-8)
    target, loss_fn = torch.randn(len(X), 1), nn.MSELoss(reduction="sum")

    def step() -> None:
        optimizer.zero_grad()
        _, loss = model.sample_elbo(X, target, loss_fn, 1, 100)
        loss.backward()
        optimizer.step()

    return step


def prediction_case(name: str, peer: Any, ours: Any, X: Tensor) -> Case:
    @torch.no_grad()
    def peer_samples() -> Tensor:  # as its trainer does, but with all rows in one batch
        return torch.stack([peer(X) for _ in range(N_SAMPLES)])

    return Case(name, peer_samples, lambda: ours.sample_predictions(X, N_SAMPLES))


def tab_mlp_cases(widedeep: ModuleType) -> Iterator[Case]:
    for table, (n_values, n_continuous) in TABLES.items():
        names = [f"column_{i}" for i in range(len(n_values) + n_continuous)]
        arguments: dict[str, Any] = {
            "column_idx": {name: i for i, name in enumerate(names)},
            "cat_embed_input": [(names[i], n, 8) for i, n in enumerate(n_values)] or None,
            "continuous_cols": names[len(n_values) :],
            "mlp_hidden_dims": [200, 100],
        }
        peer, ours = widedeep.BayesianTabMlp(**arguments), bayes.BayesianTabMlp(**arguments)
        codes = [torch.randint(1, n + 1, (1000, 1)) for n in n_values]
        X = torch.cat([*codes, torch.randn(1000, n_continuous)], 1)
        steps = [training_step(model, X[:BATCH_SIZE]) for model in (peer, ours)]
        yield Case(f"`BayesianTabMlp`, {table}: step", *steps)
        for n_rows in (100, 1000):
            name = f"`BayesianTabMlp`, {table}: {N_SAMPLES} samples of {n_rows:,} rows"
            yield prediction_case(name, peer, ours, X[:n_rows])


def wide_cases(widedeep: ModuleType) -> Iterator[Case]:
    X = torch.randint(1, N_LEVELS + 1, (BATCH_SIZE, 10))
    name = f"`BayesianWide`, {N_LEVELS:,} levels: step"
    peer, ours = widedeep.BayesianWide(N_LEVELS), bayes.BayesianWide(N_LEVELS)
    sparse = training_step(bayes.BayesianWide(N_LEVELS, sparse=True), X, torch.optim.SparseAdam)
    yield Case(f"{name}, `sparse=True` against `Adam`", training_step(peer, X), sparse)
    for label, make_optimizer in DENSE_OPTIMIZERS.items():
        steps = [training_step(model, X, make_optimizer) for model in (peer, ours)]
        yield Case(f"{name}, both `{label}`", *steps)


def optimizer_alone(make_optimizer: Callable[..., Any]) -> Callable[[], object]:
    """The update of a million means and scales, which no dense gradient can avoid."""
    parameters = [nn.Parameter(torch.randn(N_LEVELS)) for _ in range(2)]
    for parameter in parameters:
        parameter.grad = torch.randn(N_LEVELS)
    return make_optimizer(parameters, lr=1e-8).step


def runs() -> Iterator[Run]:
    torch.manual_seed(0)
    widedeep = import_peer()
    for case in (*tab_mlp_cases(widedeep), *wide_cases(widedeep)):
        calls = {"seconds": case.ours, "peer_seconds": case.peer}
        figures = seconds_in_turns(calls, SECONDS_FOR_A_FIGURE)
        yield (
            {"problem": case.name},
            figures | {"ratio": figures["peer_seconds"] / figures["seconds"]},
        )
    for label, make_optimizer in DENSE_OPTIMIZERS.items():
        figures = seconds_in_turns(
            {"seconds": optimizer_alone(make_optimizer)}, SECONDS_FOR_A_FIGURE
        )
        yield {"problem": f"The update of `{label}` alone"}, figures


if __name__ == "__main__":
    record(EXPERIMENT, __spec__.name, runs())
