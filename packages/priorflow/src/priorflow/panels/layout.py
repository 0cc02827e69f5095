"""Rows of many series, laid out side by side for the filter."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from priorflow.plain import Floats, Indices

_MOST_SERIES_IN_A_BLOCK = 128


class Block(NamedTuple):
    """B `series`, each from its own first step. `rows`, (T, B), are -1 at a gap or past the end."""

    series: Indices
    rows: Indices
    lengths: Indices

    def of(self, values: Any) -> Floats:
        """(T, B), from the rows' (N,), with zeros at the gaps."""
        return np.where(self.rows >= 0, values[self.rows], 0.0)

    def shared(self, precisions: Floats) -> tuple[Floats, Indices]:
        """The distinct patterns of the rows' `precisions`, (T, patterns), and each series' own."""
        is_past = np.arange(len(self.rows))[:, None] >= self.lengths
        each = np.where(is_past, 1.0, self.of(precisions))
        distinct: dict[bytes, int] = {}
        patterns = np.array([distinct.setdefault(own.tobytes(), len(distinct)) for own in each.T])
        return each[:, np.unique(patterns, return_index=True)[1]], patterns


@dataclass(frozen=True)
class Layout:
    """Each row's `series`, from 0, and its step, (N,). Rows are sorted by both, and distinct."""

    series: Indices
    steps: Indices
    period: int

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.series)

    @cached_property
    def firsts(self) -> Indices:
        """Each series' first row."""
        return self.counts.cumsum() - self.counts

    @cached_property
    def ends(self) -> Indices:
        """Each series' last step."""
        return self.steps[self.firsts + self.counts - 1]

    def means(self, values: Any, weights: Any = None) -> Floats:
        """(S,), from (N,)."""
        if weights is None:
            return np.bincount(self.series, values) / self.counts
        totals = np.bincount(self.series, weights, len(self.counts))
        return np.bincount(self.series, values * weights) / np.maximum(totals, 1e-300)

    @property
    def lengths(self) -> Indices:
        """Each series' number of steps, gaps included."""
        return self.ends - self.steps[self.firsts] + 1

    def rows_at(self, series: Indices, steps: Indices) -> Indices:
        """The row of each of the `series` at its one of the `steps`, or -1."""
        span = np.ptp(self.steps) + 1
        found = np.searchsorted(self.series * span + self.steps, series * span + steps)
        found = found.clip(max=len(self.steps) - 1)
        return np.where((self.series[found] == series) & (self.steps[found] == steps), found, -1)

    def some(self, n_rows: int) -> Indices:
        """Series from all over the panel, with about so many rows."""
        shuffled = np.random.default_rng(0).permutation(len(self.counts))
        return np.sort(shuffled[: np.searchsorted(self.counts[shuffled].cumsum(), n_rows) + 1])

    def blocks(self, series: Indices | None = None, most_cells: int = 2_000_000) -> Iterator[Block]:
        """Of some `series` or all. Those of a block have like lengths."""
        starts, lengths = self.steps[self.firsts], self.lengths
        series = np.arange(len(lengths)) if series is None else series
        series = series[np.argsort(lengths[series], kind="stable")]
        while len(series):
            most = most_cells // lengths[series[:_MOST_SERIES_IN_A_BLOCK]].max()
            own, series = np.split(series, [np.clip(most, 1, _MOST_SERIES_IN_A_BLOCK)])
            counts = self.counts[own]
            columns = np.repeat(np.arange(len(own)), counts)
            rows = np.arange(len(columns)) + (self.firsts[own] - counts.cumsum() + counts)[columns]
            table = np.full((lengths[own].max(), len(own)), -1)
            table[self.steps[rows] - starts[own][columns], columns] = rows
            yield Block(own, table, lengths[own])
