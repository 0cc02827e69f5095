"""Relations between columns that the training rows keep exactly, and how they are found.

Throughout, `values` is (N, D), with NaN for a cell that is missing or hidden.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.density.variables import Labels, Numbers, Variable
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL

# A rule counts only if independent columns would break it in this many rows.
FEWEST_BREAKS = 8
_ORDERS_A_COLUMN, _GUESSES_A_COLUMN = 3, 2
_MOST_ROWS, _MOST_KEYS, _MOST_BANDS = 5000, 1000, 30
_SHARE_OF_COPIES = 0.05


@dataclass(frozen=True)
class Order(Plain, tag="density.order"):
    """Column `low` is at most column `high`, or if `is_strict` less."""

    low: int
    high: int
    is_strict: bool

    def is_broken(self, values: Floats) -> NDArray[np.bool_]:
        low, high = values[:, self.low], values[:, self.high]
        return low >= high if self.is_strict else low > high


@dataclass(frozen=True)
class Formula(Plain, tag="density.formula"):
    """Column `target` is a weighted sum of its `sources`, in `share` of the rows.

    `in_logs` says for the target, and then for each source, whether its logarithm is meant.
    """

    target: int
    sources: list[int]
    in_logs: list[bool]
    weights: Floats
    constant: float
    share: float = 0.0

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            terms = values[:, self.sources]
            total = np.where(self.in_logs[1:], np.log(terms), terms) @ self.weights + self.constant
            total = np.exp(total) if self.in_logs[0] else total
        return np.where(np.isfinite(total), total, np.nan)

    def solved_for(self, source: int) -> "Formula":
        at = self.sources.index(source)
        sources, in_logs, weights = list(self.sources), list(self.in_logs), -self.weights
        sources[at], weights[at] = self.target, 1.0
        in_logs[0], in_logs[at + 1] = in_logs[at + 1], in_logs[0]
        scale = float(self.weights[at])
        return Formula(source, sources, in_logs, weights / scale, -self.constant / scale)


@dataclass(frozen=True)
class Lookup(Plain, tag="density.lookup"):
    """Where the one source has one of the `keys`, column `target` has the matching entry."""

    target: int
    sources: list[int]
    keys: Floats
    entries: Floats
    share: float

    def __call__(self, values: Floats) -> Floats:
        given = values[:, self.sources[0]]
        at = np.searchsorted(self.keys, given).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == given, self.entries[at], np.nan)


@dataclass(frozen=True)
class Bands(Lookup, tag="density.bands"):
    """The `keys` cut the source's numbers into bands, each with its entry, as ages into groups."""

    def __call__(self, values: Floats) -> Floats:
        given = values[:, self.sources[0]]
        return np.where(np.isnan(given), np.nan, self.entries[np.searchsorted(self.keys, given)])


Guess = Formula | Lookup


def hit_share(guess: Guess, values: Floats, variables: Sequence[Variable]) -> float:
    """Of the rows where `guess` can be checked, the share in which it is right."""
    index = variables[guess.target].index
    errors = index(guess(values)) - index(values[:, guess.target])
    n_checked = np.count_nonzero(~np.isnan(errors))
    return float(np.sum(errors == 0) / n_checked) if n_checked >= 2 * FEWEST_BREAKS else 0.0


def find_orders(values: Floats, numeric: Indices) -> list[Order]:
    """The pairs that keep their order in every row, and by no mere difference in their ranges."""
    found, some = [], values[:_MOST_ROWS]
    for low, high in itertools.permutations(numeric.tolist(), 2):
        if (some[:, low] > some[:, high]).any() or (values[:, low] > values[:, high]).any():
            continue
        lows, highs = values[~np.isnan(values[:, low] + values[:, high])][:, [low, high]].T
        by_chance = np.searchsorted(np.sort(highs), lows).sum() / max(len(lows), 1)
        if by_chance >= FEWEST_BREAKS:
            found.append((by_chance, Order(low, high, not (lows == highs).any())))
    found.sort(key=lambda pair: -pair[0])
    return [order for _, order in found[: _ORDERS_A_COLUMN * len(numeric)]]


def find_lookups(values: Floats, variables: Sequence[Variable]) -> Iterator[Lookup]:
    """For each column, the columns whose frequent values fix its own, as a town does a region."""
    table = pd.DataFrame(values[: 10 * _MOST_ROWS])
    for column, variable in enumerate(variables):
        if isinstance(variable, Labels) and variable.has_pool:  # no level, but many
            table[column] = table[column].mask(table[column] == variable.levels[-1])
    is_telling = table.notna() & (table != table.mode().reindex([0]).iloc[0])
    found: list[list[tuple[float, Lookup]]] = [[] for _ in variables]
    for source in range(len(variables)):
        keys = table[source].value_counts().head(_MOST_KEYS)
        keys = keys.index[keys >= FEWEST_ROWS_FOR_A_LABEL]
        if len(keys) < 2:
            continue
        by_key = table[source].where(table[source].isin(keys))
        groups = table.groupby(by_key)
        entries, is_frequent = groups.min(), groups.count() >= FEWEST_ROWS_FOR_A_LABEL
        is_fixed = is_frequent & (entries == groups.max())
        explained = (is_telling.groupby(by_key).sum() * is_fixed).sum()
        cover = explained / is_telling.sum().clip(lower=1)
        is_target = (cover >= 0.3) & (explained >= FEWEST_BREAKS) & (cover.index != source)
        for target in cover.index[is_target]:
            fixed = entries[target][is_fixed[target]]
            # Where other keys vary, some of these are constant by luck.
            share = 1.0 if is_fixed[target].equals(is_frequent[target]) else 0.9
            lookup = Lookup(target, [source], fixed.index.to_numpy(), fixed.to_numpy(), share)
            found[target].append((cover[target], lookup))
    for own in found:
        own.sort(key=lambda pair: -pair[0])
        yield from (lookup for _, lookup in own[:_GUESSES_A_COLUMN])


def find_bands(values: Floats, variables: Sequence[Variable]) -> Iterator[Bands]:
    """Columns each of whose few values goes with one range of a number, as a flag past a limit."""
    table = pd.DataFrame(values)
    numbers = table[[at for at, each in enumerate(variables) if isinstance(each, Numbers)]]
    n_distinct = table.nunique()
    for target in n_distinct.index[n_distinct.between(2, _MOST_BANDS)]:
        groups = numbers.loc[:, n_distinct > n_distinct[target]].groupby(table[target])
        lows, highs, counts = groups.min(), groups.max(), groups.count()
        is_frequent = counts.min() >= FEWEST_ROWS_FOR_A_LABEL
        for source in counts.columns[is_frequent & (counts.sum() - counts.max() >= FEWEST_BREAKS)]:
            entries = lows[source].sort_values().index
            ends, starts = highs[source][entries].to_numpy(), lows[source][entries].to_numpy()
            if (ends[:-1] < starts[1:]).all():
                cuts = (ends[:-1] + starts[1:]) / 2
                yield Bands(int(target), [int(source)], cuts, entries.to_numpy(), 1.0)


def find_copies(values: Floats, variables: Sequence[Variable]) -> Iterator[Formula]:
    """Columns that equal another far more often than by chance, as a payment does its bill."""
    numeric = [at for at, variable in enumerate(variables) if isinstance(variable, Numbers)]
    numeric = [at for at in numeric if len(np.unique(values[:_MOST_ROWS, at])) > 3]  # no flags
    some = values[:_MOST_ROWS, numeric]
    for at, target in enumerate(numeric):
        own = some[:, [at]]
        surplus = (some == own).mean(0) - (np.roll(some, 1, 0) == own).mean(0)
        surplus[at] = 0.0
        for other in np.argsort(-surplus)[:_GUESSES_A_COLUMN]:
            if surplus[other] >= max(_SHARE_OF_COPIES, 2 * FEWEST_BREAKS / len(some)):
                yield Formula(target, [numeric[other]], [False, False], np.ones(1), 0.0)
