"""Gradient-boosted trees, grown by LightGBM."""

import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import kl_div
from sklearn.base import clone
from sklearn.utils._param_validation import StrOptions
from threadpoolctl import threadpool_limits

from priorflow.distributions.components import Logits
from priorflow.members.member import Member
from priorflow.members.sieve import Sieve
from priorflow.members.task import Examples, Fold, Task
from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows

STYLES: dict[str, dict[str, Any]] = {
    "greedy": {"feature_fraction_bynode": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1},
    "random": {"extra_trees": True, "feature_fraction_bynode": 0.7},
    "shallow": {"num_leaves": 4, "bagging_fraction": 0.7, "bagging_freq": 1},
}
_RATE, _ROOT_ROWS_A_LEAF = 0.05, 2.5
_STRIDE, _ROWS_FOR_SHORT_STEPS = 1.6, 20_000
_MOST_ROUNDS, _ROUNDS_A_CHECK = 1000, 10
_ROWS_FOR_THREADS, _ROWS_FOR_A_SIEVE = 50_000, 250
# Over this many rows · columns · classes, only one fold is run, and it learns faster.
_WORK_FOR_ALL_FOLDS = 70_000
_WORK_FOR_ALL_STYLES = 500_000


@dataclass(frozen=True)
class Boosted(Plain):
    """LightGBM's text model, which holds no code, and the logits or mean that it starts from."""

    text: str
    start: Floats
    is_rate: bool

    @cached_property
    def booster(self) -> Any:
        import lightgbm

        with nullcontext() if _may_use_threads() else threadpool_limits(1, "openmp"):
            return lightgbm.Booster(model_str=self.text)

    @cached_property
    def sieve(self) -> Sieve | None:
        return Sieve.of(self.text)

    def scores(self, matrix: Floats) -> Floats:
        if len(matrix) < _ROWS_FOR_A_SIEVE or self.sieve is None:
            return np.asarray(self.booster.predict(matrix, raw_score=True, num_threads=1))
        if len(self.start) > 2:
            return self.sieve.scores(matrix, len(self.start))
        return self.sieve.scores(matrix, 1)[:, 0]


class Trees(Member):
    """Boosted trees. All folds stop together, at the round that suits their held rows best.

    Args:
        style: `greedy` trees take the best of all cuts, `random` ones the best of one random cut
            for each column, and `shallow` ones have four leaves. None lets the table's size choose.

    >>> from priorflow import Classifier
    >>> X = np.arange(100.0)[:, None]
    >>> Classifier(members=[Trees()], random_state=0).fit(X, X[:, 0] > 60).predict([[9], [90]])
    array([False,  True])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {"style": [StrOptions(set(STYLES)), None]}

    def __init__(self, *, style: str | None = None) -> None:
        self.style = style

    def learn(self, examples: Examples, rng: np.random.Generator) -> Boosted:
        """Trees that stop by a fifth of the `examples`. The stack's own folds stop together."""
        held, training = np.split(rng.permutation(len(examples)), [len(examples) // 5 + 1])
        folds, options = [Fold(training, held)], {"preset": "default"}
        task = Task(examples, np.arange(len(examples)), folds, options, lambda check: None)
        return self._boost(task, rng)[1]()

    def predict(self, state: Boosted, rows: Rows) -> Floats:
        return _outputs(state.scores(_matrix(rows, self.style)), state.start, state.is_rate)

    def _variants(self, task: Task) -> list["Trees"]:
        if self.style is not None:
            return [self]
        styles = list(STYLES) if task.examples.n_classes else ["greedy", "random"]
        is_small_regression = not task.examples.n_classes and _work(task) <= _WORK_FOR_ALL_FOLDS
        is_large = _work(task) > _WORK_FOR_ALL_STYLES * (20 if task.is_best else 1)
        if task.is_fast or is_large or (is_small_regression and not task.is_best):
            styles = styles[:1]
        return [clone(self).set_params(style=style) for style in styles]

    def _cross_fit(
        self, task: Task, rng: np.random.Generator
    ) -> tuple[list[Any], Callable[[], Any]]:
        has_own_learn = type(self).learn is not Trees.learn
        return super()._cross_fit(task, rng) if has_own_learn else self._boost(task, rng)

    def _boost(self, task: Task, rng: np.random.Generator) -> tuple[list[Any], Callable[[], Any]]:
        examples, budget = task.examples, task.budget.share(0.6 if task.needs_refit else 1.0)
        load = _work(task) / _WORK_FOR_ALL_FOLDS / (10 if task.is_best else 1)
        folds = task.folds if load <= 1 or task.needs_all_folds else task.folds[:1]
        options = self._options(task, load) | {"seed": int(rng.integers(2**31))}
        runs = [_Run(examples.take(fold.training), options, self.style) for fold in folds]
        held = [examples.take(fold.held) for fold in folds]
        matrices = [_matrix(part.rows, self.style) for part in held]
        scores: list[Any] = [0.0] * len(folds)
        best_loss, best_rounds, patience = math.inf, 0, 2.5 / options["learning_rate"]
        most_rounds = _MOST_ROUNDS * (1 + task.is_best) / _stride(task)
        for rounds in range(_ROUNDS_A_CHECK, round(most_rounds) + 1, _ROUNDS_A_CHECK):
            scores = [s + run.grow(m) for s, run, m in zip(scores, runs, matrices, strict=True)]
            outputs = (
                _outputs(s, run.start, run.is_rate) for s, run in zip(scores, runs, strict=True)
            )
            loss = sum(map(_loss, outputs, held))
            if loss < best_loss * (1 - min(1e-3, 1 / sum(map(len, held)))):
                best_loss, best_rounds = loss, rounds
            if rounds - best_rounds >= patience or not budget.left:
                break
        states = [run.freeze(best_rounds) for run in runs]

        def learn_all() -> Boosted:
            run = _Run(examples.take(task.training), options, self.style)
            n_rounds = round(best_rounds * math.sqrt(len(task.training) / len(folds[0].training)))
            for _ in range(n_rounds):
                run.booster.update()
            return run.freeze(n_rounds)

        return states, learn_all if task.needs_refit else lambda: states[0]

    def _options(self, task: Task, load: float) -> dict[str, Any]:
        n_rows, n_classes = task.n_informative, task.examples.n_classes
        objective = "multiclass" if n_classes > 2 else "binary" if n_classes else "l2"
        objective = "poisson" if task.examples.is_rate else objective
        options: dict[str, Any] = {
            "objective": objective,
            "num_class": n_classes if n_classes > 2 else 1,
            "learning_rate": _RATE * _stride(task) * (1 if self.style == "greedy" else 1.6),
            "num_leaves": int(np.clip(math.sqrt(n_rows) / _ROOT_ROWS_A_LEAF, 6, 255)),
            "min_data_in_leaf": int(np.clip(n_rows / 40, 2, 10)),
            "lambda_l2": 1.0,
            "min_sum_hessian_in_leaf": 10.0 if task.examples.is_rate else 1e-3,
            "max_bin": 63 if n_rows < 2000 else 127 if n_rows < 20_000 else 255,
            "min_data_in_bin": 1,
            "min_data_per_group": 10,
            "max_cat_to_onehot": 8,
            "boost_from_average": False,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 0 if n_rows >= _ROWS_FOR_THREADS and _may_use_threads() else 1,
            "verbose": -1,
        } | STYLES[self.style or "greedy"]
        pace = 2.0 if task.is_fast or task.budget.left < load / 4 else 0.6 if task.is_best else 1.0
        haste = pace * float(np.clip(load, 1, 30)) ** 0.3
        return options | {"learning_rate": options["learning_rate"] * haste}


class _Run:
    """One booster as it grows."""

    def __init__(self, examples: Examples, options: dict[str, Any], style: str | None) -> None:
        import lightgbm

        rows, n_numbers = examples.rows, examples.rows.numbers.shape[1]
        if examples.n_classes:
            self.start = np.log(examples.shares)
            first = np.diff(self.start) if examples.n_classes == 2 else self.start
        else:
            self.start = first = np.average(examples.y, weights=examples.weights, keepdims=True)
            if examples.is_rate:
                self.start = first = np.log(first + 1e-3)
        self.is_rate, labels = examples.is_rate, examples.y
        if self.is_rate and not labels.any():  # LightGBM refuses a fold without an event
            labels = labels + 1e-3
        categories = [n_numbers + i for i, n in enumerate(rows.n_levels) if n > 2]
        table = lightgbm.Dataset(
            _matrix(rows, style),
            labels,
            weight=examples.weights,
            init_score=np.tile(first, (len(rows), 1))
            if len(first) > 1
            else first.repeat(len(rows)),
            categorical_feature=[] if style == "random" else categories,
            params=options,
        )
        if len(rows) < 10:  # a bag could be empty
            options = options | {"bagging_freq": 0}
        self.booster, self.n_threads = lightgbm.Booster(options, table), options["num_threads"]

    def grow(self, held: Floats) -> Any:
        """Add some rounds, and return what they add to the scores of the rows `held`."""
        before = self.booster.current_iteration()
        for _ in range(_ROUNDS_A_CHECK):
            self.booster.update()
        # LightGBM keeps this number of threads for the rounds that follow.
        scores = self.booster.predict(held, before, raw_score=True, num_threads=self.n_threads)
        return scores * (self.booster.current_iteration() > before)

    def freeze(self, n_rounds: int) -> Boosted:
        return Boosted(self.booster.model_to_string(n_rounds), self.start, self.is_rate)


def _may_use_threads() -> bool:
    """On macOS, torch and LightGBM each bring an OpenMP library, and threads in both can crash."""
    return sys.platform != "darwin"


def _matrix(rows: Rows, style: str | None) -> Any:
    if style == "random":  # LightGBM's random cuts of a category hardly ever tell its levels apart
        return rows.dense().astype(np.float32)
    return np.hstack([rows.numbers, rows.codes], dtype=np.float32, casting="unsafe")


def _outputs(scores: Floats, start: Floats, is_rate: bool) -> Floats:
    if scores.ndim == 1 and len(start) == 2:
        return start + np.stack([np.zeros(len(scores)), scores], 1)
    return np.exp(start + scores) if is_rate else start + scores


def _loss(outputs: Floats, held: Examples) -> float:
    if held.n_classes:
        return -float(Logits.of(outputs).log_likelihood(held.observed) @ held.weights)
    if held.is_rate:
        return float(kl_div(held.y, outputs) @ held.weights)
    return float((outputs - held.y) ** 2 @ held.weights)


def _stride(task: Task) -> float:
    """On a small table of numbers the networks give most of the answer, so trees may hurry."""
    is_minor = task.examples.targets and len(task.training) < _ROWS_FOR_SHORT_STEPS
    return _STRIDE if is_minor and not task.is_best else 1.0


def _work(task: Task) -> int:
    rows, n_classes = task.examples.rows, task.examples.n_classes
    n_columns = rows.numbers.shape[1] + rows.codes.shape[1]
    return len(task.training) * max(n_columns, 15) * (n_classes if n_classes > 2 else 1)
