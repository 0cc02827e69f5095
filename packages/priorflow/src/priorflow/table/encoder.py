"""From a DataFrame to standardised numbers and category codes, by what the training rows held."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Indices, Plain
from priorflow.table.columns import CategoryColumn, Column, Features, NumberColumn, Signal
from priorflow.table.familiarity import Cause, Familiarity, new_cells
from priorflow.table.kinds import KINDS
from priorflow.table.rows import Novelty, Rows
from priorflow.table.text import TextColumn

_MOST_NAMES_LISTED = 20
_FEW_GAPS, _SMALL_SHARE_OF_GAPS, _SHARE_WITH_RARE_GAPS = 10, 0.05, 0.01
_ROWS_FOR_A_RIDGE, _COLUMNS_FOR_A_RIDGE = 20_000, 500


@dataclass(frozen=True)
class Encoder(Plain, tag="columns"):
    """The columns of use (numbers, categories, then texts), and the training rows' region.

    `shows_gaps` says, for each of the `names`, whether a gap in it is nothing unusual.
    """

    columns: list[Column]
    familiarity: Familiarity
    shows_gaps: NDArray[np.bool_] | None
    most_flags: int

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, kinds: dict[str, str], signal: Signal, times: Any = None
    ) -> tuple["Encoder", Rows]:
        """Learn from training rows, and encode them. Warns of each column that is left out.

        With the rows' `times`, (N,), a row is not unfamiliar just because it is later.
        """
        columns: list[Column] = []
        features: list[Features] = []
        left_out: dict[str, list[str]] = {}
        turns = {name: KINDS[kind].turn_for(frame[name]) for name, kind in kinds.items()}
        for name in sorted(kinds, key=turns.__getitem__):
            kind, (_, learns_from_targets) = KINDS[kinds[name]], turns[name]
            own = signal._replace(values=signal.values[:, : kind.most_signals])
            if learns_from_targets:
                others = slice(sum(not isinstance(column, TextColumn) for column in columns))
                own = _unexplained(own, _gather(columns[others], features[others], len(frame)))
            column, (numbers, codes, novelty) = kind.fit(frame[name], own)
            if column is None:
                left_out.setdefault(kind.why_left_out, []).append(repr(name))
                continue
            columns.append(column)
            features.append(Features([n.astype(np.float32) for n in numbers], codes, novelty))
        for reason, names in left_out.items():
            for start in range(0, len(names), _MOST_NAMES_LISTED):
                listed = ", ".join(names[start : start + _MOST_NAMES_LISTED])
                warnings.warn(f"left out of the model ({reason}): {listed}", stacklevel=2)
        rows = _gather(columns, features, len(frame))
        n_values = max(1, sum(len(c.transforms) for c in columns if isinstance(c, NumberColumn)))
        values, sources = rows.numbers[:, :n_values], _sources(columns)[:n_values]
        if times is None:
            familiarity = Familiarity.fit(values)
        else:
            familiarity = Familiarity.looking_ahead(values, rows.transforms, sources, times)
        n_gaps = np.count_nonzero(rows.novelty == Novelty.GAP, axis=0)
        shows_gaps = n_gaps >= min(_FEW_GAPS, _SMALL_SHARE_OF_GAPS * len(rows))
        # Gaps that are rare in each column may still be common in a row.
        n_as_rare = np.array([n_gaps[n_gaps <= own].sum() for own in n_gaps])
        shows_gaps |= n_as_rare > max(1, _SHARE_WITH_RARE_GAPS * len(rows))
        return cls(columns, familiarity, shows_gaps, rows.most_flags), rows

    @cached_property
    def sources(self) -> list[str | None]:
        """The column that each of the numbers, and then each of the codes, comes from."""
        return _sources(self.columns)

    @cached_property
    def names(self) -> list[str | None]:
        """The distinct `sources`, in the order of `Rows.novelty`."""
        return list(dict.fromkeys(self.sources))

    def owners(self, rows: Rows) -> Indices:
        """For each slot of `rows.table()`, its column among the `names`, then the exposure."""
        columns = {name: position for position, name in enumerate(self.names)}
        owners = [columns[source] for source in self.sources]
        owners += [] if rows.novelty is None else range(len(columns))
        return np.array(owners + [len(columns)] * (rows.exposure is not None))

    def encode(self, frame: pd.DataFrame) -> Rows:
        features = (column.encode(frame[column.name]) for column in self.columns)
        return replace(_gather(self.columns, features, len(frame)), most_flags=self.most_flags)

    def position(self, name: str) -> int:
        """Where a column stands in `sources`: a category by its code, a number by its value."""
        positions = [i for i, source in enumerate(self.sources) if source == name]
        if not positions:
            raise ValueError(f"X has no column {name!r} that varies")
        column = next(column for column in self.columns if column.name == name)
        return positions[-1 if isinstance(column, CategoryColumn) else 0]

    def causes(self, frame: pd.DataFrame) -> Iterator[Cause]:
        """Why rows are unfamiliar."""
        rows, n_values = self.encode(frame), len(self.familiarity.whitening)
        yield from self.familiarity.causes(rows.numbers[:, :n_values], self.sources)
        positions = {name: position for position, name in enumerate(self.names)}
        for column in self.columns:
            cells, position = frame[column.name], positions[column.name]
            is_new, novelty = column.is_new(cells), np.asarray(rows.novelty)[:, position]
            if self.shows_gaps is not None and not self.shows_gaps[position]:
                is_new = is_new | (novelty == Novelty.GAP)
            yield from new_cells(cells, is_new)
            yield Cause(column.name, "has a new kind of date", novelty == Novelty.ODD_DATE)


def _unexplained(signal: Signal, rows: Rows) -> Signal:
    """What a ridge on the other columns leaves, which would else drown a column's own signal."""
    some = slice(None, None, len(rows) // _ROWS_FOR_A_RIDGE + 1)
    inputs, values = rows.take(some).dense(), signal.values - signal.values.mean(0)
    centre = inputs.mean(0)
    inputs -= centre
    moments = inputs.T @ values[some]
    kept = np.argsort(-np.abs(moments).max(1), kind="stable")[:_COLUMNS_FOR_A_RIDGE]
    gram = inputs[:, kept].T @ inputs[:, kept] + np.eye(len(kept)) * (1 + len(kept) / 10)
    slopes = np.linalg.solve(gram, moments[kept])
    for start in range(0, len(rows), _ROWS_FOR_A_RIDGE):
        block = slice(start, start + _ROWS_FOR_A_RIDGE)
        values[block] -= (rows.take(block).dense() - centre)[:, kept] @ slopes
    return signal._replace(values=values)


def _sources(columns: list[Column]) -> list[str | None]:
    numbers: list[str | None] = [column.name for column in columns for _ in column.transforms]
    return [*(numbers or [None]), *(column.name for column in _coded(columns))]


def _coded(columns: list[Column]) -> list[Column]:
    """The columns that have codes, in the order of `Rows.codes`: categories first."""
    coded = (column for column in columns if column.n_levels)
    return sorted(coded, key=lambda column: not isinstance(column, CategoryColumn))


def _gather(columns: list[Column], features: Iterable[Features], n_rows: int) -> Rows:
    # A table in which no number varies gets a column of zeros.
    transforms = [each for column in columns for each in column.transforms] or [(0.0, 0.0)]
    coded = _coded(columns)
    numbers = np.zeros((n_rows, len(transforms)), np.float32)
    codes = np.zeros((n_rows, len(coded)), np.int32)
    number_slots = iter(numbers.T)
    code_slots = {column.name: slot for column, slot in zip(coded, codes.T, strict=True)}
    names = dict.fromkeys(_sources(columns))
    novelty = np.zeros((len(names), n_rows), np.uint8)
    novelty_slots = dict(zip(names, novelty, strict=True))
    for column, own in zip(columns, features, strict=True):
        for values in own.numbers:
            next(number_slots)[:] = values
        if own.codes is not None:
            code_slots[column.name][:] = own.codes
        novelty_slots[column.name][:] = own.novelty
    n_levels = [column.n_levels for column in coded]
    return Rows(numbers, codes, n_levels, np.array(transforms).T, novelty=novelty.T)
