"""The levels that a fitted model knows of a column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Indices, Plain
from priorflow.table.levels import key_checksums
from priorflow.table.schema import read_levels

FEWEST_ROWS_FOR_A_LABEL = 5


@dataclass(frozen=True)
class Vocabulary(Plain, tag="levels"):
    """The `keys` of the common levels, and after them the `hashes` of those that few rows carry."""

    keys: list[str]
    hashes: NDArray[np.int64] | None = field(default=None, kw_only=True)

    @classmethod
    def fit(cls, levels: Sequence[str], counts: Indices) -> tuple["Vocabulary", Indices]:
        """The vocabulary, commonest first, and where each of its levels stands in `levels`."""
        hashes = _hashes(levels)
        is_common = counts >= FEWEST_ROWS_FOR_A_LABEL
        # In the rows' order, the rare levels of different columns would line up as rows again.
        order = np.lexsort([np.where(is_common, 0, hashes), -counts])
        common, rare = np.split(order, [np.count_nonzero(is_common)])
        return cls([levels[i] for i in common], hashes=hashes[rare]), order

    def __len__(self) -> int:
        return len(self.keys) + (0 if self.hashes is None else len(self.hashes))

    def positions(self, column: pd.Series) -> Indices:
        """Each row's position in the vocabulary, or -1."""
        codes, levels = read_levels(column)
        positions = np.array([self._positions.get(level, -1) for level in levels], np.intp)
        others = np.flatnonzero(positions < 0)
        if len(others) and len(self) > len(self.keys):
            found = self._index.get_indexer(_hashes([levels[i] for i in others]))
            positions[others] = np.where(found < 0, -1, len(self.keys) + found)
        return positions[codes]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in reversed(list(enumerate(self.keys)))}

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.hashes)


def _hashes(levels: Sequence[str]) -> NDArray[np.int64]:
    return key_checksums(levels, 8).view(np.int64)
