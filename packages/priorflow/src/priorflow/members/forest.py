"""Extremely randomised trees (Geurts et al. 2006), grown by scikit-learn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context

from priorflow.members.member import Member
from priorflow.members.task import Examples
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows

_N_TREES = 64
MOST_ROWS = 10_000
_MOST_LEAF_VALUES = 4000  # for each tree, which bounds the model's size
_PRIOR_SHARE = 0.02
_STEPS_A_SORTING = 4


@dataclass(frozen=True)
class Grove(Plain):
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


class Forest(Member):
    """The mean of deep random trees. Their disagreement tells which rows are hard.

    >>> from priorflow import Classifier
    >>> X = np.arange(100.0)[:, None]
    >>> Classifier(members=[Forest()], random_state=0).fit(X, X[:, 0] > 60).predict([[9], [90]])
    array([False,  True])
    """

    _rows_for_all_folds: ClassVar[int] = 2000

    def learn(self, examples: Examples, rng: np.random.Generator) -> Grove:
        from sklearn.tree import ExtraTreeRegressor

        examples = examples.at_most(MOST_ROWS, rng)
        inputs, outcomes = (
            examples.rows.dense(),
            examples.columns[:, int(examples.n_classes == 2) :],
        )
        # Sums of these are exact, so rounding errors do not decide between equally good cuts.
        outcomes = np.round(outcomes * 1024) / 1024
        inputs = np.asfortranarray(inputs, np.float32)
        # One estimator, fitted again and again: a forest's copies and checks cost more than a tree.
        grower = ExtraTreeRegressor(
            min_samples_leaf=max(2, outcomes.size // _MOST_LEAF_VALUES),
            max_features=min(1.0, (1.5 if examples.n_classes else 3.0) / np.sqrt(inputs.shape[1])),
            random_state=np.random.RandomState(rng.integers(2**31)),
        )
        with config_context(assume_finite=True, skip_parameter_validation=True):
            trees = [
                grower.fit(inputs, outcomes, examples.weights, check_input=False).tree_
                for _ in range(_N_TREES)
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
        return Grove(
            roots,
            children.astype(np.int32),
            column.clip(0).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            np.concatenate([tree.value[..., 0] for tree in trees]).astype(np.float32),
            examples.shares if examples.n_classes else None,
        )

    def predict(self, state: Grove, rows: Rows) -> Floats | tuple[Floats, Floats]:
        values = state.value.take(state.leaves(rows.dense()), 0).astype(np.float64)
        means, shares = values.mean(0), state.shares
        if shares is None:
            return means[:, 0], values.var(0)[:, 0]
        means = np.hstack([1 - means, means]) if len(shares) == 2 else means
        return np.log(means + _PRIOR_SHARE * shares)
