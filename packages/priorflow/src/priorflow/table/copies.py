"""Rows that are copies of each other, as after a join or oversampling, and not equal by chance.

A copy is no new evidence, and validating on it rewards a model for learning its original by heart.
But in a table of few distinct values rows are often equal, and each of them counts. What tells the
two apart is near misses: where rows are equal by chance, many more differ in just one column.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorflow.plain import Floats, Indices
from priorflow.table.checksums import Checksums, cell_checksums, scrambled
from priorflow.table.kinds import KINDS
from priorflow.table.schema import read_numbers

_FEWEST_DISTINCT_ROWS = 10
_TIMES_CHANCE = 2.0  # equal pairs, over those that the near misses lead one to expect
# Outcomes of few values may well agree where the features do, and more often than the classes'
# shares suggest. They show that by also differing there, in this share of the repeated rows.
_COARSE_OUTCOME, _MIXED_SHARE = 0.05, 0.25
# With so many distinct rows and so few of each, chance would have left some of them single.
_ROWS_FOR_NO_SINGLES, _SMALL_COUNT = 50, 12
# A row that is so much commoner than the rest, such as one of zeros, is a heap and no copy.
_HEAP_OVER_MEDIAN, _HEAP_SHARE, _FEW_HEAPS = 20, 0.01, 2


def find_originals(
    frame: pd.DataFrame, kinds: Mapping[str, str], y: Any = None, needed: Collection[Any] = ()
) -> Indices:
    """(N,): the position of the first row that each row is a copy of, or its own.

    `y`, (N, ...), holds the outcomes. Copies may differ in a column that numbers or names the
    rows, unless it is among the `needed` ones.

    >>> rng = np.random.default_rng(0)
    >>> measured = pd.DataFrame({"x": rng.normal(size=20).repeat(2)})
    >>> find_originals(measured, {"x": "numeric"}, rng.normal(size=20).repeat(2))[:4]
    array([0, 0, 2, 2])
    >>> answers = pd.DataFrame({"x": np.arange(20).repeat(10)})
    >>> find_originals(answers, {"x": "numeric"}, rng.random(200) < 0.5)[:4]
    array([0, 1, 2, 3])
    """
    own, features = np.arange(len(frame)), np.zeros(len(frame), np.uint64)
    names = [n for n in kinds if n in needed or not _is_identifier(frame[n], kinds[n])]

    def cells_of(name: str) -> Checksums:
        salt = scrambled(np.array([names.index(name) + 1], np.uint64))
        return scrambled(cell_checksums(frame[name], kinds[name]) + salt)

    for name in names:
        features += cells_of(name)
    outcomes = outcome_checksums(y, len(frame))
    _, firsts, sets, counts = np.unique(features + outcomes, True, True, True)
    if not names or not _FEWEST_DISTINCT_ROWS <= len(firsts) < len(frame):
        return own

    cells = {name: cells_of(name)[firsts] for name in names}
    is_heap = _are_heaps(counts, [*cells.values(), outcomes[firsts]])
    chances = [_chance_of_a_tie(frame[n].iloc[firsts], kinds[n], cells[n], counts) for n in names]
    columns = [each[~is_heap] for each in cells.values()]
    counts, kept = counts[~is_heap], firsts[~is_heap]
    n_neighbours = _n_neighbours(features[kept], y, kept, counts)
    if not _are_copies(counts, columns, chances, outcomes[kept], n_neighbours):
        return own
    return np.where(is_heap[sets], own, firsts[sets])


def merged_weights(
    frame: pd.DataFrame,
    kinds: Mapping[str, str],
    y: Any,
    weights: Floats,
    needed: Collection[Any] = (),
) -> Floats:
    """`weights`, (N,), with each copy's moved to its original. The positive ones' mean is one."""
    used = np.flatnonzero(weights)
    if len(used) < len(frame):
        frame, y = frame.iloc[used], None if y is None else y[used]
    originals = used[find_originals(frame, kinds, y, needed)]
    merged = np.bincount(originals, weights[used], len(weights))
    return merged / merged[merged > 0].mean()


def _are_copies(
    counts: Indices,
    columns: list[Checksums],
    chances: list[float],
    outcomes: Checksums,
    n_neighbours: float,
) -> bool:
    """Of the distinct rows, with their `counts`, and each column's `chances` of a tie."""
    features = np.sum(columns, 0, dtype=np.uint64)
    n_equal = n_pairs(np.arange(len(counts)), counts)
    if counts.min() > 1 and len(counts) >= _ROWS_FOR_NO_SINGLES:
        is_even = np.median(counts) <= _SMALL_COUNT
        if is_even and n_pairs(features, counts) > n_equal:
            return True
    _, cells, n_outcomes = np.unique(features, return_inverse=True, return_counts=True)
    rows = features
    is_mixed = n_outcomes[cells] > 1
    if is_mixed.any():  # else the features decide it, and it adds nothing
        n_apart = n_pairs(np.zeros(len(counts)), counts) - n_equal
        chance = (n_pairs(outcomes, counts) - n_equal) / n_apart
        is_repeated = is_mixed | (counts > 1)
        mixed_share = counts[is_mixed].sum() / counts[is_repeated].sum()
        if chance >= _COARSE_OUTCOME and mixed_share >= _MIXED_SHARE:
            return False
        rows, columns, chances = features + outcomes, [*columns, outcomes], [*chances, chance]
    expected = [float(counts.sum()) ** 2 * np.prod(chances)]  # if the columns were independent
    for column, chance in zip(columns, chances, strict=True):
        n_near_misses = n_pairs(rows - column, counts) - n_equal
        expected.append(n_near_misses * chance / max(1 - chance, 1e-9))
    return bool(n_equal > _TIMES_CHANCE * max(n_neighbours, *expected))


def _n_neighbours(features: Checksums, y: Any, rows: Indices, counts: Indices) -> float:
    """The pairs with equal features whose outcomes are one step apart, as counts of 7 and 8 are.

    Chance makes about as many pairs whose outcomes are equal.
    """
    if y is None or (y := np.asarray(y)).dtype.kind not in "fiu":
        return 0.0
    values, ranks = np.unique(y.reshape(len(y), -1)[rows, 0], return_inverse=True)
    if len(gaps := np.diff(values[np.isfinite(values)].astype(float))) < 2:
        return 0.0
    is_far = ~(np.diff(values.astype(float)) < 1.5 * gaps.min())
    steps = np.append(0, np.cumsum(1 + is_far))[ranks].astype(np.uint64)
    sizes = pd.Series(counts).groupby(features + scrambled(steps)).sum()
    above = sizes.reindex(features + scrambled(steps + np.uint64(1)), fill_value=0)
    return float(counts @ above.to_numpy())


def _are_heaps(counts: Indices, columns: list[Checksums]) -> Any:
    is_large = counts > max(_HEAP_OVER_MEDIAN * np.median(counts), _HEAP_SHARE * counts.sum())
    if is_large.sum() <= _FEW_HEAPS:
        return is_large
    # Rows of a rare class may be copied that often, but then some of their values are their own.
    are_shared = [pd.Series(column).duplicated(keep=False) for column in columns]
    return is_large & np.all(are_shared, 0)


def _chance_of_a_tie(column: pd.Series, kind: str, cells: Checksums, counts: Indices) -> float:
    """That two independent rows agree in a `column` of the distinct rows."""
    if (numbers := KINDS[kind].numbers(column)) is None:
        return n_pairs(cells, counts) / (float(counts.sum()) * (counts.sum() - 1))
    values = np.unique(numbers[~np.isnan(numbers)])
    resolution = np.diff(values).min() / np.ptp(values) if len(values) > 1 else 1.0
    return max(tie_share(cells), float(resolution / (1 + resolution)))


def tie_share(keys: Checksums | Indices) -> float:
    """The chance that two of the rows have equal keys."""
    return n_pairs(keys, np.ones(len(keys))) / (len(keys) * (len(keys) - 1.0))


def n_pairs(keys: Any, counts: Indices | Floats) -> float:
    """The ordered pairs of rows with equal keys, where each key stands for `counts` rows."""
    totals = np.bincount(pd.factorize(keys)[0], counts)
    return float(totals @ (totals - 1))


def _is_identifier(column: pd.Series, kind: str) -> bool:
    if KINDS[kind].base == "numeric":
        numbers = read_numbers(column)
        return bool((numbers == np.round(numbers)).all() and pd.Index(numbers).is_unique)
    return KINDS[kind].base == "categorical" and pd.Index(cell_checksums(column, kind)).is_unique


def outcome_checksums(y: Any, n_rows: int) -> Checksums:
    """(N,): a number for each row of `y`, equal where the outcomes are."""
    state = np.zeros(n_rows, np.uint64)
    if y is None:
        return state
    y = np.asarray(y)
    for _, column in pd.DataFrame(y if y.dtype.names else y.reshape(n_rows, -1)).items():
        state = scrambled(state + pd.factorize(column)[0].astype(np.uint64))
    return state
