"""Encoded rows, as every member gets them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorflow.plain import Floats

_MOST_FLAGS_A_COLUMN = 100


@dataclass(frozen=True)
class Rows:
    """`numbers`, (N, F), standardised, and `codes`, (N, C), from 1 to their column's `n_levels`.

    Levels are coded commonest first, and 0 is a rare or unseen one. A number is NaN only where it
    is missing in a column that had no gaps in training. `bends`, (2, F), is for `straight`.
    """

    numbers: NDArray[np.float32]
    codes: NDArray[np.int32]
    n_levels: list[int]
    bends: Floats

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Any) -> "Rows":
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def straight(self) -> Floats:
        """(N, F): the numbers without their long tails drawn in, so linear in the user's values."""
        shift, scale = self.bends
        return np.where(scale > 0, np.sinh(self.numbers * scale + shift), self.numbers)

    def flags(self) -> tuple[Floats, NDArray[np.intp]]:
        """A 0/1 column for each of the commonest levels, (N, L), and each one's column of codes."""
        counts = np.minimum(self.n_levels, _MOST_FLAGS_A_COLUMN).astype(np.intp)
        columns = np.repeat(np.arange(len(counts)), counts)
        levels = np.arange(len(columns)) - (counts.cumsum() - counts)[columns] + 1
        return (self.codes[:, columns] == levels).astype(np.float64), columns

    def dense(self) -> Floats:
        """The numbers and the flags side by side: a matrix for any scikit-learn model."""
        return np.hstack([self.numbers, self.flags()[0]])
