"""From a whole table to the tensors that a density model scores, and back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from priorflow.density.columns import Category, Quantity
from priorflow.density.support import EVERYWHERE, Limits
from priorflow.plain import Plain
from priorflow.table.familiarity import OUT_OF_RANGE, Cause, new_cells


class EncodedRows(NamedTuple):
    """N rows with S columns that have several states, and D that have a coordinate."""

    states: Tensor  # (N, S)
    low: Tensor  # (N, D): NaN for a cell without a coordinate
    width: Tensor  # (N, D): of its bin on a grid, else zero
    offset: Tensor  # (N,)

    def take(self, rows: Tensor | slice) -> "EncodedRows":
        return EncodedRows(*(part[rows] for part in self))

    def to(self, device: str, dtype: torch.dtype) -> "EncodedRows":
        return EncodedRows(*(t.to(device, dtype if t.is_floating_point() else None) for t in self))


@dataclass(frozen=True)
class TableCodec(Plain, tag="density.table"):
    columns: dict[str, Category | Quantity]

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, kinds: dict[str, str], supports: dict[str, Limits]
    ) -> "TableCodec":
        def fitted(name: str, kind: str) -> Category | Quantity:
            if kind == "categorical":
                return Category.fit(frame[name])
            return Quantity.fit(frame[name], kind, supports.get(name, EVERYWHERE))

        return cls({name: fitted(name, kind) for name, kind in kinds.items()})

    @property
    def state_counts(self) -> list[int]:
        return [column.n_states for column in self.columns.values() if column.n_states > 1]

    @property
    def n_coordinates(self) -> int:
        return sum(column.has_coordinate for column in self.columns.values())

    def encode(self, frame: pd.DataFrame) -> EncodedRows:
        states = np.empty((len(frame), len(self.state_counts)), np.int64)
        low, width = np.empty((2, len(frame), self.n_coordinates))
        offset = np.zeros(len(frame))
        state_slots, coordinate_slots = iter(states.T), zip(low.T, width.T, strict=True)
        for name, column in self.columns.items():
            cells = column.encode(frame[name])
            offset += cells.offset
            if column.n_states > 1:
                next(state_slots)[:] = cells.states
            if cells.edges is not None:
                lows, widths = next(coordinate_slots)
                lows[:], widths[:] = cells.edges[:, 0], cells.edges[:, 1] - cells.edges[:, 0]
        return EncodedRows(*map(torch.from_numpy, (states, low, width, offset)))

    def causes(self, frame: pd.DataFrame) -> Iterator[Cause]:
        """The levels, gaps and values of a sort that training never showed, or that cannot be."""
        for name, column in self.columns.items():
            cells = column.encode(frame[name])
            yield from new_cells(frame[name], cells.states < 0)
            yield Cause(name, OUT_OF_RANGE, np.isneginf(cells.offset))

    def decode(self, states: Tensor, coordinates: Tensor, rng: np.random.Generator) -> pd.DataFrame:
        state_slots, coordinate_slots = iter(states.numpy().T), iter(coordinates.numpy().T)
        decoded = {}
        for name, column in self.columns.items():
            own = next(state_slots) if column.n_states > 1 else np.zeros(len(states), np.intp)
            z = next(coordinate_slots) if column.has_coordinate else None
            decoded[name] = column.decode(own, z, rng).reset_index(drop=True)
        return pd.DataFrame(decoded)
