"""What the libraries' studies and timings share: a CPU timer, and runs that go to MLflow."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from experiments.tracking.measurements import log_measurement

#: A run's settings, and its figures. One of those is `seconds`.
Run = tuple[dict[str, Any], dict[str, float]]
_REPEATS = ("seed", "split")
_Result = TypeVar("_Result")


def timed(function: Callable[..., _Result], *args: Any, **kwargs: Any) -> tuple[_Result, float]:
    """The result of a call, and its CPU seconds."""
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def seconds_in_turns(calls: Mapping[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """Each call's median CPU time, once it has used `budget` seconds.

    The one that has used least goes next, so that a busy spell slows them all.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    while sum(times[name := min(times, key=lambda own: sum(times[own]))]) < budget:
        times[name].append(timed(calls[name])[1])
    # The first call warms up, unless it was so slow as to be the only one.
    return {name: statistics.median(own[1:] or own) for name, own in times.items()}


def record(experiment: str, script: str, runs: Iterable[Run], *, worst: bool = False) -> None:
    """Log each of the lazy `runs` as it ends, on one thread, and then print their summary.

    Runs that differ only in their seed or split share a row, which has their mean and its standard
    error. With `worst`, it has their median and their greatest value.
    """
    settings, figures = [], []
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for params, values in runs:
            print(*params.values(), *(f"{k}={v:.4g}" for k, v in values.items()), flush=True)
            log_measurement(experiment, params, values, script)
            settings.append({k: str(v) for k, v in params.items() if k not in _REPEATS})
            figures.append(values)
    index = pd.MultiIndex.from_frame(pd.DataFrame(settings).fillna(""))
    groups = pd.DataFrame(figures, index, dtype=float).groupby(index.names, sort=False)
    if groups.size().max() > 1:
        summary = groups.agg(["median", "max"] if worst else ["mean", "sem"])
        print("\n" + summary.assign(runs=groups.size()).to_string(float_format="{:.4g}".format))
