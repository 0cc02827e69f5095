"""What a worker does: fit one method on one split. Test rows never reach this module."""

import importlib
import math
import platform
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from experiments.errors import PipelineError
from experiments.methods.base import Method, Problem, Rows

ShouldStop = Callable[[int, float], bool]
# These say nothing about a trial's parameters, so they stop the run and are not recorded.
_NOT_THE_FITS_FAULT = (PipelineError, MemoryError, OSError, ImportError)
_PROCESS = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """`method` is "module:Class"; `label` names the cell in messages."""

    label: str
    method: str
    params: dict[str, Any]
    problem: Problem

    def build(self) -> Method:
        kind = method_class(self.method)
        if self.problem.task not in kind.tasks:
            raise PipelineError(f"{self.label}: {kind.__name__} does not do {self.problem.task}")
        try:
            return kind(self.problem, **self.params)
        except (TypeError, ValueError) as error:
            raise PipelineError(f"{self.label}: {error}") from None


class _Pruned(Exception):
    pass


@contextmanager
def alone(method: str) -> Iterator[None]:
    """One task at a time in a process, on one thread.

    A Dask worker may run several threads. They would share the CPU clock, the libraries' thread
    limits, and any global generator that a method seeds, and the cache would keep the outcome.
    """
    with _PROCESS:
        method_class(method)  # only libraries that are loaded can be limited
        with threadpool_limits(1):
            yield


def method_class(path: str) -> type[Method]:
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        raise PipelineError(
            f"{path} needs the package {error.name!r}. "
            "For the baselines: pip install -e './experiments[baselines]'"
        ) from None
    except AttributeError as error:
        raise PipelineError(f"cannot load the method {path}: {error}") from None


def run_trial(
    recipe: Recipe, train: Rows, validation: Rows, should_stop: ShouldStop
) -> dict[str, Any]:
    """Fit on `train` alone, and score on `validation`."""

    def fit(method: Method, report: Any) -> float:
        method.fit(train, validation, report)
        return method.nll(validation)

    with alone(recipe.method):
        return _attempt(recipe.build(), fit, should_stop)


def run_final(recipe: Recipe, train: Rows, validation: Rows) -> tuple[dict[str, Any], bytes]:
    """The record of the fit that will be tested, and the saved model."""

    def fit(method: Method, report: Any) -> float:
        return method.fit_final(train, validation, report)

    with alone(recipe.method):
        method = recipe.build()
        record = _attempt(method, fit, lambda *_: False)
    record |= {"method": recipe.method, "params": recipe.params, "problem": asdict(recipe.problem)}
    record["processor"] = _processor()
    if record["state"] != "complete":
        return record, b""
    with tempfile.TemporaryDirectory() as folder:
        method.save(Path(folder, "model"))
        return record, Path(folder, "model").read_bytes()


def load_method(record: dict[str, Any], path: Path) -> Method:
    """Stored MLflow models import this function by name."""
    return method_class(record["method"]).load(path, Problem(**record["problem"]))


def describe(fit: dict[str, Any]) -> str:
    if fit["state"] == "complete":
        return f"validation NLL {fit['validation_nll']:.3f} ({fit['cpu_seconds']:.1f} s)"
    return f"failed ({fit['error']})" if fit["state"] == "failed" else fit["state"]


def _attempt(method: Method, fit: Callable[..., float], should_stop: ShouldStop) -> dict[str, Any]:
    history = []

    def report(step: int, train_loss: float, validation_loss: float) -> None:
        losses = {"train_loss": float(train_loss), "validation_loss": float(validation_loss)}
        history.append({"step": int(step)} | losses)
        if should_stop(int(step), float(validation_loss)):
            raise _Pruned

    start = time.process_time()
    try:
        nll = float(fit(method, report))
        if not math.isfinite(nll):
            raise FloatingPointError(f"the validation NLL is {nll}")
        outcome: dict[str, Any] = {"state": "complete", "validation_nll": nll}
    except _Pruned:
        outcome = {"state": "pruned"}
    except _NOT_THE_FITS_FAULT:
        raise
    except Exception as error:
        outcome = {"state": "failed", "error": f"{type(error).__name__}: {error}"}
    return outcome | {"history": history, "cpu_seconds": time.process_time() - start}


def _processor() -> str:
    """Fit times mean little without it. On Linux, `platform` gives only the architecture."""
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return name[1] if name else platform.processor() or platform.machine()
