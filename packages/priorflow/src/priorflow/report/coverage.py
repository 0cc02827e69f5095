"""How often intervals hold the outcome. The page's words and its chart both come from here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from priorflow import metrics
from priorflow.plain import Floats, Indices
from priorflow.report.chance import effective_sample_size

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Coverage:
    """The intervals of one `level` hold the share `held` of the outcomes.

    The model expects them to hold `expected`. That is more than `level` where their ends have a
    probability of their own, as on a grid. The rows are worth `n_rows` independent ones.
    """

    level: float
    expected: float
    held: float
    n_rows: int

    @classmethod
    def of(
        cls, level: float, dist: Any, y: Floats, is_conformal: bool, clusters: Indices | None
    ) -> "Coverage":
        low, high = dist.interval(level)
        is_inside = metrics.is_inside(y, low, high, dist.grid_step).astype(np.float64)
        held, n_rows = float(is_inside.mean()), effective_sample_size(is_inside, clusters)
        if is_conformal:  # its promise does not rest on the model's own probabilities
            return cls(level, level, held, n_rows)
        mass = np.mean(dist.cdf(high) - dist.cdf_below(low))
        return cls(level, float(np.clip(mass, level, 1)), held, n_rows)

    @property
    def chance(self) -> tuple[float, float]:
        """The range in which `held` lies 95 times in 100, if the model is right."""
        low, high = binom.interval(0.95, self.n_rows, self.expected)
        return low / self.n_rows, high / self.n_rows

    @property
    def is_as_expected(self) -> bool:
        return bool(self.chance[0] <= self.held <= self.chance[1])
