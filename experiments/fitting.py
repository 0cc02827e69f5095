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
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from experiments.errors import PipelineError
from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.cross_fitted import CrossFitted, cut_folds, load_cross_fitted

ShouldStop = Callable[[int, float], bool]
USUAL_FOLDS = 5  # each holds out as many rows as a split's validation part
# Stretching or tempering the answer would undo what these promise.
_NOT_WITH_FOLDS = {"support", "conformal", "atoms", "class_weight"}
# These say nothing about a trial's parameters, so they stop the run and are not recorded.
_NOT_THE_FITS_FAULT = (PipelineError, MemoryError, OSError, ImportError)
_PROCESS = threading.Lock()


class Pruner(Protocol):
    """Whether a trial should stop, given its validation NLL so far."""

    def at_step(self, step: int, nll: float, /) -> bool: ...
    def after_fold(self, fold: int, nll: float, /) -> bool: ...


@dataclass(frozen=True)
class Recipe:
    """`method` is "module:Class"; `label` names the cell in messages. `folds` cross-fits it."""

    label: str
    method: str
    params: dict[str, Any]
    problem: Problem
    folds: int = 0

    def build(self) -> Method:
        if not self.folds:
            return self._single()
        if promised := self.params.keys() & _NOT_WITH_FOLDS:
            raise PipelineError(f"{self.label}: `{min(promised)}` needs a model without `folds`")
        self._single()
        return CrossFitted(
            self.problem, lambda own: replace(self, problem=own)._single(), self.folds
        )

    def _single(self) -> Method:
        kind = method_class(self.method)
        if self.problem.task not in kind.tasks:
            raise PipelineError(f"{self.label}: {kind.__name__} does not do {self.problem.task}")
        needs = {"weight": "weight" in self.problem.roles, "censoring": self.problem.is_censored}
        for need in (need for need in needs if needs[need] and need not in kind.takes):
            what = {"weight": "rows with a `weight`", "censoring": "censored outcomes"}[need]
            raise PipelineError(f"{self.label}: {kind.__name__} does not take {what}")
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
    recipe: Recipe, train: Rows, validation: Rows, n_folds: int, pruner: Pruner
) -> dict[str, Any]:
    """Validate on the first `n_folds` folds in turn. `fold_nlls` has the NLL so far after each.

    With several folds, a trial is judged by whole fits only: one that starts slowly may end best.
    """
    folds = [(train, validation)]
    if n_folds > 1:
        folds = cut_folds(train, validation, max(recipe.folds or USUAL_FOLDS, n_folds))[:n_folds]
    so_far: list[float] = []

    def add_fold(method: Method, old: Rows, held: Rows, report: Report) -> float:
        if isinstance(method, CrossFitted):
            return method.add_fold(old, held, report)
        method = recipe.build()
        method.fit(method.own(old), method.own(held), report)
        total = len(so_far) * so_far[-1] if so_far else 0.0
        return (total + method.nll(method.own(held))) / (len(so_far) + 1)

    def fit(method: Method, report: Report) -> float:
        for index, fold in enumerate(folds):
            nll = float(add_fold(method, *fold, (lambda *_: None) if index else report))
            if not math.isfinite(nll):
                return nll
            so_far.append(nll)
            if index + 1 < len(folds) and pruner.after_fold(index, nll):
                raise _Pruned
        return so_far[-1]

    with alone(recipe.method):
        should_stop = pruner.at_step if len(folds) == 1 else lambda *_: False
        return _attempt(recipe.build(), fit, should_stop) | {"fold_nlls": so_far}


def run_final(recipe: Recipe, train: Rows, validation: Rows) -> tuple[dict[str, Any], bytes]:
    """The record of the fit that will be tested, and the saved model."""

    def fit(method: Method, report: Report) -> float:
        return method.fit_final(method.own(train), method.own(validation), report)

    with alone(recipe.method):
        method = recipe.build()
        record = _attempt(method, fit, lambda *_: False)
    record |= {"method": recipe.method, "params": recipe.params, "problem": asdict(recipe.problem)}
    record |= {"folds": recipe.folds, "processor": _processor()}
    if record["state"] != "complete":
        return record, b""
    with tempfile.TemporaryDirectory() as folder:
        method.save(Path(folder, "model"))
        return record | method.facts(), Path(folder, "model").read_bytes()


def load_method(record: dict[str, Any], path: Path) -> Method:
    """The method that `run_final` saved at `path`, in this release or an earlier one."""
    kind, problem = method_class(record["method"]), Problem(**record["problem"])
    return (
        load_cross_fitted(kind, path, problem) if record.get("folds") else kind.load(path, problem)
    )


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
