"""Each column's training values on their own, in a few points. No row can be put together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Novelty, Rows

_FEWEST_ROWS_A_POINT = 5
_MOST_POINTS_OF_LEVELS = 128
_N_SHUFFLES, _N_NEIGHBOURS = 24, 8


@dataclass(frozen=True)
class Typical(Plain, tag="typical_rows"):
    """For each column, its `points`, (G, its slots), and their `shares`, (G,), of the rows.

    `owners` gives the column of each slot of `Rows.table`, and `layout` is rows of none.
    """

    layout: Rows
    owners: Indices
    points: list[Floats]
    shares: list[Floats]

    @classmethod
    def fit(
        cls, rows: Rows, owners: Indices, weights: Floats, n_points: int, is_used: Any = None
    ) -> "Typical":
        """`is_used`, (N, columns), picks the rows that speak for each column."""
        table, are_numbers = np.nan_to_num(rows.table()), rows.are_numbers()
        points, shares = [], []
        for column, slots in enumerate(slots_of(owners)):
            used = slice(None) if is_used is None else is_used[:, column]
            own_numbers = int(are_numbers[slots].sum())
            own = _points(table[:, slots][used], weights[used], own_numbers, n_points)
            points.append(own[0])
            shares.append(own[1])
        return cls(rows.take([]), owners, points, shares)

    @cached_property
    def slots(self) -> list[Indices]:
        return slots_of(self.owners)

    def picks(self, n_rows: int) -> Indices:
        """(n_rows, columns): points that run evenly through each column, in unrelated orders."""
        rng, levels = np.random.default_rng(0), (np.arange(n_rows) + 0.5) / n_rows
        orders = np.empty((len(self.points), n_rows))
        for column in range(len(orders)):
            # Among so few rows, a single shuffle would often tie two columns together.
            tried = rng.permuted(np.tile(levels, (_N_SHUFFLES, 1)), axis=1)
            neighbours = orders[max(0, column - _N_NEIGHBOURS) : column]
            ties = (tried - 0.5) @ (neighbours - 0.5).T
            orders[column] = tried[(ties**2).sum(1).argmin()]
        pairs = zip(self.shares, orders, strict=True)
        return np.stack([shares.cumsum()[:-1].searchsorted(order) for shares, order in pairs], 1)

    def table(self, picks: Indices) -> Floats:
        """The rows that `picks` stand for, as `Rows.table` has them."""
        table = np.empty((len(picks), len(self.owners)))
        for slots, points, own in zip(self.slots, self.points, picks.T, strict=True):
            table[:, slots] = points[own]
        return table


def slots_of(owners: Indices) -> list[Indices]:
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])


def _points(
    values: Floats, weights: Floats, n_numbers: int, n_points: int
) -> tuple[Floats, Floats]:
    """Slices of the sorted `values`, (N, slots), whose first `n_numbers` slots are numbers.

    A value that many rows share is a slice of its own, so a rare flag keeps its exact share.
    """
    # A code that takes few values, such as a gap's, sorts first, and no slice crosses it.
    sorts = values[:, -1] if 0 < n_numbers < values.shape[1] else np.zeros(len(values))
    sorts = sorts if np.ptp(sorts) < len(Novelty) else np.zeros(len(values))
    order = np.lexsort([*values.T[::-1], sorts])
    values, weights, sorts = values[order], weights[order], sorts[order]
    firsts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).any(1)))
    starts = firsts
    if len(firsts) > (2 if n_numbers else _MOST_POINTS_OF_LEVELS):
        counts = np.diff(firsts, append=len(values))
        capped = np.minimum(counts, len(values) / n_points)
        size = max(capped.sum() / n_points, _FEWEST_ROWS_A_POINT)
        slices, is_heavy = (capped.cumsum() - capped / 2) // size, counts >= size
        is_cut = (np.diff(slices) > 0) | (np.diff(sorts[firsts]) > 0) | is_heavy[1:] | is_heavy[:-1]
        starts = firsts[np.append(True, is_cut)]
    masses, sizes = np.add.reduceat(weights, starts), np.diff(starts, append=len(values))
    # The golden ratio keeps the picks out of step with a cycle, such as a date's week.
    within = (np.arange(len(starts)) * 0.618034 + 0.5) % 1
    points = values[starts + (within * sizes).astype(np.intp)]
    if n_numbers == 1:
        points[:, 0] = np.add.reduceat(values[:, 0] * weights, starts) / masses
    return points.astype(np.float32), masses / masses.sum()
