"""Telling rows that are unlike the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Floats, Plain
from priorflow.table.holes import Clusters, Holes
from priorflow.table.schema import are_gaps, read_levels

_SAMPLE_SIZE = _ROWS_AT_ONCE = 20_000
_RANGE_MARGIN = 0.1  # of a column's range
_SHARE_OUT_OF_RANGE, _TAIL_ROWS = 0.007, 5
_DISTANCE_MARGIN = 1.5
_RIDGE = 0.01  # keeps rounding errors in collinear columns from looking like novelty
_FARTHEST = 1.01  # past the last training row, in spans of the training rows

OUT_OF_RANGE = "is outside the training range"
_IN_A_HOLE = "lies in a hole between the training values"


class Cause(NamedTuple):
    """Why some `rows`, (N,), are unfamiliar. With no `column`, none is to blame by itself."""

    column: str | None
    phrase: str
    rows: NDArray[np.bool_]


def new_cells(column: pd.Series, is_new: NDArray[np.bool_]) -> Iterator[Cause]:
    if is_new.any():
        is_gap = is_new.copy()
        is_gap[is_new] = are_gaps(*read_levels(column[is_new]))
        yield Cause(str(column.name), "has a gap", is_gap)
        yield Cause(str(column.name), "has a new value", is_new & ~is_gap)


@dataclass(frozen=True)
class Familiarity(Plain, tag="training_region"):
    """The region of the training rows: a box and an ellipsoid, less the empty places inside.

    A value counts as in a hole once it is `hole_margin` of the hole's width from both its ends.
    """

    box: NDArray[np.float32]  # (2, F)
    whitening: NDArray[np.float32]  # (F, F), into the unit ball
    holes: Holes | None = None
    clusters: Clusters | None = None
    hole_margin: float = 0.02

    @classmethod
    def fit(cls, numbers: NDArray[np.float32]) -> "Familiarity":
        """`numbers`, (N, F), are standardised and complete."""
        sample = _sample(numbers)
        whitening, axes = _ellipsoid(sample)
        return cls(_box(numbers), whitening, Holes.fit(sample), Clusters.fit(sample, axes))

    @classmethod
    def looking_ahead(
        cls,
        numbers: NDArray[np.float32],
        transforms: Floats,
        names: Sequence[str | None],
        times: Floats,
    ) -> "Familiarity":
        """A region that a row does not leave just by being later. `names` are the numbers' columns.

        A column that only ever grows with the `times`, (N,), is left out of it, and may go on for
        as long again as it ran. `DateColumn` still knows the kinds of date that training lacked.
        """
        order = np.argsort(times, kind="stable")
        changes, is_later = np.diff(numbers[order], axis=0), np.diff(times[order]) > 0
        is_clock = (changes >= 0).all(0) & (changes[~is_later] == 0).all(0) & changes.any(0)
        if not is_clock.any():
            return cls.fit(numbers)
        clocks = {names[slot] for slot in np.flatnonzero(is_clock).tolist()}
        is_free, usual = np.array([name in clocks for name in names]), _box(numbers)
        box = np.where(is_free, np.array([[-1], [1]]) * np.finfo(np.float32).max, usual)
        for slot in np.flatnonzero(is_clock):
            shift, scale = transforms[:, slot]
            first, last = np.sinh(numbers[order[[0, -1]], slot] * scale + shift)
            reach = (np.arcsinh(last + _FARTHEST * (last - first)) - shift) / (scale or 1e-9)
            box[:, slot] = usual[0, slot], max(reach, usual[1, slot])
        # It has no clusters: they span all the numbers, so every later row would lie outside them.
        rest = _sample(numbers * ~is_free)
        return cls(box.astype(np.float32), _ellipsoid(rest)[0] * ~is_free[:, None], Holes.fit(rest))

    def depths(self, numbers: NDArray[np.float32]) -> tuple[Floats, Floats]:
        """(N,) each: how deep a row is in any hole, and its distance from the clusters."""
        values = np.nan_to_num(numbers.astype(np.float64))
        in_holes, from_clusters = np.zeros((2, len(values)))
        if self.holes is not None:
            in_holes = np.nan_to_num(self.holes.depths(numbers)).max(1, initial=0)
        if self.clusters is not None:
            from_clusters = self.clusters.distances(values)
        return in_holes, from_clusters

    def causes(self, numbers: NDArray[np.float32], names: Sequence[str | None]) -> Iterator[Cause]:
        """The rows outside the region, or with a NaN. `names` are the numbers' columns."""
        yield Cause(None, "", ~(np.linalg.norm(numbers @ self.whitening, axis=1) <= 1))
        is_beyond = (numbers < self.box[0]) | (numbers > self.box[1])
        for slot in np.flatnonzero(is_beyond.any(0)).tolist():
            yield Cause(names[slot], OUT_OF_RANGE, is_beyond[:, slot])
        if self.clusters is not None:
            blocks = np.array_split(numbers, len(numbers) // _ROWS_AT_ONCE + 1)
            yield Cause(None, "", np.hstack([self.clusters.distances(own) for own in blocks]) > 1)
        if self.holes is not None:
            for slot, (low, high) in zip(self.holes.slots, self.holes.ends.T, strict=True):
                margin, values = self.hole_margin * (high - low), numbers[:, slot]
                if (is_inside := (low + margin < values) & (values < high - margin)).any():
                    yield Cause(names[slot], _IN_A_HOLE, is_inside)


def _sample(numbers: NDArray[np.float32]) -> Floats:
    return numbers[:: len(numbers) // _SAMPLE_SIZE + 1].astype(np.float64)


def _box(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    low, high, sample = numbers.min(0), numbers.max(0), _sample(numbers)
    least = (high - low) * max(_RANGE_MARGIN, 5 / len(numbers))
    below, above = (np.maximum(least, _tail_reach(side)) for side in (-sample, sample))
    return np.stack([low - below, high + above]).astype(np.float32)


def _ellipsoid(sample: Floats) -> tuple[NDArray[np.float32], Floats]:
    """The map onto the unit ball, and the principal axes."""
    n_rows, n_columns = sample.shape
    # With few rows for each column, the directions that they miss are chance, not structure.
    ridge = _RIDGE + n_columns / n_rows
    variances, axes = np.linalg.eigh(sample.T @ sample / n_rows)
    whitening = axes / np.sqrt(variances + ridge)
    radius = _DISTANCE_MARGIN * np.quantile(np.linalg.norm(sample @ whitening, axis=1), 0.995)
    return (whitening / (radius or 1.0)).astype(np.float32), axes


def _tail_reach(numbers: Floats) -> Floats:
    """(F,): how far past its largest value a column must go for few new rows to pass any column.

    One new row in N passes each end of each column. The tails are taken to be exponential.
    """
    n_rows, n_columns = numbers.shape
    threshold, *tail = np.sort(numbers, 0)[-_TAIL_ROWS - 1 :]
    scale = np.mean(tail, 0) - threshold if tail else np.zeros(n_columns)
    return scale * np.log(2 * n_columns / n_rows / _SHARE_OUT_OF_RANGE)
