"""What a member is given, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from priorflow.budget import UNLIMITED, Budget
from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.likelihoods.base import Likelihood
from priorflow.likelihoods.errors import NoisePrior
from priorflow.likelihoods.examples import Examples
from priorflow.likelihoods.weights import as_evidence
from priorflow.plain import Indices
from priorflow.progress import Progress

_WORTH_FOR_LABELS = 4.0


class Fold(NamedTuple):
    """Positions of rows to train on, and of rows that then judge the result."""

    training: Indices
    held: Indices


def ignore(check: Progress) -> None:
    """Report to nobody."""


@dataclass(frozen=True)
class Task:
    """One fit. The final model learns from the `examples` at `training`.

    Where new rows differ from the old, in group or in time, `effective_share` is what a held row is
    worth as evidence. Without `needs_refit`, the first fold's model has seen rows enough. `report`
    takes each check of training, and `crosses` are pairs of positions among the rows' columns.
    With `has_fallback`, another member sees to the uncertainty of rows off the training rows.
    """

    examples: Examples
    training: Indices
    folds: list[Fold]
    effective_share: float | None = None
    needs_refit: bool = True
    noise_prior: NoisePrior = field(default_factory=NoisePrior)
    report: Callable[[Progress], None] = ignore
    budget: Budget = UNLIMITED
    device: str = "cpu"
    crosses: Sequence[tuple[int, int]] = ()
    has_fallback: bool = False

    @property
    def likelihood(self) -> Likelihood:
        return self.examples.likelihood

    @property
    def are_rows_related(self) -> bool:
        return self.effective_share is not None

    @property
    def n_informative(self) -> float:
        """The training rows, of which those with an event count where events are rare."""
        return len(self.training) * min(1.0, float(self.examples.observed.exposure.mean()))

    @property
    def needs_all_folds(self) -> bool:
        """Whether one fold says too little to judge by, however many rows it holds."""
        return self.are_rows_related or self.likelihood.is_censored

    @property
    def worth_of_all_folds(self) -> float:
        """How many times the usual cost they are worth. One fold of labels weighs members badly."""
        return _WORTH_FOR_LABELS if self.likelihood.is_weak else 1.0

    def held_rows(self, n_folds: int) -> Indices:
        return np.concatenate([fold.held for fold in self.folds[:n_folds]])

    def held_out(self, n_folds: int) -> HeldOut:
        rows, likelihood = self.held_rows(n_folds), self.likelihood
        weights = as_evidence(self.examples.weights[rows]) * (self.effective_share or 1.0)
        observed = self.examples.observed.take(rows)
        return HeldOut(observed, weights, likelihood.scale, likelihood.is_censored)


class CrossValidation(NamedTuple):
    """A member's `answers` for the held rows of the task's first `n_folds` folds, in their order.

    A member with several settings gives answers for each, which the stack weighs like members.
    `learned` is what its refit starts from. `nll` is the held rows', if its training measured that.
    """

    answers: Sequence[Components]
    n_folds: int
    learned: Any
    nll: float | None = None
