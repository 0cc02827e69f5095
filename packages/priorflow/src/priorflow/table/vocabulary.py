"""The levels that a fitted model knows of a column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from priorflow.plain import Indices, Plain
from priorflow.table.schema import read_levels


@dataclass(frozen=True)
class Vocabulary(Plain):
    keys: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    def positions(self, column: pd.Series) -> Indices:
        """Each row's position among the `keys`, or -1."""
        codes, levels = read_levels(column)
        return np.array([self._positions.get(level, -1) for level in levels], np.intp)[codes]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in reversed(list(enumerate(self.keys)))}
