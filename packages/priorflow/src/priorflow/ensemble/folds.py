"""Every split that a fit makes of its rows."""

from dataclasses import dataclass, replace

import numpy as np

from priorflow.members.task import Fold
from priorflow.plain import Indices

_MOST_FOLDS = 10
# A fold need hold no more rows than these to judge by, and the rest are better spent on training.
_MOST_HELD_ROWS, _MOST_HELD_VALUES = 4000, 500_000


@dataclass(frozen=True)
class Splitter:
    """Splits rows at random, giving each part its share of each of the `strata`, (N,), if any."""

    fraction: float
    rng: np.random.Generator
    strata: Indices | None = None

    def among(self, rows: Indices) -> "Splitter":
        """The splitter of a table that has only `rows`."""
        return self if self.strata is None else replace(self, strata=self.strata[rows])

    def hold_out(self, rows: Indices) -> Fold:
        """Set `fraction` of the `rows` aside."""
        held, training = np.split(self._shuffled(rows), [self._n_held(len(rows))])
        return Fold(np.sort(training), np.sort(held))

    def folds(self, rows: Indices) -> list[Fold]:
        """As many folds as there are disjoint sets of `fraction` of the `rows` to hold out."""
        order, size = self._shuffled(rows), self._n_held(len(rows))
        n_folds = max(1, min(int(1 / self.fraction + 1e-9), _MOST_FOLDS, len(rows)))
        size = min(size, self._most_held())
        sets = np.array_split(order[: n_folds * size], n_folds)
        return [Fold(np.setdiff1d(rows, held), held) for held in sets]

    def given(self, rows: Indices, held: Indices) -> list[Fold]:
        """The one fold of rows that came for validation."""
        return [Fold(rows, self.rng.permutation(held)[: self._most_held()])]

    def parts(self, rows: Indices) -> Indices:
        """A part for each of the `rows`, for what is learned from the targets of the others."""
        return self.rng.integers(_MOST_FOLDS, size=len(rows))

    def _n_held(self, n_rows: int) -> int:
        return min(max(1, round(n_rows * self.fraction)), n_rows - 1)

    def _most_held(self) -> int:
        n_strata = 1 if self.strata is None else int(self.strata.max()) + 1
        return min(_MOST_HELD_ROWS, _MOST_HELD_VALUES // n_strata)

    def _shuffled(self, rows: Indices) -> Indices:
        """A random order, every stretch of which has each stratum's share."""
        rows = self.rng.permutation(rows)
        if self.strata is None:
            return rows
        rows = rows[np.argsort(self.strata[rows], kind="stable")]
        strata = self.strata[rows]
        counts = np.bincount(strata)
        ranks = np.arange(len(rows)) - (counts.cumsum() - counts)[strata]
        return rows[np.argsort((ranks + self.rng.random(len(counts))[strata]) / counts[strata])]
