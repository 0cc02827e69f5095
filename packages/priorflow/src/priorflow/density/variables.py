"""A column as the masked model sees it: one float a cell, with NaN for a gap."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import log_ndtr

from priorflow.density.columns import Category, Quantity, log_novelty
from priorflow.density.margins import Margin
from priorflow.density.support import EVERYWHERE, Limits
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.schema import are_gaps, read_levels
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL

_MOST_LABELS = 300
_MOST_NUMERIC_LEVELS, _SHARE_OF_A_LEVEL = 24, 0.01


class Reading(NamedTuple):
    """A column's cells, (N,) each. `offset` takes a log-probability to the column's own units."""

    values: Floats
    is_known: NDArray[np.bool_]  # False for a label or a gap that training never showed
    offset: Floats


@dataclass(frozen=True)
class Labels(Plain, tag="density.labels"):
    """A category's values are 0, 1, ..., and its rare levels share the last one.

    `codes` has the value of each of the category's levels, with −1 for the gap. `scores` place the
    values on a line, for the Gaussian copula.
    """

    codes: Indices
    has_pool: bool
    scores: Floats

    @classmethod
    def fit(cls, category: Category) -> "Labels":
        is_gap = np.zeros(len(category.counts) + 1, bool)
        is_gap[category.levels.positions(pd.Series([None]))] = True
        is_gap = is_gap[:-1]
        is_common = np.array(category.counts) >= FEWEST_ROWS_FOR_A_LABEL
        n_own = min(int(np.count_nonzero(is_common & ~is_gap)), _MOST_LABELS)
        codes = np.where(is_gap, -1, np.minimum(np.cumsum(~is_gap) - 1, n_own))
        return cls(codes, bool(codes.max() == n_own), np.zeros(codes.max() + 1))

    @property
    def levels(self) -> Floats:
        return np.arange(len(self.scores), dtype=float)

    @property
    def has_gaps(self) -> bool:
        return bool((self.codes < 0).any())

    def index(self, values: Floats) -> Floats:
        return values

    def interval(self, values: Floats) -> tuple[Floats, Floats]:
        return (self.scores[values.astype(np.intp)],) * 2

    def log_prob(self, category: Category, values: Floats) -> Floats:
        shares = np.bincount(self.codes + 1, category.counts) / sum(category.counts)
        return np.log(np.maximum(shares, 1e-9))[np.nan_to_num(values, nan=-1).astype(np.intp) + 1]

    def read(self, category: Category, cells: pd.Series) -> Reading:
        positions = category.levels.positions(cells)
        is_known = positions >= 0
        values = np.where(is_known & (self.codes[positions] >= 0), self.codes[positions], np.nan)
        offset = np.log(self._shares(category))[positions] * is_known
        offset += log_novelty(~is_known, sum(category.counts))
        if not self.has_gaps:
            offset[are_gaps(*read_levels(cells))] = 0.0
        return Reading(values, is_known, offset)

    def write(self, category: Category, values: Floats, rng: np.random.Generator) -> pd.Series:
        distinct, firsts = np.unique(self.codes, return_index=True)
        positions = firsts[np.searchsorted(distinct, np.nan_to_num(values, nan=-1))]
        if self.has_pool:
            pool, is_pooled = self.codes == distinct[-1], values == distinct[-1]
            shares = self._shares(category)[pool]
            positions[is_pooled] = rng.choice(np.flatnonzero(pool), is_pooled.sum(), p=shares)
        return category.write(positions)

    def _shares(self, category: Category) -> Floats:
        """Each level's share of the rows that have its value."""
        return category.counts / np.bincount(self.codes + 1, category.counts)[self.codes + 1]


@dataclass(frozen=True)
class Numbers(Plain, tag="density.numbers"):
    """Numbers, or dates as days. The network gives each of the `levels` a probability of its own.

    No training row lies outside `bounds`, and no row at all outside `support`.
    """

    margin: Margin
    levels: Floats
    gap_share: float
    is_discrete: bool  # whole numbers, or on a grid
    bounds: Limits
    support: Limits
    centre: float
    spread: float

    @classmethod
    def fit(cls, quantity: Quantity, cells: pd.Series) -> "Numbers":
        values = quantity.read(cells)
        values, gap_share = values[~np.isnan(values)], float(np.isnan(values).mean())
        if not len(values):
            values = np.zeros(1)
        margin = Margin.fit(values, *_lattice(quantity, values))
        _, firsts, counts = np.unique(margin.index(values), return_index=True, return_counts=True)
        enough = max(FEWEST_ROWS_FOR_A_LABEL, _SHARE_OF_A_LEVEL * len(values))
        commonest = np.argsort(-counts, kind="stable")[:_MOST_NUMERIC_LEVELS]
        levels = np.sort(values[firsts[commonest[counts[commonest] >= enough]]])
        is_closed = (counts[[0, -1]] >= FEWEST_ROWS_FOR_A_LABEL) | (len(counts) == 1)
        is_rating = quantity.scale.grid_step is not None and len(counts) <= _MOST_NUMERIC_LEVELS
        bounds = _bounds(values, is_closed | is_rating, margin.step)
        if quantity.form == "date" and not is_rating:
            bounds = EVERYWHERE
        bounds = max(bounds[0], quantity.support[0]), min(bounds[1], quantity.support[1])
        centre, spread = float(values.mean()), float(values.std()) or 1.0
        is_discrete = quantity.scale.grid_step is not None or quantity.form == "integer"
        is_discrete &= margin.is_rounded
        return cls(margin, levels, gap_share, is_discrete, bounds, quantity.support, centre, spread)

    @property
    def has_gaps(self) -> bool:
        return self.gap_share > 0

    def log_prob(self, quantity: Quantity, values: Floats) -> Floats:
        """Of `values` without regard to other columns, and before the reading's offset."""
        low, high = self.interval(np.nan_to_num(values))
        near, far = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
        of_values = near + np.log(np.maximum(-np.expm1(far - near), 1e-300))
        shares = np.where(np.isnan(values), self.gap_share, 1 - self.gap_share)
        return np.where(np.isnan(values), 0.0, of_values) + np.log(np.maximum(shares, 1e-9))

    def index(self, values: Floats) -> Floats:
        return self.margin.index(values)

    def interval(self, values: Floats) -> tuple[Floats, Floats]:
        return self.margin.interval(values)

    def read(self, quantity: Quantity, cells: pd.Series) -> Reading:
        values = quantity.read(cells)
        is_gap, atoms = np.isnan(values), np.array(quantity.atoms)
        offset = np.where(is_gap, 0.0, -math.log(self.margin.step))
        # An atom is scored by its mass. The rest of its step was never seen, and gets a sliver.
        is_near, is_atom = np.isin(self.index(values), self.index(atoms)), np.isin(values, atoms)
        offset[is_atom] = 0.0
        offset[is_near] += log_novelty(~is_atom[is_near], quantity.n_rows)
        offset[(values < self.support[0]) | (values > self.support[1])] = -np.inf
        return Reading(values, ~is_gap | self.has_gaps, offset)

    def write(self, quantity: Quantity, values: Floats, rng: np.random.Generator) -> pd.Series:
        if self.gap_share == 1:  # training showed no value to fill a gap with
            values = np.full(len(values), np.nan)
        if not self.margin.is_rounded and quantity.decimals is not None:
            values = values.round(quantity.decimals)
        return quantity.write(values.clip(*self.support))


Variable = Labels | Numbers


def _lattice(quantity: Quantity, values: Floats) -> tuple[float, float, bool]:
    """The origin and the step of the values, and whether they are rounded to it."""
    if (step := quantity.scale.grid_step) is not None:
        remainder = float(f"{values[0] - step * round(values[0] / step):.9g}")
        if abs(values[0]) > 1e12 * step:  # counted from zero, the steps would be lost in rounding
            return float(np.quantile(values, 0.5, method="lower")), step, True
        return (remainder if abs(remainder) > 1e-3 * step else 0.0), step, True
    distinct = np.unique(values)
    spread = float(np.subtract(*np.quantile(distinct, [0.75, 0.25]))) or abs(distinct[0]) or 1.0
    largest = float(np.abs(distinct).max())
    for step in (1, 1 / 86400) if quantity.form == "date" else 10.0 ** -np.arange(7):
        # The slack is for decimals that went through float32.
        slack = np.minimum(2e-7 * np.abs(distinct / step), 1e-3)
        is_whole = (np.abs(distinct / step - np.round(distinct / step)) <= slack).all()
        if is_whole and step > max(1e-9 * spread, 1e-14 * largest) and len(distinct) > 1:
            return 0.0, float(f"{step:.15g}"), True
    return 0.0, max(10.0 ** math.floor(math.log10(spread * 1e-4)), 1e-14 * largest), False


def _bounds(values: Floats, is_closed: NDArray[np.bool_], step: float) -> Limits:
    """The extremes where they are closed, or else a natural bound that no value crosses."""
    lowest, highest = float(values.min()), float(values.max())
    low = lowest if is_closed[0] else min(step, lowest) if lowest >= 0 else -math.inf
    ceilings = (top for top in (1.0, 100.0) if lowest >= 0 and 0.8 * top < highest <= top)
    return low, highest if is_closed[1] else next(ceilings, math.inf)
