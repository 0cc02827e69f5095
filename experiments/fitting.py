"""What a worker does: fit one method on one split. Test rows never reach this module."""

import importlib
import inspect
import json
import math
import platform
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from experiments.errors import PipelineError
from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.cross_fitted import CrossFitted, cut_folds, load_cross_fitted

ShouldStop = Callable[[int, float], bool]
# A fitted method's loss on some rows, given the rows that it learned from. Lower is better.
Judge = Callable[[Method, Rows, Rows], float]
USUAL_FOLDS = 5  # each holds out as many rows as a split's validation part
# Stretching or tempering the answer would undo what these promise.
_NOT_WITH_FOLDS = {"support", "conformal", "atoms", "class_weight", "costs"}
# These say nothing about a trial's parameters, so they stop the run and are not recorded.
_NOT_THE_FITS_FAULT = (PipelineError, MemoryError, OSError, ImportError)
_PROCESS = threading.Lock()


class Pruner(Protocol):
    """Whether a trial should stop, given its loss on the validation rows so far."""

    def at_step(self, step: int, nll: float, /) -> bool: ...
    def after_fold(self, fold: int, loss: float, /) -> bool: ...


@dataclass(frozen=True)
class Recipe:
    """`method` is "module:Class"; `label` names the cell in messages. `folds` cross-fits it.

    `copies` are those of `Method`.
    """

    label: str
    method: str
    params: dict[str, Any]
    problem: Problem
    folds: int = 0
    copies: np.ndarray | None = field(default=None, compare=False)

    def settings(self, method: Method) -> dict[str, Any]:
        """All that `method` was fitted with: its defaults, the given values, and what it chose."""
        keywords = inspect.signature(method_class(self.method)).parameters.values()
        defaults = {each.name: each.default for each in keywords if each.default is not each.empty}
        settings = defaults | self.params | method.settings()
        known = {name: value for name, value in settings.items() if value is not None}
        return json.loads(json.dumps(known, default=str))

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
    recipe: Recipe,
    train: Rows,
    validation: Rows,
    n_folds: int,
    pruner: Pruner,
    judge: Judge | None = None,
) -> dict[str, Any]:
    """Validate on the first `n_folds` folds in turn. `fold_nlls` has the NLL so far after each.

    With a `judge`, `fold_losses` has its mean loss so far, which then decides. With a judge or
    several folds, a trial is judged by whole fits only: one that starts slowly may end best.
    """
    n_parts = max(recipe.folds or USUAL_FOLDS, n_folds) if n_folds > 1 else 1
    folds = cut_folds(train, validation, n_parts, recipe.copies)[:n_folds]
    nlls: list[float] = []
    losses: list[float] = []
    method: Method

    def add_fold(old: Rows, held: Rows, report: Report) -> None:
        nonlocal method
        if isinstance(method, CrossFitted):
            nlls.append(float(method.add_fold(old, held, report)))
            latest: Method = method.latest()
        else:
            latest = method = recipe.build()
            method.fit(method.own(old), method.own(held), report)
            _extend_mean(nlls, method.nll(method.own(held)))
        if judge and math.isfinite(nlls[-1]):
            _extend_mean(losses, judge(latest, latest.own(held), latest.own(old)))

    def fit(report: Report) -> float:
        for index, fold in enumerate(folds):
            add_fold(*fold, (lambda *_: None) if index else report)
            if not math.isfinite(nlls[-1]):
                return nlls.pop()
            if index + 1 < len(folds) and pruner.after_fold(index, (losses or nlls)[-1]):
                raise _Pruned
        return nlls[-1]

    with alone(recipe.method):
        method = recipe.build()
        should_stop = pruner.at_step if len(folds) == 1 and not judge else lambda *_: False
        record = _attempt(fit, should_stop) | {"fold_nlls": nlls}
        record |= {"fold_losses": losses} if judge else {}
        return record | {"settings": recipe.settings(method)}


def _extend_mean(means: list[float], value: float) -> None:
    """Append the mean of all the values so far."""
    total = len(means) * means[-1] if means else 0.0
    means.append((total + value) / (len(means) + 1))


def run_nested_trial(
    recipe: Recipe, train: Rows, validation: Rows, judge: Judge | None
) -> dict[str, Any]:
    """A whole final fit inside the training rows, which the validation rows only judge.

    A stack weighs its members on the rows that it is given, so those could not judge its weighing.
    """
    copies = np.arange(len(train.X)) if recipe.copies is None else recipe.copies[: len(train.X)]
    old, held, inner = hold_out_a_fifth(train, copies)
    losses: list[float] = []

    def fit(report: Report) -> float:
        method.fit_final(method.own(old), method.own(held), report)
        if judge:
            losses.append(judge(method, method.own(validation), method.own(train)))
        return method.nll(method.own(validation))

    with alone(recipe.method):
        method = recipe.build()
        method.copies = inner
        record: dict[str, Any] = _attempt(fit, lambda *_: False) | {"history": []}
        record |= {"fold_losses": losses} if judge else {}
        return record | {"settings": recipe.settings(method)}


def hold_out_a_fifth(rows: Rows, copies: np.ndarray) -> tuple[Rows, Rows, np.ndarray]:
    """Rows to learn from, every fifth distinct row to validate on, and the `copies` of both."""
    is_held = pd.factorize(copies)[0] % USUAL_FOLDS == 1
    old, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    return rows.take(old), rows.take(held), copies[np.concatenate([old, held])]


def fit_final(
    recipe: Recipe, train: Rows, validation: Rows, report: Report
) -> tuple[Method, float]:
    """The method that will be tested, and its validation NLL."""
    method = recipe.build()
    method.copies = recipe.copies
    nll = method.fit_final(method.own(train), method.own(validation), report)
    del method.copies  # it is no part of the model
    return method, nll


def run_final(recipe: Recipe, train: Rows, validation: Rows) -> tuple[dict[str, Any], bytes]:
    """The record of the fit that will be tested, and the saved model."""
    return record_fit(recipe, lambda report: fit_final(recipe, train, validation, report))


def record_fit(
    recipe: Recipe, fit: Callable[[Report], tuple[Method, float]]
) -> tuple[dict[str, Any], bytes]:
    fitted: list[Method] = []

    def keep(report: Report) -> float:
        method, nll = fit(report)
        fitted.append(method)
        return nll

    with alone(recipe.method):
        record = _attempt(keep, lambda *_: False)
    record |= {"method": recipe.method, "params": recipe.params, "problem": asdict(recipe.problem)}
    record |= {"folds": recipe.folds, "processor": processor_name()}
    if record["state"] != "complete":
        return record, b""
    [method] = fitted
    with tempfile.TemporaryDirectory() as folder:
        method.save(Path(folder, "model"))
        record |= method.facts() | {"settings": recipe.settings(method)}
        return record, Path(folder, "model").read_bytes()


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


def _attempt(fit: Callable[[Report], float], should_stop: ShouldStop) -> dict[str, Any]:
    history = []

    def report(step: int, train_loss: float, validation_loss: float) -> None:
        losses = {"train_loss": float(train_loss), "validation_loss": float(validation_loss)}
        history.append({"step": int(step)} | losses)
        if should_stop(int(step), float(validation_loss)):
            raise _Pruned

    start = time.process_time()
    try:
        nll = float(fit(report))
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


def processor_name() -> str:
    """Fit times mean little without it. On Linux, `platform` gives only the architecture."""
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return name[1] if name else platform.processor() or platform.machine()
