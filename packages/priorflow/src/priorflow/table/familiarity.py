"""Telling rows that are unlike the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Plain
from priorflow.table.schema import are_gaps, read_levels

_SAMPLE_SIZE = 20_000
_RANGE_MARGIN = 0.1  # of a column's range
_DISTANCE_MARGIN = 1.5
_RIDGE = 0.01  # keeps rounding errors in collinear columns from looking like novelty


OUT_OF_RANGE = "is outside the training range"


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
    """The region of the training rows: a box, and an ellipsoid that catches odd combinations."""

    box: NDArray[np.float32]  # (2, F)
    whitening: NDArray[np.float32]  # (F, F), into the unit ball

    @classmethod
    def fit(cls, numbers: NDArray[np.float32]) -> "Familiarity":
        """`numbers`, (N, F), are standardised and complete."""
        low, high = numbers.min(0), numbers.max(0)
        margin = (high - low) * max(_RANGE_MARGIN, 5 / len(numbers))
        sample = numbers[:: len(numbers) // _SAMPLE_SIZE + 1].astype(np.float64)
        n_rows, n_columns = sample.shape
        # With few rows for each column, the directions that they miss are chance, not structure.
        ridge = _RIDGE + n_columns / n_rows
        variances, axes = np.linalg.eigh(sample.T @ sample / n_rows)
        whitening = axes / np.sqrt(variances + ridge)
        radius = _DISTANCE_MARGIN * np.quantile(np.linalg.norm(sample @ whitening, axis=1), 0.995)
        box = np.stack([low - margin, high + margin])
        return cls(box.astype(np.float32), (whitening / (radius or 1.0)).astype(np.float32))

    def causes(self, numbers: NDArray[np.float32], names: Sequence[str | None]) -> Iterator[Cause]:
        """The rows outside the region, or with a NaN. `names` are the numbers' columns."""
        yield Cause(None, "", ~(np.linalg.norm(numbers @ self.whitening, axis=1) <= 1))
        is_beyond = (numbers < self.box[0]) | (numbers > self.box[1])
        for slot in np.flatnonzero(is_beyond.any(0)).tolist():
            yield Cause(names[slot], OUT_OF_RANGE, is_beyond[:, slot])
