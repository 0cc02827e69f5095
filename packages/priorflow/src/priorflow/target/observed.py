"""Observations, in the one form that every likelihood takes."""

from typing import Any, NamedTuple

import numpy as np

from priorflow.plain import Floats


class Observed(NamedTuple):
    """Outcomes as ranges on the members' scale. Where the ends meet, the outcome is exact.

    A class is the exact outcome of its position.
    Adding `offset`, (N,), to a log-likelihood of the ranges puts it in the target's own units.
    `middle` is one number to stand for the range. For a count it is the rate: the count over the
    `exposure`, (N,), which is the count that an average row would have.
    """

    low: Floats
    high: Floats
    offset: Floats
    middle: Floats
    exposure: Floats

    @classmethod
    def between(cls, low: Floats, high: Floats, offset: Floats | float = 0.0) -> "Observed":
        return cls(low, high, np.zeros(len(low)) + offset, (low + high) / 2, np.ones(len(low)))

    @classmethod
    def exactly(cls, values: Any) -> "Observed":
        values = np.asarray(values, np.float64)
        return cls.between(values, values)

    def take(self, rows: Any) -> "Observed":
        return Observed(*(part[rows] for part in self))

    def mapped(self, function: Any) -> "Observed":
        """The ranges on another scale."""
        return self._replace(**{n: function(getattr(self, n)) for n in ("low", "high", "middle")})
