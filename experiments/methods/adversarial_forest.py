"""Adversarial random forests (Watson et al. 2023): a tree-based density and generator of rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp
from sklearn.ensemble import RandomForestClassifier

from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.coded_table import CodedTable

_FOOLED = 0.5  # the out-of-bag accuracy at which the leaves count as independent
_PRIOR_ROWS = 0.1  # in each leaf, of the whole table's spread and of every label


class AdversarialForest(Method):
    """A forest learns to tell the rows from ones that are shuffled within its last leaves.

    Once it cannot, each leaf holds independent truncated normals and label shares. A gap is a
    label of its own beside a median, which makes the density of rows with gaps rough.
    """

    tasks = ("density",)

    def __init__(
        self, problem: Problem, n_trees: int = 30, leaf_size: int = 5, max_rounds: int = 5
    ) -> None:
        super().__init__(problem)
        self.n_trees, self.leaf_size, self.max_rounds = n_trees, leaf_size, max_rounds

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        rng = np.random.default_rng(self.problem.seed)
        self.table = CodedTable(train.X, self.problem.column_kinds)
        values = self.table.encode(train.X)
        self.gappy = np.flatnonzero(np.isnan(values).any(0))
        self.medians = (
            pd.DataFrame(values).quantile(0.5, interpolation="lower").fillna(0).to_numpy()
        )
        self.is_label = np.append(self.table.is_label, np.ones(len(self.gappy), bool))
        real = self._whole(train.X)
        forest, leaves = None, np.zeros((len(real), 1), int)
        for _ in range(self.max_rounds):
            rival = RandomForestClassifier(
                self.n_trees,
                min_samples_leaf=self.leaf_size,
                oob_score=True,
                random_state=int(rng.integers(2**31)),
            )
            fake = _shuffled_within(real, leaves, rng)
            rival.fit(np.vstack([real, fake]), np.arange(2 * len(real)) < len(real))
            if forest is not None and rival.oob_score_ <= _FOOLED:
                break
            forest, leaves = rival, rival.apply(real)
        assert forest is not None
        self.trees = [_Leaves(tree, real, self.is_label) for tree in forest.estimators_]

    def score_samples(self, X: pd.DataFrame) -> np.ndarray:
        values = self._whole(X)
        return logsumexp([tree.log_prob(values) for tree in self.trees], 0) - np.log(self.n_trees)

    def sample(self, n: int, random_state: int) -> pd.DataFrame:
        rng = np.random.default_rng(random_state)
        counts = rng.multinomial(n, np.full(self.n_trees, 1 / self.n_trees))
        drawn = [tree.sample(own, rng) for tree, own in zip(self.trees, counts, strict=True)]
        values, flags = np.hsplit(rng.permutation(np.vstack(drawn)), [len(self.medians)])
        values[:, self.gappy] = np.where(flags > 0, np.nan, values[:, self.gappy])
        return self.table.decode(values)

    def _whole(self, X: pd.DataFrame) -> np.ndarray:
        values = self.table.encode(X)
        is_gap = np.isnan(values)
        return np.hstack([np.where(is_gap, self.medians, values), is_gap[:, self.gappy]])


def _shuffled_within(real: np.ndarray, leaves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's cells come from random rows of its leaf, in a random tree."""
    fake, trees = real.copy(), rng.integers(leaves.shape[1], size=len(real))
    for tree, own in enumerate(leaves.T):
        order, sizes = np.argsort(own), np.bincount(own)
        chosen = own[trees == tree, None]
        offsets = rng.integers(sizes[chosen], size=(len(chosen), real.shape[1]))
        donors = order[(sizes.cumsum() - sizes)[chosen] + offsets]
        fake[trees == tree] = np.take_along_axis(real, donors, 0)
    return fake


class _Leaves:
    """One tree's density. Arrays have a line for each node, and only leaves have a share."""

    def __init__(self, tree: Any, real: np.ndarray, is_label: np.ndarray) -> None:
        self.tree, self.is_label, nodes, at = tree, is_label, tree.tree_, tree.apply(real)
        self.low, self.high = (
            np.full((nodes.node_count, real.shape[1]), end) for end in (-np.inf, np.inf)
        )
        for node in np.flatnonzero(nodes.children_left >= 0):  # parents come before children
            children = [nodes.children_left[node], nodes.children_right[node]]
            self.low[children], self.high[children] = self.low[node], self.high[node]
            self.high[children[0], nodes.feature[node]] = nodes.threshold[node]
            self.low[children[1], nodes.feature[node]] = nodes.threshold[node]
        sizes = np.bincount(at, minlength=nodes.node_count)
        shares = sizes + _PRIOR_ROWS / 10 * (nodes.children_left < 0)
        self.shares = shares / shares.sum()
        groups, index = pd.DataFrame(real).groupby(at), range(nodes.node_count)
        means = groups.mean().reindex(index).to_numpy()
        self.means = np.where(np.isnan(means), real.mean(0).clip(self.low, self.high), means)
        squares = groups.var(ddof=0).reindex(index).fillna(0).to_numpy() * sizes[:, None]
        prior = np.minimum(real.var(0), (self.high - self.low) ** 2) * _PRIOR_ROWS / 100 + 1e-24
        self.sds = np.sqrt((squares + prior) / np.maximum(sizes[:, None] - 1, _PRIOR_ROWS / 100))
        self.labels = {}
        for column in np.flatnonzero(is_label):
            codes = np.arange(real[:, column].max() + 1)
            is_inside = (self.low[:, [column]] < codes) & (codes <= self.high[:, [column]])
            counts = is_inside * _PRIOR_ROWS / len(codes) + 1e-12
            np.add.at(counts, (at, real[:, column].astype(int)), 1)
            self.labels[column] = counts / counts.sum(1, keepdims=True)

    def log_prob(self, values: np.ndarray) -> np.ndarray:
        at = self.tree.apply(values)
        numbers = values.clip(self.low[at], self.high[at])  # the tree compares in float32
        total = self._normals(at).logpdf(numbers)[:, ~self.is_label].sum(1)
        for column, shares in self.labels.items():
            total += np.log(shares[at, values[:, column].astype(int)])
        return total + np.log(self.shares[at])

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        at = rng.choice(len(self.shares), n, p=self.shares)
        values = self._normals(at).ppf(rng.random(self.means[at].shape))
        for column, shares in self.labels.items():
            values[:, column] = rng.multinomial(1, shares[at]).argmax(1)
        return values

    def _normals(self, at: np.ndarray) -> Any:
        means, sds = self.means[at], self.sds[at]
        ends = ((end[at] - means) / sds for end in (self.low, self.high))
        return stats.truncnorm(*ends, means, sds)
