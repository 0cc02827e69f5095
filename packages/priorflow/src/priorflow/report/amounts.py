"""Outcomes with atoms, such as a cost that is often 0, as two questions: whether, and how much."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorflow import metrics
from priorflow.plain import Floats
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import plain


@dataclass(frozen=True)
class Amounts:
    """The `atoms`, (A,), their `chances`, (A, N), and which outcomes are none of them, (N,)."""

    evaluation: Evaluation
    atoms: Floats
    chances: Floats
    is_amount: NDArray[np.bool_]

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Amounts | None":
        """None if there are no atoms. The zero of a rare count is one."""
        if not evaluation.has_exact_numbers:
            return None
        dist, y = evaluation.prediction, evaluation.outcomes
        is_rare_count = dist.grid_step and y.min() == 0 and np.mean(y == 0) > 0.5
        if not (atoms := np.array(dist.atoms or [0.0] * bool(is_rare_count))).size:
            return None
        chances = dist.cdf(atoms[:, None]) - dist.cdf_below(atoms[:, None])
        return cls(evaluation, atoms, chances.reshape(len(atoms), -1), ~np.isin(y, atoms))

    @property
    def name(self) -> str:
        return " or ".join(map(plain, self.atoms))

    @cached_property
    def dist(self) -> Any:
        """The whole distributions of the rows that have an amount."""
        return self.evaluation.prediction[self.is_amount]

    @property
    def y(self) -> Floats:
        return self.evaluation.outcomes[self.is_amount]

    @cached_property
    def shares(self) -> Floats:
        """Those rows' chances of having one."""
        return np.maximum(1 - self.chances[:, self.is_amount].sum(0), 1e-12)

    @cached_property
    def pit_ranges(self) -> Floats:
        """(2, amounts): `metrics.pit_ranges`, given that there is an amount."""
        passed = (self.chances[:, self.is_amount] * (self.atoms[:, None] < self.y)).sum(0)
        return ((self.evaluation.pit_ranges[:, self.is_amount] - passed) / self.shares).clip(0, 1)

    @property
    def pit(self) -> Floats:
        return metrics.drawn_within(*self.pit_ranges)

    def quantile(self, level: float) -> Floats:
        """Of each amount, given that there is one."""
        levels = level * self.shares
        for atom, chances in zip(self.atoms, self.chances[:, self.is_amount], strict=True):
            levels = levels + chances * (levels > self.dist.cdf_below(atom))
        inner = levels.clip(1e-12, 1 - 1e-12)
        return self.dist._map(lambda distribution, own: distribution.quantile(own), inner)
