"""The distribution of a sum over rows."""

import numpy as np
from numpy.typing import ArrayLike

from priorflow.distributions.checks import checked_generator, checked_levels
from priorflow.plain import Floats


class Total:
    """One distribution, from `Predictive.sum`, with the shapes of a `Predictive` of one row.

    `mean`, (1,), is exact. The rest comes from simulated totals.
    """

    def __init__(self, mean: float, draws: Floats) -> None:
        self._draws = np.sort(draws)
        self.mean, self.std = np.array([mean]), np.array([draws.std()])

    def __len__(self) -> int:
        return 1

    def quantile(self, q: ArrayLike) -> Floats:
        """(1,) for one level from 0 to 1, or (1, Q) for a list of Q."""
        return np.quantile(self._draws, checked_levels(q), method="inverted_cdf")[None]

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The central interval's ends, (1,) each."""
        tail = (1 - float(checked_levels(level))) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    def cdf(self, y: ArrayLike) -> Floats:
        """P(total ≤ y), in the shape of `y`, or (1,) for one number."""
        values = np.array(y, np.float64, ndmin=1)
        shares = np.searchsorted(self._draws, values, "right") / len(self._draws)
        return np.where(np.isnan(values), np.nan, shares)

    def sf(self, y: ArrayLike) -> Floats:
        """P(total > y)."""
        return 1 - self.cdf(y)

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        """Draws, (n, 1)."""
        return checked_generator(n, random_state).choice(self._draws, (n, 1))
