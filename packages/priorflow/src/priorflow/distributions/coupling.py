"""How several targets depend on each other: a copula, as a density of their normal scores."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular

from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows


class Flow(Protocol):
    """A density of decorrelated scores, (K, N, T), given N rows."""

    def log_prob(self, white: Floats, rows: Rows) -> Floats: ...
    def from_noise(self, noise: Floats, rows: Rows) -> Floats: ...


@dataclass(frozen=True)
class Coupling(Plain, tag="forecast.coupling"):
    """Scores are `root`, (T, T), times white ones, which are standard normal or follow a `flow`.

    A `loose` share of the rows has independent targets, so that one odd pair is not ruled out.
    """

    root: Floats
    flow: Flow | None = None
    loose: float = 0.002

    def whiten(self, scores: Floats) -> Floats:
        return scores @ solve_triangular(self.root, np.eye(len(self.root)), lower=True).T

    def log_ratio(self, scores: Floats, rows: Rows) -> Floats:
        """(K, N): the log-density of `scores`, (K, N, T), less that of independent ones."""
        white = self.whiten(scores)
        joint = log_normal(white) if self.flow is None else self.flow.log_prob(white, rows)
        ratio = joint - np.log(self.root.diagonal()).sum() - log_normal(scores)
        return np.logaddexp(ratio + np.log1p(-self.loose), np.log(self.loose))

    def sample(self, n: int, rows: Rows, rng: np.random.Generator) -> Floats:
        """Scores, (n, N, T)."""
        noise = rng.standard_normal((n, len(rows), len(self.root)))
        white = noise if self.flow is None else self.flow.from_noise(noise, rows)
        return np.where(rng.random((n, len(rows), 1)) < self.loose, noise, white @ self.root.T)


def log_normal(scores: Floats) -> Floats:
    return -0.5 * (scores**2 + np.log(2 * np.pi)).sum(-1)
