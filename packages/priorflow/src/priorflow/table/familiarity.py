"""Telling rows that are unlike the training rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from priorflow.plain import Plain

_SAMPLE_SIZE = 20_000
_RANGE_MARGIN = 0.1  # of a column's range
_DISTANCE_MARGIN = 1.5
_RIDGE = 0.01  # keeps rounding errors in collinear columns from looking like novelty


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

    def is_outside(self, numbers: NDArray[np.float32]) -> NDArray[np.bool_]:
        """(N,): True outside the region, or where a number is NaN."""
        in_box = ((self.box[0] <= numbers) & (numbers <= self.box[1])).all(1)
        return ~(in_box & (np.linalg.norm(numbers @ self.whitening, axis=1) <= 1))
