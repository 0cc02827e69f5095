"""Many rows through many small boosted trees, ten times as fast as by walking each tree.

A value of one column rules out some of every tree's leaves. With a bit for each leaf, a row's
leaves are what the masks of all its values leave over (QuickScorer: Lucchese et al. 2015).
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorflow.plain import Floats

# Past these, walking the trees is as quick, or the masks take too much memory.
_MOST_LEAVES, _MOST_BYTES_A_TREE, _MOST_BYTES = 64, 400, 50e6
_VALUES_AT_ONCE = 32_000
_EXPONENT_OF_ONE = 127


@dataclass(frozen=True)
class PackedTrees:
    """For each column that is used: its cuts, and the leaves, (cuts + 1, T), left between them."""

    columns: dict[int, tuple[Floats, Any]]
    values: Floats  # (T, leaves)

    @classmethod
    def of(cls, text: str) -> "PackedTrees | None":
        """From LightGBM's text model, fitted on rows without gaps. None if it would not pay."""
        values = _field(text, "leaf_value")[0]
        if not 1 < values.shape[1] <= _MOST_LEAVES:
            return None
        features, is_node = _field(text, "split_feature")
        kind = np.min_scalar_type(2 ** values.shape[1] - 1)
        used, thresholds = np.unique(features[is_node]), _field(text, "threshold")[0]
        if len(used) * kind.itemsize > _MOST_BYTES_A_TREE:
            return None
        left, right = _leaves_below(text, is_node, kind)
        is_level = _field(text, "decision_type")[0] % 2 == 1
        level_sets, columns, size = _level_sets(text) if is_level.any() else [], {}, 0
        for column in used:
            trees, _ = own = np.nonzero(is_node & (features == column))
            if is_level[own][0]:
                sets = [level_sets[t][int(i)] for t, i in zip(trees, thresholds[own], strict=True)]
                cuts = np.arange(max(map(len, sets)), dtype=np.float64)
                goes_left = np.stack([np.pad(s, (0, len(cuts) + 1 - len(s))) for s in sets], 1)
            else:
                cuts = np.unique(thresholds[own])
                goes_left = np.append(cuts, np.inf)[:, None] <= thresholds[own]
            if (size := size + (len(cuts) + 1) * len(values) * kind.itemsize) > _MOST_BYTES:
                return None
            masks = np.full((len(cuts) + 1, len(values)), np.iinfo(kind).max, kind)
            trees, starts = np.unique(trees, return_index=True)
            kept = np.where(goes_left, ~right[own], ~left[own])
            masks[:, trees] = np.bitwise_and.reduceat(kept, starts, 1)
            columns[int(column)] = cuts, masks
        real_leaves = np.where(is_node[:, 0], left[:, 0] | right[:, 0], 1).astype(kind)
        columns[int(used[0])][1][:] &= real_leaves
        return cls(columns, values)

    def scores(self, matrix: Floats, n_outputs: int) -> Floats:
        """(N, n_outputs): the sums of the trees, which take the outputs in turn."""
        n_trees, n_leaves = self.values.shape
        starts = (np.arange(n_trees) * n_leaves - _EXPONENT_OF_ONE).astype(np.int32)
        owners = (np.arange(n_trees)[:, None] % n_outputs == np.arange(n_outputs)).astype(float)
        bins = [(m, cuts.searchsorted(matrix[:, i])) for i, (cuts, m) in self.columns.items()]
        scores, step = np.empty((len(matrix), n_outputs)), _VALUES_AT_ONCE // n_trees + 1
        for start in range(0, len(matrix), step):
            block = slice(start, start + step)
            leaf = bins[0][0].take(bins[0][1][block], 0)
            for masks, own in bins[1:]:
                leaf &= masks.take(own[block], 0)
            # One bit is left, and as a float its exponent tells which.
            positions = (leaf.astype(np.float32).view(np.int32) >> 23) + starts
            scores[block] = self.values.take(positions) @ owners
        return scores


def _field(text: str, name: str) -> tuple[Any, Any]:
    """Each tree's list of that name, padded to (T, longest), and which entries are real."""
    lines = [line.split() for line in re.findall(f"\n{name}=(.*)", text)]
    lengths = np.array([len(line) for line in lines], np.intp)
    is_real = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded = np.zeros(is_real.shape)
    padded[is_real] = [float(word) for line in lines for word in line]
    return padded, is_real


def _leaves_below(text: str, is_node: Any, kind: Any) -> tuple[Any, Any]:
    """The leaves under each node's left and right child, as bits. Leaf i is the child ~i."""
    children = np.stack([_field(text, f"{side}_child")[0] for side in ("left", "right")])
    children, trees = children.astype(np.intp), np.arange(len(is_node))
    below = np.where(children < 0, kind.type(1) << (~children).clip(0).astype(kind), 0).astype(kind)
    for node in reversed(range(is_node.shape[1])):  # a child comes after its parent
        own = children[..., node].clip(0)
        below[..., node] |= (below[0, trees, own] | below[1, trees, own]) * (own > 0)
    return below[0], below[1]


def _level_sets(text: str) -> list[list[Any]]:
    """For each tree and each of its splits by category, whether a level goes left."""
    sets = []
    for tree in text.split("\nTree=")[1:]:
        found = re.findall("\ncat_(?:boundaries|threshold)=(.*)", tree) or ["0", ""]
        bounds, words = (np.array(line.split(), "<u4") for line in found)
        bits = np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)
        sets.append(np.split(bits, 32 * bounds[1:-1]))
    return sets
