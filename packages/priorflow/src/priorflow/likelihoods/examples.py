"""Rows with their outcomes, as a member gets them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorflow.likelihoods.base import Likelihood
from priorflow.plain import Floats
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed


@dataclass(frozen=True)
class Examples:
    """N `rows`, what was `observed` of their outcomes, and their `weights`, (N,)."""

    rows: Rows
    observed: Observed
    weights: Floats
    likelihood: Likelihood

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> Any:
        """(N,): the standardised target, the class's position, or a rate whose mean is 1."""
        return self.likelihood.labels(self.observed)

    @property
    def n_classes(self) -> int:
        """0 for a numeric target."""
        return self.likelihood.n_classes

    @property
    def is_rate(self) -> bool:
        """Whether `y` is a count over its exposure."""
        return self.likelihood.is_rate

    @property
    def columns(self) -> Floats:
        """(N, scores): the outcome as something to regress on, such as a flag for each class."""
        return self.likelihood.columns(self.observed)[:, -self.likelihood.n_scores :]

    def by_exposure(self) -> "Examples":
        """With each row's exposure in its weight, as a member that learns `y` needs them."""
        return replace(self, weights=self.weights * self.observed.exposure)

    def take(self, rows: Any) -> "Examples":
        parts = self.rows.take(rows), self.observed.take(rows), self.weights[rows]
        return Examples(*parts, self.likelihood)

    def plus(self, *more: "Examples") -> "Examples":
        rows = self.rows.plus(*(each.rows for each in more))
        observed = zip(*(each.observed for each in (self, *more)), strict=True)
        weights = np.concatenate([each.weights for each in (self, *more)])
        return Examples(rows, Observed(*map(np.concatenate, observed)), weights, self.likelihood)

    def at_most(self, n_rows: int, rng: np.random.Generator) -> "Examples":
        if len(self) <= n_rows:
            return self
        return self.take(rng.choice(len(self), n_rows, replace=False))
