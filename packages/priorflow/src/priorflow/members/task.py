"""What a member is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from priorflow.budget import UNLIMITED, Budget
from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Predictor
from priorflow.members.weights import as_evidence
from priorflow.outcome.observed import Observed
from priorflow.outcome.target import Target
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress
from priorflow.table.rows import Rows

_MANY_ROWS = 10_000


@dataclass(frozen=True)
class Examples:
    """N `rows` with their outcomes and `weights`, (N,). `n_classes` is 0 for a numeric target.

    `is_rate` marks counts over an exposure, and `is_censored` outcomes of which some are ranges.
    """

    rows: Rows
    observed: Observed
    weights: Floats
    n_classes: int = 0
    targets: Sequence[Target] = ()
    is_rate: bool = False
    is_censored: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> Any:
        """(N,): the standardised target, the class's position, or a rate whose mean is 1."""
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

    def plus(self, *more: "Examples") -> "Examples":
        observed = zip(*(each.observed for each in (self, *more)), strict=True)
        return replace(
            self,
            rows=self.rows.plus(*(each.rows for each in more)),
            observed=Observed(*map(np.concatenate, observed)),
            weights=np.concatenate([each.weights for each in (self, *more)]),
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

    `options` are the estimator's parameters, and `report` takes each check of training. Where new
    rows differ from the old, in group or in time, `credit` is what a held row is worth as evidence.
    """

    examples: Examples
    training: Indices
    folds: list[Fold]
    options: Mapping[str, Any]
    report: Callable[[Progress], None]
    credit: float | None = None
    budget: Budget = UNLIMITED

    @property
    def is_fast(self) -> bool:
        return bool(self.options["preset"] == "fast")

    @property
    def is_best(self) -> bool:
        return bool(self.options["preset"] == "best")

    @property
    def needs_refit(self) -> bool:
        """Whether the first fold leaves out enough rows for a model of all of them to be better."""
        n_first = len(self.folds[0].training)
        return self.credit is not None or n_first < max(_MANY_ROWS, 0.9 * len(self.training))

    @property
    def n_informative(self) -> float:
        """The training rows, of which those with an event count where events are rare."""
        share = self.examples.observed.exposure.mean() if self.examples.is_rate else 1.0
        return len(self.training) * min(1.0, float(share))

    @property
    def needs_all_folds(self) -> bool:
        """Whether one fold says too little to judge by, however many rows it holds."""
        return self.credit is not None or self.examples.is_censored

    def held_rows(self, n_folds: int) -> Indices:
        return np.concatenate([fold.held for fold in self.folds[:n_folds]])

    def held_out(self, n_folds: int) -> HeldOut:
        rows, examples = self.held_rows(n_folds), self.examples
        target = examples.targets[0] if len(examples.targets) == 1 else None
        weights = as_evidence(examples.weights[rows]) * (self.credit or 1.0)
        return HeldOut(examples.observed.take(rows), weights, target, examples.is_censored)


class Candidate(NamedTuple):
    """A model's answers for the held rows of the task's first `n_folds` folds, in their order.

    `finish` takes the weight that it earned, and makes the model that is kept.
    """

    held_out: Components
    n_folds: int
    finish: Callable[[float], Predictor]
