"""One column as a density model sees it, and the way back to values like the user's.

A cell has a discrete *state*, which gets a probability, and perhaps a *coordinate*, which gets a
density. Categories, gaps and often repeated values are states, so no density has to spike on them.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from priorflow.density.support import EVERYWHERE, Limits, SupportMap
from priorflow.plain import Floats, Plain
from priorflow.table.schema import read_days, read_levels, read_numbers
from priorflow.table.vocabulary import Vocabulary
from priorflow.target.target import Target, detect_grid_step

States = NDArray[np.intp]

# Levels too rare to learn from share one state, and split its probability by their counts.
MAX_LEVELS, _LEVEL_ROWS, _LEVEL_SHARE = 200, 20, 0.02
_ATOM_SHARE, _ATOM_ROWS = 0.02, 5
_SECONDS_OF_PANDAS_DATES, _SECONDS_OF_YEARS_1_TO_9999 = 9e9, (-62135596800, 253402300799)
_VALUES_FOR_A_SCALE = 10


class EncodedColumn(NamedTuple):
    """A column's encoded cells. `offset` takes the model's score to the column's own units."""

    states: States  # -1: none that training knew
    offset: Floats
    edges: Floats | None = None  # (N, 2) around the coordinate; NaN where a cell has none


def log_novelty(is_new: NDArray[np.bool_], n_rows: int) -> Floats:
    """The rule of succession: what was never seen gets one part in `n_rows + 1`."""
    return np.log(np.where(is_new, 1, n_rows) / (n_rows + 1))


@dataclass(frozen=True)
class Category(Plain, tag="density.category"):
    """`levels`, commonest first, with each one's count and its spelling in the user's table.

    A level that few rows carry is known by its hash, and drawn under a made-up label.
    """

    levels: Vocabulary
    labels: list[Any]
    counts: list[int]
    is_pandas_category: bool
    n_states: int

    has_coordinate = False

    @classmethod
    def fit(cls, column: pd.Series) -> "Category":
        codes, levels = read_levels(column)
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        vocabulary, order = Vocabulary.fit(levels, counts)
        enough = min(_LEVEL_ROWS, max(2, _LEVEL_SHARE * len(codes)))
        n_own = min(int(np.count_nonzero(counts >= enough)), MAX_LEVELS)
        return cls(
            vocabulary,
            _with_stand_ins([_label(v) for v in column.iloc[firsts[order]]], len(vocabulary.keys)),
            counts[order].tolist(),
            isinstance(column.dtype, pd.CategoricalDtype),
            min(n_own + 1, len(levels)),
        )

    def encode(self, column: pd.Series) -> EncodedColumn:
        positions = self.levels.positions(column)
        pooled, is_new = self.n_states - 1, positions < 0
        log_shares = np.concatenate([np.zeros(pooled), np.log(self._pool_shares()), [0.0]])
        offset = log_shares[positions] + log_novelty(is_new, sum(self.counts))
        return EncodedColumn(np.minimum(positions, pooled), offset)

    def decode(self, states: States, z: Floats | None, rng: np.random.Generator) -> pd.Series:
        shares, in_pool = self._pool_shares(), states == self.n_states - 1
        return self.write(states + in_pool * rng.choice(len(shares), len(states), p=shares))

    def write(self, positions: States) -> pd.Series:
        """The labels of the levels at these positions."""
        labels = pd.Series(self.labels, dtype=float if self.labels == [None] else object)
        labels = labels.infer_objects()
        return (labels.astype("category") if self.is_pandas_category else labels).iloc[positions]

    def _pool_shares(self) -> Floats:
        counts = np.array(self.counts[self.n_states - 1 :], float)
        return counts / counts.sum()


def _with_stand_ins(labels: list[Any], n_common: int) -> list[Any]:
    """The labels after the first `n_common`, made up in their own type. Yes and no tell nothing."""
    common, rare = labels[:n_common], labels[n_common:]
    are_numbers = not any(isinstance(label, str) for label in labels)
    taken = set(common)
    names = (-n if are_numbers else f"rare level {n}" for n in itertools.count(1))
    unused = (name for name in names if name not in taken)
    return common + [own if isinstance(own, bool | None) else next(unused) for own in rare]


def _label(value: Any) -> Any:
    """`value` in a form that a model file holds."""
    if pd.isna(value) is True:
        return None
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)


@dataclass(frozen=True)
class Quantity(Plain, tag="density.quantity"):
    """Numbers, or dates as days. Its states are its `atoms`, then a gap, then any other value.

    The last two exist only if training showed them. Other values have a coordinate, by
    `support_map` if there is one, and then by `scale`.
    """

    form: str  # "float", "integer", "duration" or "date"
    time_zone: str | None
    scale: Target
    atoms: list[float]
    has_gaps: bool
    has_coordinate: bool
    decimals: int | None
    extremes: tuple[float, float]
    n_rows: int
    support: Limits
    support_map: SupportMap | None
    largest_coordinate: float = 1e6

    @classmethod
    def fit(cls, column: pd.Series, kind: str, support: Limits) -> "Quantity":
        form = "integer" if types.is_integer_dtype(column) else "float"
        if kind == "date" or types.is_timedelta64_dtype(column):
            form = "date" if kind == "date" else "duration"
        values = _read(column, form)
        present = values[~np.isnan(values)]
        distinct, counts = np.unique(present, return_counts=True)
        step = detect_grid_step(present)
        is_atom = (counts >= max(_ATOM_ROWS, _ATOM_SHARE * len(present))) | (len(distinct) == 1)
        atoms = distinct[is_atom & (step is None)]
        others = present[~np.isin(present, atoms)]
        basis = others if len(distinct) - len(atoms) >= _VALUES_FOR_A_SCALE else present
        basis = basis if len(basis) else np.zeros(1)
        # The outer bins of a grid would stretch to infinity, so there the draws are only clipped.
        support_map = SupportMap.fit(basis, support) if step is None else None
        images = basis if support_map is None else support_map.to_line(basis)[0]
        zone = getattr(column.dtype, "tz", None)
        return cls(
            form=form,
            time_zone=None if zone is None else str(zone),
            scale=Target.fit(images, step, EVERYWHERE),
            atoms=atoms.tolist(),
            has_gaps=len(present) < len(values),
            has_coordinate=len(others) > 0,
            decimals=next((d for d in range(7) if (distinct.round(d) == distinct).all()), None),
            extremes=(float(basis.min()), float(basis.max())),
            n_rows=len(values),
            support=support,
            support_map=support_map,
        )

    @property
    def n_states(self) -> int:
        return len(self.atoms) + self.has_gaps + self.has_coordinate

    def read(self, column: pd.Series) -> Floats:
        return _read(column, self.form)

    def encode(self, column: pd.Series) -> EncodedColumn:
        values = self.read(column)
        is_gap = np.isnan(values)
        states = pd.Index(self.atoms, dtype=float).get_indexer(values)
        is_other = (states < 0) & ~is_gap
        states[is_gap] = len(self.atoms) if self.has_gaps else -1
        states[is_other] = self.n_states - 1 if self.has_coordinate else -1

        images, log_slopes = values, np.zeros(len(values))
        if self.support_map is not None:
            images, log_slopes = self.support_map.to_line(values)
        log_slopes[(values < self.support[0]) | (values > self.support[1])] = -np.inf
        low, high, offset = self.scale.observe(np.where(is_other, images, self.scale.centre))[:3]
        offset = offset + np.where(is_other, log_slopes, 0.0)
        if self.scale.grid_step is not None:
            # A bin's mass is its width times the mean density over it.
            offset = offset + np.log(np.maximum(high - low, 1e-300))
        edges = np.stack([low, high], 1).clip(-self.largest_coordinate, self.largest_coordinate)
        if self.has_coordinate:
            edges = np.where(is_other[:, None], edges, np.nan)
            return EncodedColumn(states, offset * is_other, edges)
        # Training showed no value but the atoms, so any other gets a plain normal's density.
        offset = offset - 0.5 * (edges[:, 0] ** 2 + math.log(2 * math.pi))
        return EncodedColumn(states, offset * is_other + log_novelty(is_other, self.n_rows))

    def decode(self, states: States, z: Floats | None, rng: np.random.Generator) -> pd.Series:
        values = np.array([*self.atoms, np.nan, np.nan])[states]
        if z is not None:
            others = self.scale.snap(self.scale.to_y(z))
            if self.support_map is not None:
                others = self.support_map.from_line(others)
            if self.scale.grid_step is not None:
                # Flags and ratings end sharply, which a smooth density only approaches.
                others = others.clip(*self.extremes)
            others = others if self.decimals is None else others.round(self.decimals)
            values = np.where(states == self.n_states - 1, others.clip(*self.support), values)
        return self.write(values)

    def write(self, values: Floats) -> pd.Series:
        """The inverse of `read`."""
        if self.form == "date":
            seconds = (values * 86400).round().clip(*_SECONDS_OF_YEARS_1_TO_9999)
            dates = pd.Series(seconds.astype("datetime64[s]")).dt.tz_localize("UTC")
            if not (np.abs(seconds) > _SECONDS_OF_PANDAS_DATES).any():
                dates = dates.dt.as_unit("ns")
            return dates.dt.tz_convert(self.time_zone)
        if self.form == "duration":
            return pd.to_timedelta(pd.Series(values), unit="s")
        if self.form == "integer" and not (np.abs(values) >= 2.0**63).any():
            return pd.Series(values).astype("Int64" if self.has_gaps else "int64")
        return pd.Series(values)


def _read(column: pd.Series, form: str) -> Floats:
    return read_days(column) if form == "date" else read_numbers(column)
