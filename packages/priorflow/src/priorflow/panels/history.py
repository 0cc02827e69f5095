"""A panel's training rows, and the scales on which the filter can follow them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from priorflow.panels.averaging import Tracks
from priorflow.panels.encoder import PanelRows
from priorflow.panels.layout import Layout
from priorflow.plain import Floats, Indices
from priorflow.table.rows import Rows

_SMALL_COUNT, _SPARSE_COUNT = 30.0, 10.0
_SOME_ZEROS, _MANY_ZEROS = 0.02, 0.1
_PRIOR_ROWS_FOR_ZEROS = 1.0
LARGEST_EFFECT = 8.0


class Link(NamedTuple):
    """How effects act: they add to an outcome, or else multiply it.

    Where they multiply, a series is followed as a ratio to them or, if it `is_log`, (S,), as that
    ratio's logarithm.
    """

    is_additive: bool
    is_log: Any

    @property
    def is_linear(self) -> bool:
        return self.is_additive or self.is_log.all()


def as_factors(effects: Floats) -> Floats:
    return np.exp(effects.clip(-LARGEST_EFFECT, LARGEST_EFFECT))


@dataclass(frozen=True)
class History:
    """One row for each series and step, in the order of the `layout`. `codes`, (S,), are the
    encoder's. With `is_whole`, the outcomes are whole numbers."""

    layout: Layout
    codes: Indices
    inputs: Rows
    y: Floats
    exposure: Floats
    weights: Floats
    is_whole: bool

    @classmethod
    def of(cls, rows: Rows, y: Floats, weights: Floats, period: int, is_whole: bool) -> "History":
        """Rows that share a series and a step count as one, with their mean outcome."""
        inputs, series, steps, exposure = PanelRows.of(rows)
        codes, series = np.unique(series, return_inverse=True)
        _, firsts, cells = np.unique(series * (np.ptp(steps) + 1) + steps, True, True)
        layout, totals = Layout(series[firsts], steps[firsts], period), np.bincount(cells, weights)
        y, exposure = (np.bincount(cells, weights * each) / totals for each in (y, exposure))
        weights = totals / np.bincount(cells)
        weights = np.round(weights / layout.means(weights)[layout.series], 9).clip(1e-9)
        return cls(layout, codes, inputs.take(firsts), y, exposure.round(12), weights, is_whole)

    @cached_property
    def is_amount(self) -> bool:
        """Whether effects could multiply it."""
        return bool(self.y.min() >= 0 and self.y.max() > 0)

    @cached_property
    def zero_shares(self) -> Floats:
        """(S,). A short series may yet show zeros, as the others do."""
        counts, is_zero = self.layout.counts, (self.y == 0) * (self.y.min() >= 0)
        n_zeros = self.layout.means(is_zero) * counts + _PRIOR_ROWS_FOR_ZEROS * is_zero.mean()
        return n_zeros / (counts + _PRIOR_ROWS_FOR_ZEROS)

    @cached_property
    def has_zeros(self) -> Any:
        shows_zeros = (self.layout.means(self.y == 0) > 0) & self.is_amount
        return shows_zeros | (self.zero_shares > _SOME_ZEROS)

    @cached_property
    def is_count(self) -> Any:
        """(S,): whole numbers, so small that zero matters."""
        is_small = self.has_zeros | (self.layout.means(self.y) < _SMALL_COUNT)
        return is_small & self.is_whole & bool(self.y.min() >= 0)

    @cached_property
    def is_sparse(self) -> Any:
        is_small = self.is_count & (self.layout.means(self.y) < _SPARSE_COUNT)
        return is_small | (self.zero_shares > _MANY_ZEROS)

    @cached_property
    def may_be_log(self) -> Any:
        return ~self.has_zeros & ~self.is_count & self.is_amount

    @property
    def log_link(self) -> Link:
        return Link(False, self.may_be_log)

    def plain_link(self, is_additive: bool) -> Link:
        return Link(is_additive, np.zeros(len(self.codes), bool))

    def sizes(self, link: Link, effects: Floats) -> Floats:
        """(N,): what each outcome is divided by."""
        if link.is_additive:
            return self.exposure
        return self.exposure * np.where(link.is_log[self.layout.series], 1.0, as_factors(effects))

    def tracks(self, link: Link, effects: Floats) -> Tracks:
        """The series, with the `effects`, (N,), taken out."""
        layout, sizes = self.layout, self.sizes(link, effects)
        values, is_log = self.y / sizes, link.is_log[layout.series]
        values[is_log] = np.log(values[is_log])
        values -= effects * (is_log | link.is_additive)
        # Sizes that hardly vary are not worth the covariance that each series would then need.
        relative = sizes / layout.means(sizes)[layout.series]
        reach = np.where(self.is_sparse | (np.ptp(self.exposure) > 0), 1, 3)
        varies = layout.means(np.abs(np.log2(relative)) > reach[layout.series]) > 0.02
        precisions = self.weights * np.where(varies[layout.series], relative, 1.0)
        return Tracks(layout, values, precisions, self.is_sparse, link.is_log)

    def log_jacobians(self, link: Link, effects: Floats) -> Floats:
        """(S,): what takes a log-likelihood of the tracks to one of the outcomes."""
        is_log = link.is_log[self.layout.series]
        logs = -np.log(np.where(is_log, self.y, self.sizes(link, effects)))
        return self.layout.means(logs) * self.layout.counts - logs[self.layout.firsts]

    def gains(self, link: Link, tracks: Tracks) -> Floats:
        """(S,): how far a track moves for one unit of an effect."""
        levels = self.layout.means(tracks.values, tracks.precisions)
        return np.where(link.is_log | link.is_additive, 1.0, levels)
