"""Extremely randomised trees (Geurts et al. 2006), grown by scikit-learn."""

from typing import Any, ClassVar

import numpy as np

from priorflow.members.member import Member
from priorflow.members.task import Examples
from priorflow.plain import Floats
from priorflow.table.rows import Rows

_N_TREES = 64
MOST_ROWS = 10_000
_MOST_LEAF_VALUES = 4000  # for each tree, which bounds the model's size
_PRIOR_SHARE = 0.02


class Forest(Member):
    """The mean of deep random trees. Their disagreement tells which rows are hard.

    >>> from priorflow import Classifier
    >>> X = np.arange(100.0)[:, None]
    >>> Classifier(members=[Forest()], random_state=0).fit(X, X[:, 0] > 60).predict([[9], [90]])
    array([False,  True])
    """

    _rows_for_all_folds: ClassVar[int] = 2000

    def learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Any]:
        from sklearn.ensemble import ExtraTreesRegressor

        examples = examples.at_most(MOST_ROWS, rng)
        inputs, outcomes = (
            examples.rows.dense(),
            examples.columns[:, int(examples.n_classes == 2) :],
        )
        # Sums of these are exact, so rounding errors do not decide between equally good cuts.
        outcomes = np.round(outcomes * 1024) / 1024
        forest = ExtraTreesRegressor(
            _N_TREES,
            min_samples_leaf=max(2, outcomes.size // _MOST_LEAF_VALUES),
            max_features=min(1.0, (1.5 if examples.n_classes else 3.0) / np.sqrt(inputs.shape[1])),
            random_state=int(rng.integers(2**31)),
        ).fit(inputs, outcomes if outcomes.shape[1] > 1 else outcomes[:, 0], examples.weights)
        trees = [tree.tree_ for tree in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = np.concatenate(
            [
                np.stack([t.children_left, t.children_right], 1) + r
                for t, r in zip(trees, roots, strict=True)
            ]
        )
        return {
            "roots": roots,
            "children": children.astype(np.int32),
            "column": np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            "cut": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            "value": np.concatenate([tree.value[..., 0] for tree in trees]).astype(np.float32),
            "shares": examples.shares if examples.n_classes else None,
        }

    def predict(self, state: dict[str, Any], rows: Rows) -> Floats | tuple[Floats, Floats]:
        inputs, n_trees = rows.dense(), len(state["roots"])
        nodes = np.tile(state["roots"], len(rows))
        walking = np.arange(len(nodes))
        while len(walking := walking[state["column"][nodes[walking]] >= 0]):
            at = nodes[walking]
            goes_right = inputs[walking // n_trees, state["column"][at]] > state["cut"][at]
            nodes[walking] = state["children"][at, goes_right.view(np.uint8)]
        values = state["value"][nodes].reshape(len(rows), n_trees, -1).astype(np.float64)
        means, shares = values.mean(1), state["shares"]
        if shares is None:
            return means[:, 0], values.var(1)[:, 0]
        means = np.hstack([1 - means, means]) if len(shares) == 2 else means
        return np.log(means + _PRIOR_SHARE * shares)
