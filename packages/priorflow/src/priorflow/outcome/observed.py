"""Observations, in the one form that every likelihood takes."""

from typing import Any, NamedTuple

import numpy as np

from priorflow.plain import Floats


class Observed(NamedTuple):
    """Outcomes as ranges on the members' scale. Where the ends meet, the outcome is exact.

    A class is the exact outcome of its position. Several targets add a last axis to the ends.
    Adding `offset`, (N,), to a log-likelihood of the ranges puts it in the target's own units.
    """

    low: Floats
    high: Floats
    offset: Floats

    @classmethod
    def exactly(cls, values: Any) -> "Observed":
        values = np.asarray(values, np.float64)
        return cls(values, values, np.zeros(len(values)))

    @classmethod
    def jointly(cls, targets: Any, y: Floats) -> "Observed":
        """Of `y`, (N, T), for T `Target`s. A bin counts as straight, so it is scored by density."""
        pairs = list(zip(targets, y.T, strict=True))
        z = np.stack([target.to_z(column) for target, column in pairs], 1)
        log_slopes = np.stack([target.log_slope(column) for target, column in pairs], 1)
        half_bins = np.exp(log_slopes) * [(target.grid_step or 0.0) / 2 for target in targets]
        return cls(z - half_bins, z + half_bins, log_slopes.sum(1))

    @property
    def middle(self) -> Floats:
        return (self.low + self.high) / 2

    def take(self, rows: Any) -> "Observed":
        return Observed(*(part[rows] for part in self))
