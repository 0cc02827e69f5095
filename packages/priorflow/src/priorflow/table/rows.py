"""Encoded rows, as every member gets them."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorflow.plain import Floats, Indices, Plain


class Novelty(IntEnum):
    """The sorts of cell that training may have shown too seldom to learn from."""

    NONE = 0
    GAP = 1
    NEW_LEVEL = 2
    LONE_LEVEL = 3  # with a row or two
    RARE_LEVEL = 4
    ODD_DATE = 5


@dataclass(frozen=True)
class Rows(Plain, tag="encoded_rows"):
    """`numbers`, (N, F), standardised, and `codes`, (N, C), from 1 to their column's `n_levels`.

    Levels are coded commonest first, and 0 is a rare or unseen one. A number is NaN only where it
    is missing in a column that had no gaps in training. `transforms`, (2, F), is for `straight`.
    `exposure` and the codes of `groups`, (N,), are no features, nor is the `Novelty` of each cell,
    `novelty`, (N, columns). A column has at most `most_flags` of the `flags`.
    """

    numbers: NDArray[np.float32]
    codes: NDArray[np.int32]
    n_levels: list[int]
    transforms: Floats = field(metadata={"tag": "bends"})
    exposure: Floats | None = None
    groups: Indices | None = None
    novelty: NDArray[np.uint8] | None = None
    most_flags: int = 100

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Any) -> "Rows":
        return replace(self, **{name: array[rows] for name, array in self._by_row().items()})

    def plus(self, *more: "Rows") -> "Rows":
        each = [rows._by_row() for rows in (self, *more)]
        joined: dict[str, Any] = {n: np.concatenate([own[n] for own in each]) for n in each[0]}
        return replace(self, **joined)

    def straight(self) -> Floats:
        """(N, F): the numbers without their long tails drawn in, so linear in the user's values."""
        shift, scale = self.transforms
        return np.where(scale > 0, np.sinh(self.numbers * scale + shift), self.numbers)

    def flags(self) -> tuple[Floats, NDArray[np.intp]]:
        """A 0/1 column for each of the commonest levels, (N, L), and each one's column of codes."""
        counts = np.minimum(self.n_levels, self.most_flags).astype(np.intp)
        columns = np.repeat(np.arange(len(counts)), counts)
        levels = np.arange(len(columns)) - (counts.cumsum() - counts)[columns] + 1
        return (self.codes[:, columns] == levels).astype(np.float64), columns

    def dense(self) -> Floats:
        """The numbers and the flags side by side: a matrix for any scikit-learn model."""
        return np.hstack([self.numbers, self.flags()[0]])

    def table(self) -> Floats:
        """(N, slots): the numbers, the codes, and any novelty and exposure, side by side."""
        return np.column_stack(list(self._in_table().values())).astype(np.float64, copy=False)

    def with_table(self, table: Floats) -> "Rows":
        """The rows, laid out as these are, that have that `table`."""
        arrays: dict[str, Any] = {"groups": None}
        for name, own in self._in_table().items():
            part, table = np.split(table, [own.shape[1] if own.ndim > 1 else 1], 1)
            arrays[name] = part.reshape(len(part), *own.shape[1:]).astype(own.dtype)
        return replace(self, **arrays)

    def are_numbers(self) -> NDArray[np.bool_]:
        """(slots,): which of the `table`'s are on a scale, and not codes."""
        parts = self._in_table().values()
        return np.concatenate([np.full(own.shape[1:] or 1, own.dtype.kind == "f") for own in parts])

    def _in_table(self) -> dict[str, Any]:
        return {name: array for name, array in self._by_row().items() if name != "groups"}

    def _by_row(self) -> dict[str, Any]:
        names = ("numbers", "codes", "novelty", "exposure", "groups")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
