"""What the libraries' studies and timings share: a CPU timer, and a record of their runs."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from threadpoolctl import threadpool_limits

from experiments.fitting import processor_name
from experiments.tracking.measurements import log_measurement
from experiments.tracking.summaries import UNPUBLISHED, Run, add_rows, file_name, summarise

# On some systems the CPU clock ticks only every few milliseconds, so a quick call is repeated.
_SHORTEST_TURN = 0.1
_Result = TypeVar("_Result")


def timed(function: Callable[..., _Result], *args: Any, **kwargs: Any) -> tuple[_Result, float]:
    """The result of a call, and its CPU seconds."""
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def seconds_in_turns(calls: Mapping[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """Each call's median CPU time over its turns, once it has used `budget` seconds.

    The one that has used least goes next, so that a busy spell slows them all.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    used = dict.fromkeys(calls, 0.0)
    while used[name := min(used, key=used.__getitem__)] < budget:
        start, n_calls = time.process_time(), 0
        while (seconds := time.process_time() - start) < _SHORTEST_TURN:
            calls[name]()
            n_calls += 1
        times[name].append(seconds / n_calls)
        used[name] += seconds
    # The first turn warms up, unless it was so slow as to be the only one.
    return {name: statistics.median(own[1:] or own) for name, own in times.items()}


def record(experiment: str, script: str, runs: Iterable[Run], *, worst: bool = False) -> None:
    """Log each of the lazy `runs` to MLflow as it ends, on one thread.

    Their summary, as `summarise` makes it, is printed and kept for `make figures` to publish.
    """
    finished = []
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for params, values in runs:
            print(*params.values(), *(f"{k}={v:.4g}" for k, v in values.items()), flush=True)
            log_measurement(experiment, params, values, script)
            finished.append((params, values))
    if not finished:
        raise SystemExit("these options leave nothing to measure")
    summary = summarise(finished, processor_name(), worst=worst)
    path = UNPUBLISHED / file_name(script)
    add_rows(path, summary)
    shown = summary.drop(columns="processor").to_string(index=False, float_format="{:.4g}".format)
    print(f"\n{shown}\n\nwrote {path}", flush=True)
