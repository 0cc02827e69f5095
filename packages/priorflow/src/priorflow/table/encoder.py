"""From a DataFrame to standardised numbers and category codes, by what the training rows held."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Plain
from priorflow.table.columns import CategoryColumn, DateColumn, Features, NumberColumn, Signal
from priorflow.table.familiarity import Familiarity
from priorflow.table.rows import Rows
from priorflow.table.text import TextColumn

Column = NumberColumn | CategoryColumn | TextColumn
COLUMNS: dict[str, type[Column]] = {
    "numeric": NumberColumn,
    "date": DateColumn,
    "categorical": CategoryColumn,
    "text": TextColumn,
}
_SIGNALS_OF_A_CATEGORY = 4
_MOST_NAMES_LISTED = 20


@dataclass(frozen=True)
class Encoder(Plain):
    """The columns of use (numbers, categories, then texts), and the training rows' region."""

    columns: list[Column]
    familiarity: Familiarity

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, kinds: dict[str, str], signal: Signal
    ) -> tuple["Encoder", Rows]:
        """Learn from training rows, and encode them. Warns of each column that is left out."""
        columns: list[Column] = []
        features: list[Features] = []
        left_out: dict[str, list[str]] = {}
        leading = signal._replace(values=signal.values[:, :_SIGNALS_OF_A_CATEGORY])
        for name in sorted(kinds, key=lambda n: (kinds[n] == "text", kinds[n] == "categorical")):
            kind, own = COLUMNS[kinds[name]], leading
            if kind is TextColumn:
                others = [
                    pair
                    for pair in zip(columns, features, strict=True)
                    if not isinstance(pair[0], kind)
                ]
                own = _unexplained(
                    signal, _gather([c for c, _ in others], [f for _, f in others], len(frame))
                )
            column, (numbers, codes) = kind.fit(frame[name], own)
            if column is None:
                left_out.setdefault(kind.why_left_out, []).append(repr(name))
                continue
            columns.append(column)
            features.append(Features([n.astype(np.float32) for n in numbers], codes))
        for reason, names in left_out.items():
            for start in range(0, len(names), _MOST_NAMES_LISTED):
                listed = ", ".join(names[start : start + _MOST_NAMES_LISTED])
                warnings.warn(f"left out of the model ({reason}): {listed}", stacklevel=2)
        rows = _gather(columns, features, len(frame))
        n_values = sum(len(c.bends) for c in columns if isinstance(c, NumberColumn))
        return cls(columns, Familiarity.fit(rows.numbers[:, : max(1, n_values)])), rows

    @cached_property
    def sources(self) -> list[str | None]:
        """The column that each of the numbers, and then each of the codes, comes from."""
        numbers: list[str | None] = [column.name for column in self.columns for _ in column.bends]
        return [*(numbers or [None]), *(column.name for column in _coded(self.columns))]

    def encode(self, frame: pd.DataFrame) -> Rows:
        features = (column.encode(frame[column.name]) for column in self.columns)
        return _gather(self.columns, features, len(frame))

    def position(self, name: str) -> int:
        """Where a column stands in `sources`: a category by its code, a number by its value."""
        positions = [i for i, source in enumerate(self.sources) if source == name]
        if not positions:
            raise ValueError(f"X has no column {name!r} that varies")
        column = next(column for column in self.columns if column.name == name)
        return positions[-1 if isinstance(column, CategoryColumn) else 0]

    def is_unfamiliar(self, frame: pd.DataFrame) -> NDArray[np.bool_]:
        numbers = self.encode(frame).numbers[:, : len(self.familiarity.whitening)]
        is_unfamiliar = self.familiarity.is_outside(numbers)
        for column in self.columns:
            is_unfamiliar |= column.is_new(frame[column.name])
        return is_unfamiliar


def _unexplained(signal: Signal, rows: Rows) -> Signal:
    """What a ridge on the other columns leaves, which would else drown a text's own signal."""
    inputs, values = rows.dense(), signal.values - signal.values.mean(0)
    inputs -= inputs.mean(0)
    gram = inputs.T @ inputs + np.eye(inputs.shape[1]) * (1 + inputs.shape[1] / 10)
    return signal._replace(values=values - inputs @ np.linalg.solve(gram, inputs.T @ values))


def _coded(columns: list[Column]) -> list[Column]:
    """The columns that have codes, in the order of `Rows.codes`: categories first."""
    coded = (column for column in columns if column.n_levels)
    return sorted(coded, key=lambda column: not isinstance(column, CategoryColumn))


def _gather(columns: list[Column], features: Iterable[Features], n_rows: int) -> Rows:
    # A table in which no number varies gets a column of zeros.
    bends = [bend for column in columns for bend in column.bends] or [(0.0, 0.0)]
    coded = _coded(columns)
    numbers = np.zeros((n_rows, len(bends)), np.float32)
    codes = np.zeros((n_rows, len(coded)), np.int32)
    number_slots = iter(numbers.T)
    code_slots = {column.name: slot for column, slot in zip(coded, codes.T, strict=True)}
    for column, (own_numbers, own_codes) in zip(columns, features, strict=True):
        for values in own_numbers:
            next(number_slots)[:] = values
        if own_codes is not None:
            code_slots[column.name][:] = own_codes
    return Rows(numbers, codes, [column.n_levels for column in coded], np.array(bends).T)
