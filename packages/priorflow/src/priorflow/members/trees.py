"""Gradient-boosted trees, grown by LightGBM."""

import math
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from threadpoolctl import threadpool_limits

from priorflow.constraints import StrOptions
from priorflow.likelihoods.base import Likelihood
from priorflow.likelihoods.examples import Examples
from priorflow.members.member import Member
from priorflow.members.packed_trees import PackedTrees
from priorflow.members.task import Fold, Task
from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows

_STYLES: dict[str, dict[str, Any]] = {
    "greedy": {"column_share": 0.5, "row_share": 0.8},
    "random": {"column_share": 0.7, "row_share": 1.0},
    "shallow": {"column_share": 1.0, "row_share": 0.7, "num_leaves": 4},
}
_ROUNDS_A_CHECK = 10
_ROWS_FOR_THREADS, _ROWS_FOR_PACKED_TREES = 50_000, 250
_ROWS_FOR_SHORT_STEPS = 20_000
# In rows · columns · scores. With more, only one fold or one style is run, and it learns faster.
_WORK_FOR_ALL_FOLDS, _WORK_FOR_ALL_STYLES = 70_000, 500_000
_FEW_SCORES, _MOST_VALUES_OF_MANY_SCORES = 10, 50_000  # boosting grows a tree for each score


@dataclass(frozen=True)
class Boosted(Plain, tag="trees.booster"):
    """LightGBM's text model, which holds no code, and the logits or mean that it starts from."""

    text: str
    start: Floats
    likelihood: Likelihood

    @cached_property
    def booster(self) -> Any:
        import lightgbm

        with nullcontext() if _may_use_threads() else threadpool_limits(1, "openmp"):
            return lightgbm.Booster(model_str=self.text)

    @cached_property
    def packed(self) -> PackedTrees | None:
        return PackedTrees.of(self.text)

    def scores(self, matrix: Floats) -> Floats:
        if len(matrix) < _ROWS_FOR_PACKED_TREES or self.packed is None:
            return np.asarray(self.booster.predict(matrix, raw_score=True, num_threads=1))
        scores = self.packed.scores(matrix, self.likelihood.n_scores)
        return scores if scores.shape[1] > 1 else scores[:, 0]


@dataclass(kw_only=True, eq=False)
class Trees(Member, tag="member.trees"):
    """Boosted trees. All folds stop together, at the round that suits their held rows best.

    An option that is None is chosen from the table's size. Those not listed are LightGBM's.

    Args:
        style: `greedy` trees take the best of all cuts, `random` ones the best of one random cut
            for each column, and `shallow` ones have four leaves.
        column_share, row_share: of the columns that a cut tries, and of the rows that a tree sees.
        patience: boosting stops after this many rounds, over the learning rate, without a gain.

    >>> from priorflow import Classifier
    >>> X = np.arange(100.0)[:, None]
    >>> Classifier(members=[Trees()], random_state=0).fit(X, X[:, 0] > 60).predict([[9], [90]])
    array([False,  True])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {"style": [StrOptions(set(_STYLES)), None]}

    style: str | None = None
    learning_rate: Any = None
    num_leaves: int | None = None
    min_data_in_leaf: int | None = None
    max_bin: int | None = None
    lambda_l2: float = 1.0
    column_share: float | None = None
    row_share: Any = None
    most_rounds: Any = None
    patience: float = 2.5
    cv_folds: int | None = None

    time_share: ClassVar[float] = 0.4

    def is_default(self, task: Task, preset: str) -> bool:
        n_scores = task.likelihood.n_scores
        return (
            n_scores <= _FEW_SCORES or n_scores * len(task.training) <= _MOST_VALUES_OF_MANY_SCORES
        )

    def variants(self, task: Task, preset: str) -> list[Self]:
        work, n_rows = _work(task), task.n_informative
        load = work / _WORK_FOR_ALL_FOLDS
        gains_by_variety = task.likelihood.n_classes > 0 or load > 1
        has_both_styles = gains_by_variety and preset != "fast" and work <= _WORK_FOR_ALL_STYLES
        styles = ["greedy", "random"] if has_both_styles else ["greedy"]
        # On a small table of numbers the networks give most of the answer, so trees may hurry.
        is_minor = task.likelihood.has_noise and len(task.training) < _ROWS_FOR_SHORT_STEPS
        stride = 1.6 if is_minor else 1.0
        pace = 2.0 if preset == "fast" or task.budget.left < load else 1.0
        haste = pace * float(np.clip(load, 1, 30)) ** 0.3
        most_load = task.worth_of_all_folds if preset != "fast" and task.budget.left > load else 1
        sized = {
            "num_leaves": int(np.clip(math.sqrt(n_rows) / 2.5, 6, 255)),
            "min_data_in_leaf": int(np.clip(n_rows / 40, 2, 10)),
            "max_bin": 63 if n_rows < 2000 else 127 if n_rows < 20_000 else 255,
            "most_rounds": round(1000 / stride),
            "cv_folds": len(task.folds) if load <= most_load or task.needs_all_folds else 1,
        }
        return [
            self.with_defaults(
                style=style,
                learning_rate=0.05 * stride * (1 if style == "greedy" else 1.6) * haste,
                **sized | _STYLES[style],
            )
            for style in ([self.style] if self.style else styles)
        ]

    def learn(self, examples: Examples, rng: np.random.Generator) -> Boosted:
        """Trees that stop by a fifth of the `examples`. The stack's own folds stop together."""
        held, training = np.split(rng.permutation(len(examples)), [len(examples) // 5 + 1])
        task = Task(examples, np.arange(len(examples)), [Fold(training, held)])
        sized = self.variants(task, "default")[0]
        return sized._grow_again(task, *sized._grow_folds(task, rng)[1])

    def predict(self, state: Boosted, rows: Rows) -> Floats:
        return state.likelihood.from_boosted(state.start, state.scores(_matrix(rows, self.style)))

    def _learn_folds(self, task: Task, rng: np.random.Generator) -> tuple[list[Any], Any]:
        has_own_learn = type(self).learn is not Trees.learn
        return super()._learn_folds(task, rng) if has_own_learn else self._grow_folds(task, rng)

    def _learn_again(self, task: Task, tuned: Any, rng: np.random.Generator) -> Any:
        return self._grow_again(task, *tuned) if tuned else super()._learn_again(task, tuned, rng)

    def _grow_folds(
        self, task: Task, rng: np.random.Generator
    ) -> tuple[list[Any], tuple[int, int]]:
        """Each fold's trees, with their seed and the best number of rounds."""
        examples, folds, seed = task.examples, task.folds[: self.cv_folds], int(rng.integers(2**31))
        budget, options = (
            task.budget.share(0.6 if task.needs_refit else 1.0),
            self._options(task, seed),
        )
        runs = [_Run(examples.take(fold.training), options, self.style) for fold in folds]
        held = [examples.take(fold.held) for fold in folds]
        matrices = [_matrix(part.rows, self.style) for part in held]
        scores: list[Any] = [0.0] * len(folds)
        best_loss, best_rounds = math.inf, 0
        for rounds in range(
            _ROUNDS_A_CHECK, max(self.most_rounds, _ROUNDS_A_CHECK) + 1, _ROUNDS_A_CHECK
        ):
            scores = [s + run.grow(m) for s, run, m in zip(scores, runs, matrices, strict=True)]
            loss = sum(map(_Run.loss, runs, scores, held))
            if loss < best_loss * (1 - min(1e-3, 1 / sum(map(len, held)))):
                best_loss, best_rounds = loss, rounds
            if rounds - best_rounds >= self.patience / self.learning_rate or not budget.left:
                break
        return [run.freeze(best_rounds) for run in runs], (seed, best_rounds)

    def _grow_again(self, task: Task, seed: int, best_rounds: int) -> Boosted:
        run = _Run(task.examples.take(task.training), self._options(task, seed), self.style)
        n_rounds = round(best_rounds * math.sqrt(len(task.training) / len(task.folds[0].training)))
        for _ in range(n_rounds):
            run.add_round()
        return run.freeze(n_rounds)

    def _options(self, task: Task, seed: int) -> dict[str, Any]:
        own = ("learning_rate", "num_leaves", "min_data_in_leaf", "max_bin", "lambda_l2")
        uses_threads = task.n_informative >= _ROWS_FOR_THREADS and _may_use_threads()
        return {
            **{name: getattr(self, name) for name in own},
            "extra_trees": self.style == "random",
            "feature_fraction_bynode": self.column_share,
            "bagging_fraction": self.row_share,
            "bagging_freq": int(self.row_share < 1),
            "min_data_in_bin": 1,
            "min_data_per_group": 10,
            "max_cat_to_onehot": 8,
            "boost_from_average": False,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 0 if uses_threads else 1,
            "verbose": -1,
            "seed": seed,
        } | task.likelihood.tree_options()


class _Run:
    """One booster as it grows."""

    def __init__(self, examples: Examples, options: dict[str, Any], style: str | None) -> None:
        import lightgbm

        rows, n_numbers, self.likelihood = (
            examples.rows,
            examples.rows.numbers.shape[1],
            examples.likelihood,
        )
        self.start, first = self.likelihood.tree_start(examples.observed, examples.weights)
        categories = [n_numbers + i for i, n in enumerate(rows.n_levels) if n > 2]
        has_no_event = options["objective"] == "poisson" and not examples.y.any()
        table = lightgbm.Dataset(
            _matrix(rows, style),
            examples.y + 1e-3 * has_no_event,  # which LightGBM would refuse
            weight=examples.weights,
            init_score=np.tile(first, (len(rows), 1) if len(first) > 1 else len(rows)),
            categorical_feature=[] if style == "random" else categories,
            params=options,
        )
        if len(rows) < 10:  # a bag could be empty
            options = options | {"bagging_freq": 0}
        self.booster, self.n_threads = lightgbm.Booster(options, table), options["num_threads"]
        self.examples, self.has_objective = examples, options["objective"] != "none"
        self.noise = self.likelihood.start(examples.y, examples.weights)[1]

    def add_round(self) -> None:
        self.booster.update(fobj=None if self.has_objective else self._derivatives)

    def _derivatives(self, scores: Floats, table: Any) -> tuple[Floats, Floats]:
        """Of the loss, for a likelihood that LightGBM lacks."""
        examples, weights = self.examples, self.examples.weights
        errors, information = self.likelihood.derivatives(
            scores, examples.y, self.noise, examples.observed
        )
        if self.likelihood.has_noise:  # a step of EM, over the rows' expected squared errors
            squares = errors**2 + (1 - information) * self.noise
            self.noise = float(np.average(squares, weights=weights)) + 1e-12
        return -errors * weights, information * weights

    def grow(self, held: Floats) -> Any:
        """Add some rounds, and return what they add to the scores of the rows `held`."""
        before = self.booster.current_iteration()
        for _ in range(_ROUNDS_A_CHECK):
            self.add_round()
        # LightGBM keeps this number of threads for the rounds that follow.
        scores = self.booster.predict(held, before, raw_score=True, num_threads=self.n_threads)
        return scores * (self.booster.current_iteration() > before)

    def loss(self, scores: Floats, held: Examples) -> float:
        answers = self.likelihood.from_boosted(self.start, scores)
        return float(self.likelihood.deviances(answers, held.observed) @ held.weights)

    def freeze(self, n_rounds: int) -> Boosted:
        return Boosted(self.booster.model_to_string(n_rounds), self.start, self.likelihood)


def _may_use_threads() -> bool:
    """On macOS, torch and LightGBM each bring an OpenMP library, and threads in both can crash."""
    return sys.platform != "darwin"


def _matrix(rows: Rows, style: str | None) -> Any:
    if style == "random":  # LightGBM's random cuts of a category hardly ever tell its levels apart
        return rows.dense().astype(np.float32)
    return np.hstack([rows.numbers, rows.codes], dtype=np.float32, casting="unsafe")


def _work(task: Task) -> int:
    rows = task.examples.rows
    n_columns = rows.numbers.shape[1] + rows.codes.shape[1]
    return len(task.training) * max(n_columns, 15) * task.likelihood.n_scores
