"""Every split that a fit makes of its rows. All follow the groups and the time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorflow.members.task import Fold
from priorflow.plain import Floats, Indices
from priorflow.recipe import Validation

_PARTS = 10


@dataclass(frozen=True)
class Splitter:
    """Splits N rows, at random unless `groups`, `times` or `given` folds say how.

    A random part has its share of each of the `strata`. All three arrays are (N,).
    """

    rules: Validation
    rng: np.random.Generator
    strata: Indices | None = None
    groups: Indices | None = None
    times: Floats | None = None
    given: Sequence[Fold] | None = None

    @property
    def relates_rows(self) -> bool:
        return self.groups is not None or self.times is not None

    def among(self, rows: Indices) -> "Splitter":
        """The splitter of a table that has only the sorted `rows`."""
        arrays = {n: getattr(self, n) for n in ("strata", "groups", "times")}
        narrowed = replace(self, **{n: a[rows] for n, a in arrays.items() if a is not None})
        if self.given is None:
            return narrowed
        given = [Fold(*(np.searchsorted(rows, p[np.isin(p, rows)]) for p in f)) for f in self.given]
        return replace(narrowed, given=given)

    def hold_out(self, rows: Indices) -> Fold:
        """Set the rules' fraction of the `rows` aside."""
        if self.relates_rows or self.given is not None:
            return self._structured(rows)[0]
        held, training = np.split(self._shuffled(rows), [self._n_held(len(rows))])
        return Fold(np.sort(training), np.sort(held))

    def conformal_folds(self, rows: Indices) -> list[Fold]:
        """A few groups or one period calibrate too roughly, so related rows take turns."""
        if not self.relates_rows:
            return [self.hold_out(rows)]
        if self.times is not None:
            return self._structured(rows)[::2]
        return replace(
            self, rules=replace(self.rules, fraction=1 / self.rules.conformal_folds)
        )._structured(rows)

    def folds(self, rows: Indices, event_share: float = 1.0) -> list[Fold]:
        """As many folds as there are disjoint sets of that fraction of the `rows` to hold out."""
        n_strata = 1 if self.strata is None else int(self.strata.max()) + 1
        rules = self.rules
        most_held = rules.most_held_rows / np.clip(event_share, rules.rarest_share, 1)
        most_held = int(min(most_held, rules.most_held_values / n_strata))
        if self.relates_rows or self.given is not None:
            is_large = len(rows) > rules.rows_for_all_folds
            n_folds = rules.folds_of_a_large_table if is_large else rules.most_folds
            folds = self._structured(rows)[:n_folds]
            return [Fold(f.training, self.rng.permutation(f.held)[:most_held]) for f in folds]
        order, size = self._shuffled(rows), min(self._n_held(len(rows)), most_held)
        n_folds = self._n_folds(len(rows))
        sets = np.array_split(order[: n_folds * size], n_folds)
        return [Fold(np.setdiff1d(rows, held, assume_unique=True), held) for held in sets]

    def parts(self, rows: Indices) -> Indices:
        """A part for each of the `rows`, for what is learned from the targets of the others."""
        if self.groups is not None:
            return self._deal(self.groups[rows], _PARTS)
        if self.times is not None:
            edges = np.quantile(self.times[rows], np.arange(1, _PARTS) / _PARTS)
            return np.searchsorted(edges, self.times[rows])
        return self.rng.integers(_PARTS, size=len(rows))

    def _structured(self, rows: Indices) -> list[Fold]:
        if self.given is not None:
            folds, need = list(self.given), "the given splits leave"
        elif self.times is not None:
            folds, need = self._forecasts(rows), "order_by leaves"
        else:
            assert self.groups is not None
            parts = self._deal(self.groups[rows], self._n_folds(len(rows)))
            folds = [Fold(rows[parts != part], rows[parts == part]) for part in np.unique(parts)]
            need = "the groups leave"
        folds = [fold for fold in folds if len(fold.training) > 1 and len(fold.held)]
        if not folds:
            raise ValueError(
                f"{need} no rows to validate on beside two to learn from, among the {len(rows):,} "
                "rows that this part of the model has, in which copies of a row count once"
            )
        return folds

    def _forecasts(self, rows: Indices) -> list[Fold]:
        assert self.times is not None
        times = self.times[rows]
        folds: list[Fold] = []
        parts = (
            None if self.groups is None else self._deal(self.groups[rows], len(self.rules.origins))
        )
        for turn, origin in enumerate(self.rules.origins):
            start, stop = np.quantile(
                times, [origin, min(1, origin + self.rules.fraction)], method="lower"
            )
            start = min(start, times[times < times.max()].max(initial=-np.inf))
            stop = max(stop, times[times > start].min())
            is_old, is_new = times <= start, (start < times) & (times <= stop)
            if parts is not None and (is_new & (is_held := parts == turn)).any():
                is_old, is_new = is_old & ~is_held, is_new & is_held
            elif parts is not None:
                continue
            if not any(np.array_equal(rows[is_new], fold.held) for fold in folds):
                folds.append(Fold(rows[is_old], rows[is_new]))
        return folds

    def _deal(self, groups: Indices, n_parts: int) -> Indices:
        """Each row's part. Groups go from the largest down, to and fro, so parts are near equal."""
        _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        ranks = np.argsort(np.argsort(-sizes * self.rng.uniform(0.5, 1, len(sizes))))
        turns = ranks % (2 * n_parts)
        return np.minimum(turns, 2 * n_parts - 1 - turns)[codes]

    def _n_folds(self, n_rows: int) -> int:
        n_folds = min(int(1 / self.rules.fraction + 1e-9), self.rules.most_folds, n_rows)
        return max(2 if self.relates_rows else 1, n_folds)

    def _n_held(self, n_rows: int) -> int:
        return min(max(1, round(n_rows * self.rules.fraction)), n_rows - 1)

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
