"""Time `flows` against zuko and nflows at the same architecture, and check the targets.

    python benchmarks/flows_speed.py [--sizes 6 21] [--models maf] [--tasks sample log_prob]

Every flow has 5 blocks of two hidden ReLU layers (and 8 bins), and handles 1,000 rows in float32 on
one thread. A time is the median CPU time of calls made in turn with the peers'. A ratio is the
better peer's figure over ours. The exit status is 1 if any ratio misses its target.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
import zuko
from nflows import distributions, transforms
from nflows.flows import Flow
from torch import Tensor, nn

import flows

N_BLOCKS, N_ROWS, BINS = 5, 1000, 8
HIDDEN_SIZES = {6: 128, 21: 256, 43: 512, 63: 512}
SAMPLING_TARGETS = {"maf": {6: 6, 21: 9, 43: 30, 63: 35}, "nsf": {6: 3, 21: 8, 43: 15, 63: 20}}
DENSITY_TARGET, GRADIENT_TARGET, GRADIENT_SIZE = 1.2, 5, 43
# With 1,000 rows, the peers' spline samplers would keep over 8 GB for their gradients.
GRADIENT_ROWS = {"maf": N_ROWS, "nsf": 100}
TASKS = ("sample", "log_prob", "train", "rsample")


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
    options = {"num_blocks": 1, "use_residual_blocks": False}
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


def milliseconds(model: str, size: int, task: str, budget: float) -> dict[str, float]:
    """Each library's median time, from calls that stop once it has used `budget` seconds."""
    calls = {library: make_call(library, model, size, task) for library in BUILDERS}
    times: dict[str, list[float]] = {library: [] for library in calls}
    while unfinished := [library for library in calls if sum(times[library]) < budget]:
        for library in unfinished:
            start = time.process_time()
            calls[library]()
            times[library].append(time.process_time() - start)
    # The first call warms up, unless it was so slow as to be the only one.
    return {library: 1e3 * statistics.median(runs[1:] or runs) for library, runs in times.items()}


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


def report(model: str, size: int, task: str, figures: dict[str, float], target: float) -> bool:
    ratio = min(figures["zuko"], figures["nflows"]) / figures["flows"]
    cells = " | ".join(f"{figure:,.1f}" for figure in figures.values())
    verdict = "" if ratio >= target else " MISSED"
    print(f"| {model} | {size} | {task} | {cells} | {ratio:.2f} | {target}{verdict} |", flush=True)
    return ratio >= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", type=int, choices=HIDDEN_SIZES, default=HIDDEN_SIZES)
    parser.add_argument("--models", nargs="+", choices=SAMPLING_TARGETS, default=SAMPLING_TARGETS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--budget", type=float, default=1.5, help="CPU seconds for each figure")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    print("| Model | D | Task | flows | zuko | nflows | Ratio | Target |\n" + "|---" * 8 + "|")
    met = []
    for model in arguments.models:
        for task in arguments.tasks:
            for size in arguments.sizes:
                if task == "rsample" and size != GRADIENT_SIZE:
                    continue
                targets = {"sample": SAMPLING_TARGETS[model][size], "rsample": GRADIENT_TARGET}
                target = targets.get(task, DENSITY_TARGET)
                times = milliseconds(model, size, task, arguments.budget)
                met.append(report(model, size, f"{task}, ms", times, target))
                if task == "rsample":
                    met.append(report(model, size, f"{task}, MB", megabytes(model), target))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
