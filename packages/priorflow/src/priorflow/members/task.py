"""What a member is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Predictor
from priorflow.outcome.observed import Observed
from priorflow.outcome.target import Target
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress
from priorflow.table.rows import Rows


@dataclass(frozen=True)
class Examples:
    """N `rows` with their outcomes and `weights`, (N,). `n_classes` is 0 for a numeric target."""

    rows: Rows
    observed: Observed
    weights: Floats
    n_classes: int = 0
    targets: Sequence[Target] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> Any:
        """(N,): the standardised target, or the class's position."""
        middle = self.observed.middle
        return middle.astype(np.intp) if self.n_classes else middle

    @property
    def shares(self) -> Floats:
        """Each class's share of the weight, kept above zero by half a row."""
        counts = np.bincount(self.y, self.weights, self.n_classes) + 0.5
        return counts / counts.sum()

    @property
    def columns(self) -> Floats:
        """The outcome as something to regress on: (N, 1), or a flag for each class, (N, C)."""
        if not self.n_classes:
            return self.y[:, None]
        return (self.y[:, None] == np.arange(self.n_classes)).astype(np.float64)

    def take(self, rows: Any) -> "Examples":
        return replace(
            self,
            rows=self.rows.take(rows),
            observed=self.observed.take(rows),
            weights=self.weights[rows],
        )

    def plus(self, more: "Examples") -> "Examples":
        numbers, codes = (
            np.vstack([getattr(e.rows, n) for e in (self, more)]) for n in ("numbers", "codes")
        )
        return replace(
            self,
            rows=replace(self.rows, numbers=numbers, codes=codes),
            observed=Observed(*map(np.concatenate, zip(self.observed, more.observed, strict=True))),
            weights=np.append(self.weights, more.weights),
        )

    def at_most(self, n_rows: int, rng: np.random.Generator) -> "Examples":
        if len(self) <= n_rows:
            return self
        return self.take(rng.choice(len(self), n_rows, replace=False))


class Fold(NamedTuple):
    """Positions of rows to train on, and of rows that then judge the result."""

    training: Indices
    held: Indices


@dataclass(frozen=True)
class Task:
    """One fit. The final model learns from the `examples` at `training`.

    `options` are the estimator's parameters, and `report` takes each check of training.
    """

    examples: Examples
    training: Indices
    folds: list[Fold]
    options: Mapping[str, Any]
    report: Callable[[Progress], None]

    @property
    def is_fast(self) -> bool:
        return bool(self.options["preset"] == "fast")

    def held_rows(self, n_folds: int) -> Indices:
        return np.concatenate([fold.held for fold in self.folds[:n_folds]])

    def held_out(self, n_folds: int) -> HeldOut:
        rows, examples = self.held_rows(n_folds), self.examples
        target = examples.targets[0] if len(examples.targets) == 1 else None
        return HeldOut(examples.observed.take(rows), examples.weights[rows], target)


class Candidate(NamedTuple):
    """A model's answers for the held rows of the task's first `n_folds` folds, in their order.

    `finish` takes the weight that it earned, and makes the model that is kept.
    """

    held_out: Components
    n_folds: int
    finish: Callable[[float], Predictor]
