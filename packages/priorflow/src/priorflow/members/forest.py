"""Extremely randomised trees (Geurts et al. 2006), grown by scikit-learn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context

from priorflow.likelihoods.classes import class_shares
from priorflow.likelihoods.examples import Examples
from priorflow.members.member import Member
from priorflow.members.task import Task
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows

_MOST_SCORES, _SECONDS_NEEDED = 50, 8.0
_STEPS_A_SORTING = 4


@dataclass(frozen=True)
class ForestNodes(Plain, tag="forest.nodes"):
    """The nodes of all trees. A leaf's `children` are itself. `shares` are the classes', if any."""

    roots: Indices
    children: Any  # (nodes, 2)
    column: Any
    cut: Any
    value: Any  # (nodes, outputs)
    shares: Floats | None

    def leaves(self, inputs: Floats) -> Indices:
        """(trees, N)."""
        children, column, is_inner = self._lookups
        cells, n_rows = inputs.astype(np.float32).ravel(), len(inputs)
        nodes = self.roots.repeat(n_rows)
        at, walking = nodes, np.arange(len(nodes))
        starts = np.tile(np.arange(n_rows) * inputs.shape[1], len(self.roots))
        while len(at):
            for _ in range(_STEPS_A_SORTING):
                goes_right = cells.take(column.take(at) + starts) > self.cut.take(at)
                at = children.take(2 * at + goes_right)
            nodes[walking] = at
            going = np.flatnonzero(is_inner.take(at))
            at, walking, starts = at.take(going), walking.take(going), starts.take(going)
        return nodes.reshape(len(self.roots), n_rows)

    @cached_property
    def _lookups(self) -> tuple[Indices, Indices, Any]:
        is_inner = self.children[:, 0] != self.children[:, 1]
        return self.children.astype(np.intp).ravel(), self.column.astype(np.intp), is_inner


@dataclass(kw_only=True, eq=False)
class Forest(Member, tag="member.forest"):
    """The mean of deep random trees. Their disagreement tells which rows are hard.

    Args:
        most_rows: it learns from a sample of so many rows.
        most_leaf_values: for each tree, which bounds the model's size.
        column_factor: each cut tries this many times the root of the number of columns.
        prior_share: of the base rates, added to the probabilities of classes.

    >>> from priorflow import Classifier
    >>> X = np.arange(100.0)[:, None]
    >>> Classifier(members=[Forest()], random_state=0).fit(X, X[:, 0] > 60).predict([[9], [90]])
    array([False,  True])
    """

    n_trees: int = 64
    most_rows: int = 10_000
    most_leaf_values: int = 4000
    column_factor: float | None = None
    prior_share: float = 0.02
    cv_folds: int | None = None

    rows_for_all_folds: ClassVar[int] = 2000

    def is_default(self, task: Task, preset: str) -> bool:
        n_rows, likelihood = len(task.training), task.likelihood
        has_time = preset != "fast" and task.budget.left >= _SECONDS_NEEDED + n_rows / 1000
        is_small = n_rows <= self.most_rows and likelihood.n_scores <= _MOST_SCORES
        return has_time and is_small and not likelihood.is_rate

    def variants(self, task: Task, preset: str) -> list[Self]:
        is_cheap = len(task.training) <= self.rows_for_all_folds * task.worth_of_all_folds
        sized = self.with_defaults(
            column_factor=_column_factor(task.examples),
            cv_folds=len(task.folds) if is_cheap else None,
        )
        return super(Forest, sized).variants(task, preset)

    def learn(self, examples: Examples, rng: np.random.Generator) -> ForestNodes:
        from sklearn.tree import ExtraTreeRegressor

        examples = examples.at_most(self.most_rows, rng)
        inputs, outcomes = examples.rows.dense(), examples.columns
        # Sums of these are exact, so rounding errors do not decide between equally good cuts.
        outcomes = np.round(outcomes * 1024) / 1024
        inputs = np.asfortranarray(inputs, np.float32)
        # One estimator, fitted again and again: a forest's copies and checks cost more than a tree.
        grower = ExtraTreeRegressor(
            min_samples_leaf=max(2, outcomes.size // self.most_leaf_values),
            max_features=min(
                1.0, (self.column_factor or _column_factor(examples)) / np.sqrt(inputs.shape[1])
            ),
            random_state=np.random.RandomState(rng.integers(2**31)),
        )
        with config_context(assume_finite=True, skip_parameter_validation=True):
            trees = [
                grower.fit(inputs, outcomes, examples.weights, check_input=False).tree_
                for _ in range(self.n_trees)
            ]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = np.concatenate(
            [
                np.stack([t.children_left, t.children_right], 1) + r
                for t, r in zip(trees, roots, strict=True)
            ]
        )
        column = np.concatenate([tree.feature for tree in trees])
        children[column < 0] = np.flatnonzero(column < 0)[:, None]
        return ForestNodes(
            roots,
            children.astype(np.int32),
            column.clip(0).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            np.concatenate([tree.value[..., 0] for tree in trees]).astype(np.float32),
            class_shares(examples.y, examples.weights, n) if (n := examples.n_classes) else None,
        )

    def predict(self, state: ForestNodes, rows: Rows) -> Floats | tuple[Floats, Floats]:
        values = state.value.take(state.leaves(rows.dense()), 0).astype(np.float64)
        means, shares = values.mean(0), state.shares
        if shares is None:
            return means[:, 0], values.var(0)[:, 0]
        means = np.hstack([1 - means, means]) if len(shares) == 2 else means
        return np.log(means + self.prior_share * shares)


def _column_factor(examples: Examples) -> float:
    return 1.5 if examples.n_classes else 3.0
