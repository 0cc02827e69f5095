"""Telling that a batch has drifted from the training rows, from a coarse histogram a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.kinds import KINDS
from priorflow.table.schema import are_gaps, read_levels
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL, Vocabulary

_MOST_ROWS, _N_BINS, _MOST_LEVELS = 20_000, 10, 20
_MOST_BLOCKS, _ROWS_A_BLOCK, _CHANCE_OF_BLOCKS = 24, 10, 1e-3


class Drift(NamedTuple):
    """A `column`'s population stability index, and its clearest `change` in words."""

    column: str
    psi: float
    change: str


@dataclass(frozen=True)
class Histogram(Plain, tag="profile.histogram"):
    """A column's `counts`: between its `edges`, or of its `levels` and all others; then of gaps.

    If it goes with the rows' group or time, that column is its `cluster`, of which training had
    `n_clusters` values, and within which rows have that `correlation`. `usual_psi` is the furthest
    that a training period lay from the whole.
    """

    name: str
    kind: str
    edges: Floats | None
    levels: Vocabulary | None
    counts: Floats
    cluster: str | None = None
    n_clusters: int = 0
    usual_psi: float = 0.0
    correlation: float = 1.0

    def independent_rows(self, n_rows: float, n_clusters: int) -> float:
        """What so many rows are worth, by Kish's design effect."""
        return n_rows / (1 + (n_rows / max(n_clusters, 1) - 1) * self.correlation)

    def bins(self, column: pd.Series) -> Indices:
        n_bins = len(self.counts)
        if self.levels is not None:
            found = self.levels.positions(column)
            found = np.where(found < 0, n_bins - 2, found)
            return np.where(are_gaps(*read_levels(column)), n_bins - 1, found)
        values: Any = KINDS[self.kind].numbers(column)
        return np.where(np.isnan(values), n_bins - 1, np.searchsorted(np.r_[self.edges], values))

    def events(self) -> tuple[Floats, list[str]]:
        """What a row may be, (events, bins), and the words for each."""
        each = np.eye(len(self.counts))
        if self.levels is not None:
            return each, [*map(repr, self.levels.keys), "rare or new values", "gaps"]
        edges = [f"{edge:,.12g}" for edge in np.r_[self.edges]]
        under, present = each.cumsum(0)[: len(edges)], 1 - each[-1]
        between = [f"from {low} to {high}" for low, high in pairwise(edges)]
        events = np.vstack([under, present - under, each[1 : len(edges)], each[-1]])
        words = [f"{side} {edge}" for side in ("up to", "over") for edge in edges]
        return events, [*words, *between, "gaps"]


@dataclass(frozen=True)
class Profile(Plain, tag="profile"):
    """The columns' `histograms`. A drift needs `fewest_rows`, a PSI of `least_psi` beyond a
    `margin` times the usual one, and less than this `chance` of a false alarm in any column.
    """

    histograms: list[Histogram]
    fewest_rows: int = 20
    least_psi: float = 0.2
    margin: float = 1.5
    chance: float = 1e-3
    smallest_share: float = 1e-3

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, kinds: Mapping[str, str], roles: Mapping[str, Any]
    ) -> "Profile":
        """Dates, text, row counters, and the columns that say how rows relate are left out."""
        dates = [name for name, kind in kinds.items() if KINDS[kind].base == "date"]
        group, time = roles.get("group_by"), roles.get("order_by") or next(iter(dates), None)
        names = [
            name
            for name, kind in kinds.items()
            if KINDS[kind].base in ("numeric", "categorical")
            and name not in _names(group, time, roles.get("series_by"))
            and not _counts_rows(frame[name])
        ]
        if len(frame) > _MOST_ROWS:
            frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:_MOST_ROWS]]
        n_blocks = int(np.clip(len(frame) // _ROWS_A_BLOCK, 1, _MOST_BLOCKS))
        blocks = {} if group is None else {group: read_levels(frame[group])[0] % n_blocks}
        if time is not None:
            times: Any = KINDS[kinds[time]].numbers(frame[time])
            blocks[time] = np.searchsorted(np.sort(times), times) * n_blocks // len(frame)
        clusters = {name: pd.factorize(frame[name], use_na_sentinel=False)[0] for name in blocks}
        profile = cls([])
        for name in names:
            histogram = _empty_histogram(frame[name], kinds[name])
            bins = histogram.bins(frame[name])
            histogram.counts[:] = np.bincount(bins, minlength=len(histogram.counts))
            for cluster, own in blocks.items():
                table = _crossed(own, bins, len(histogram.counts))
                if cluster == group or _blocks_differ(table):
                    by_cluster = _crossed(clusters[cluster], bins, len(histogram.counts))
                    histogram = replace(
                        histogram,
                        cluster=cluster,
                        n_clusters=len(by_cluster),
                        usual_psi=profile._psi(table, histogram.counts).max() * (cluster == time),
                        correlation=_correlation(by_cluster, histogram.events()[0]),
                    )
            profile.histograms.append(histogram)
        return profile

    def drifts(self, frame: pd.DataFrame) -> list[Drift]:
        """The columns of a batch that have drifted, the furthest first."""
        found = self._drifts(frame) if len(frame) >= self.fewest_rows else ()
        return sorted(found, key=lambda drift: -drift.psi)

    def _drifts(self, frame: pd.DataFrame) -> Iterator[Drift]:
        for histogram in self.histograms:
            column, known = frame[histogram.name], histogram.counts
            counts = np.bincount(histogram.bins(column), minlength=len(known)).astype(np.float64)
            psi = float(self._psi(counts, known))
            if psi < self.least_psi + self.margin * histogram.usual_psi:
                continue
            events, words = histogram.events()
            now, then = events @ counts / counts.sum(), events @ known / known.sum()
            sizes = counts.sum(), known.sum()
            if histogram.cluster is not None:
                n_clusters = frame.get(histogram.cluster, column).nunique()
                sizes = (
                    histogram.independent_rows(counts.sum(), n_clusters),
                    histogram.independent_rows(known.sum(), histogram.n_clusters),
                )
            surprises = _log_likelihood_ratios(now, then, *sizes)
            # Chernoff's bound on each event's p-value, and Bonferroni's on all of them.
            if surprises.max() > np.log(2 * len(events) * len(self.histograms) / self.chance):
                at = int(np.argmax(surprises * (now > then)))
                change = f"{now[at]:.0%} are {words[at]}, against {then[at]:.0%} in training"
                yield Drift(histogram.name, psi, change)

    def _psi(self, counts: Floats, known: Floats) -> Floats:
        now, then = (c / c.sum(-1, keepdims=True) + self.smallest_share for c in (counts, known))
        return ((now - then) * np.log(now / then)).sum(-1)


def _names(*given: str | Sequence[str] | None) -> list[str]:
    return [name for each in given for name in ([each] if isinstance(each, str) else each or ())]


def _counts_rows(column: pd.Series) -> bool:
    """Whether it is a running number, which every later batch carries on."""
    if column.dtype.kind not in "fiu" or column.hasnans or (column % 1 != 0).any():
        return False
    is_dense = column.max() - column.min() < 1.5 * len(column)
    return bool(column.is_unique and (is_dense or column.is_monotonic_increasing))


def _empty_histogram(column: pd.Series, kind: str) -> Histogram:
    """No bin's label or edge is that of fewer than a few rows."""
    name, values = str(column.name), KINDS[kind].numbers(column)
    if values is None:
        codes, levels = read_levels(column)
        common = Vocabulary.fit(levels, np.bincount(codes))[0].keys
        keys = [key for key in common if key][:_MOST_LEVELS]
        return Histogram(name, kind, None, Vocabulary(keys), np.zeros(len(keys) + 2))
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    below, edges = counts.cumsum(), []
    cuts = np.flatnonzero(np.minimum(below, counts.sum() - below) >= FEWEST_ROWS_FOR_A_LABEL)
    for level in np.arange(1, _N_BINS) / _N_BINS if len(cuts) else ():
        cut = cuts[np.abs(below[cuts] - level * counts.sum()).argmin()]
        edges.append(_round_number_between(*distinct[cut : cut + 2]))
    return Histogram(name, kind, np.unique(edges), None, np.zeros(len(set(edges)) + 2))


def _round_number_between(low: float, high: float) -> float:
    spelled = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    margin = high / 10 - low / 10
    return next((each for each in spelled if low + margin < each < high - margin), float(low))


def _crossed(parts: Indices, bins: Indices, n_bins: int) -> Floats:
    """The counts, (parts, bins), of the parts that have rows."""
    table = np.zeros((parts.max() + 1, n_bins))
    np.add.at(table, (parts, bins), 1)
    return table[table.any(1)]


def _correlation(table: Floats, events: Floats) -> float:
    """The largest, of any event, between two rows of one cluster. `table` is (clusters, bins)."""
    sizes, hits = table.sum(1, keepdims=True), table @ events.T
    if not (n_pairs := (sizes * (sizes - 1)).sum()):
        return 1.0
    shares = hits.sum(0) / sizes.sum()
    squares = hits * (1 - shares) ** 2 + (sizes - hits) * shares**2
    covariances = ((hits - sizes * shares) ** 2 - squares).sum(0) / n_pairs
    return float((covariances / (shares * (1 - shares) + 1e-12)).max().clip(0, 1))


def _blocks_differ(table: Floats) -> bool:
    """Pearson's test on the counts, (blocks, bins)."""
    table = table[:, table.any(0)]
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    freedom = (len(table) - 1) * (table.shape[1] - 1)
    statistic = ((table - expected) ** 2 / expected).sum()
    return bool(freedom and chdtrc(freedom, statistic) < _CHANCE_OF_BLOCKS)


def _log_likelihood_ratios(now: Floats, then: Floats, n_now: float, n_then: float) -> Floats:
    """Of two shares for each event, against one."""

    def entropy(shares: Floats) -> Floats:
        shares = shares.clip(0, 1)
        return -xlogy(shares, shares) - xlogy(1 - shares, 1 - shares)

    pooled = (n_now * now + n_then * then) / (n_now + n_then)
    return (n_now + n_then) * entropy(pooled) - n_now * entropy(now) - n_then * entropy(then)
