"""Time `flows` against zuko and nflows at the same architecture.

    python -m experiments.speed.flow_passes [--size 6] [--model maf] [--task sample]

Every flow has 5 blocks of two hidden ReLU layers (and 8 bins), and handles 1,000 rows in float32 on
one thread. A time is the median CPU time of calls made in turn with the peers'. A ratio is the
better peer's figure over ours.
"""

import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

import torch
import typer
import zuko
from nflows import distributions, transforms
from nflows.flows import Flow
from torch import Tensor, nn

import flows
from experiments.tracking.recording import Run, record, seconds_in_turns

N_BLOCKS, N_ROWS, BINS = 5, 1000, 8
HIDDEN_SIZES = {6: 128, 21: 256, 43: 512, 63: 512}
GRADIENT_SIZE = 43
# With 1,000 rows, the peers' spline samplers would keep over 8 GB for their gradients.
GRADIENT_ROWS = {"maf": N_ROWS, "nsf": 100}
MODELS, TASKS = ["maf", "nsf"], ["sample", "log_prob", "train", "rsample"]


@dataclass
class Contender:
    module: nn.Module
    log_prob: Callable[[Tensor], Tensor]
    sample: Callable[[int], Tensor]
    rsample_and_log_prob: Callable[[int], tuple[Tensor, Tensor]]


def build_ours(model: str, size: int) -> Contender:
    sizes = (N_BLOCKS, size, HIDDEN_SIZES[size], 1)
    flow = flows.MAF(*sizes, batch_norm=False) if model == "maf" else flows.NSF(*sizes, bins=BINS)
    return Contender(flow, flow.log_prob, flow.sample, flow.rsample_and_log_prob)


def build_zuko(model: str, size: int) -> Contender:
    options = {"transforms": N_BLOCKS, "hidden_features": [HIDDEN_SIZES[size]] * 2}
    if model == "maf":
        flow = zuko.flows.MAF(size, **options)
    else:
        flow = zuko.flows.NSF(size, bins=BINS, **options)
    return Contender(
        flow,
        lambda x: flow().log_prob(x),
        lambda n: flow().sample((n,)),
        lambda n: flow().rsample_and_log_prob((n,)),
    )


def build_nflows(model: str, size: int) -> Contender:
    options: dict[str, object] = {"num_blocks": 1, "use_residual_blocks": False}
    block = transforms.MaskedAffineAutoregressiveTransform
    if model == "nsf":
        block = transforms.MaskedPiecewiseRationalQuadraticAutoregressiveTransform
        options |= {"num_bins": BINS, "tails": "linear", "tail_bound": 4.0}
    layers = []
    for _ in range(N_BLOCKS):
        layers += [block(size, HIDDEN_SIZES[size], **options), transforms.ReversePermutation(size)]
    flow = Flow(transforms.CompositeTransform(layers), distributions.StandardNormal([size]))
    return Contender(flow, flow.log_prob, flow.sample, flow.sample_and_log_prob)


BUILDERS = {"flows": build_ours, "zuko": build_zuko, "nflows": build_nflows}


def make_call(library: str, model: str, size: int, task: str) -> Callable[[], object]:
    torch.manual_seed(0)
    contender = BUILDERS[library](model, size)
    x = torch.randn(N_ROWS, size)
    optimizer = torch.optim.Adam(contender.module.parameters(), lr=1e-4)

    def train() -> None:
        optimizer.zero_grad()
        (-contender.log_prob(x).mean()).backward()
        optimizer.step()

    def rsample() -> None:
        optimizer.zero_grad()
        draws, log_prob = contender.rsample_and_log_prob(GRADIENT_ROWS[model])
        (log_prob + draws.square().sum(-1)).mean().backward()

    return {
        "sample": torch.no_grad()(lambda: contender.sample(N_ROWS)),
        "log_prob": torch.no_grad()(lambda: contender.log_prob(x)),
        "train": train,
        "rsample": rsample,
    }[task]


def peak_growth(library: str, model: str) -> float:
    """By how many MB one differentiated draw raises this process's peak resident memory."""
    torch.set_num_threads(1)
    call = make_call(library, model, GRADIENT_SIZE, "rsample")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call()
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return growth / (2**20 if sys.platform == "darwin" else 2**10)


def megabytes(model: str) -> dict[str, float]:
    figures = {}
    for library in BUILDERS:
        # A fork server's children start from its small peak, not from this process's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            figures[library] = fresh.submit(peak_growth, library, model).result()
    return figures


def runs(sizes: list[int], models: list[str], tasks: list[str], budget: float) -> Iterator[Run]:
    for model, task, size in product(models, tasks, sizes):
        if task == "rsample" and size != GRADIENT_SIZE:
            continue
        calls = {library: make_call(library, model, size, task) for library in BUILDERS}
        times = seconds_in_turns(calls, budget)
        figures = {"seconds": times.pop("flows")}
        figures["ratio"] = min(times.values()) / figures["seconds"]
        figures |= {f"{library}_seconds": seconds for library, seconds in times.items()}
        if task == "rsample":
            figures |= {f"{library}_megabytes": own for library, own in megabytes(model).items()}
        yield {"model": model, "task": task, "size": size}, figures


def main(
    size: list[int] | None = None,
    model: list[str] = MODELS,
    task: list[str] = TASKS,
    budget: float = 1.5,
) -> None:
    """`budget` is the CPU seconds for each figure."""
    record("priorflow-flows", __spec__.name, runs(size or list(HIDDEN_SIZES), model, task, budget))


if __name__ == "__main__":
    typer.run(main)
