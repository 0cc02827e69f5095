"""The encoded rows of one fit, from which each part of a model is learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorflow.budget import Budget
from priorflow.likelihoods.base import Likelihood
from priorflow.likelihoods.examples import Examples
from priorflow.likelihoods.weights import as_evidence
from priorflow.members.task import Task
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress
from priorflow.stack.folds import Splitter
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed


@dataclass(frozen=True)
class Machine:
    """Where a fit runs, and who hears of its progress. None of it changes the model's recipe."""

    report: Callable[[Progress], None]
    device: str
    n_jobs: int | None


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The first `n_training` of the `rows` are learned from. Any others came for validation.

    `n_set_aside` of those were taken from the training table, whose total they are part of.
    `owners` gives the column of each of the rows' slots. `clock` is the position of time among
    them, if the rows have an order, and `crosses` are the positions of crossed columns.
    """

    rows: Rows
    weights: Floats
    n_training: int
    n_set_aside: int
    splitter: Splitter
    owners: Indices
    clock: int | None
    crosses: Sequence[tuple[int, int]]
    budget: Budget
    machine: Machine

    @property
    def training(self) -> slice:
        return slice(self.n_training)

    @property
    def own_weights(self) -> Floats:
        """The weights of the training table's rows, which come first."""
        return self.weights[: self.n_training + self.n_set_aside]

    def only(self, is_kept: Any) -> "Sample":
        kept = np.flatnonzero(is_kept)
        weights, n_training = self.weights[kept], int((kept < self.n_training).sum())
        return replace(
            self,
            rows=self.rows.take(kept),
            weights=weights / weights[:n_training].mean(),
            n_training=n_training,
            n_set_aside=int((kept < len(self.own_weights)).sum()) - n_training,
            splitter=replace(self.splitter, strata=None).among(kept),
        )

    def sharing_time(self, fraction: float) -> "Sample":
        return replace(self, budget=self.budget.share(fraction))

    def examples(self, observed: Observed, likelihood: Likelihood) -> Examples:
        weights = np.append(
            as_evidence(self.weights[self.training]), self.weights[self.n_training :]
        )
        return Examples(self.rows, observed, weights, likelihood)

    def task(self, examples: Examples) -> Task:
        """Cut the folds, and find what their rows are worth."""
        likelihood, observed, rules = examples.likelihood, examples.observed, self.splitter.rules
        splitter, training = (
            replace(self.splitter, strata=likelihood.strata(observed)),
            np.arange(self.n_training),
        )
        folds = splitter.folds(training, likelihood.event_share(observed, examples.weights))
        shares = []
        if splitter.groups is not None:
            worth = independent_rows(
                likelihood.columns(observed)[:, 0], splitter.groups, rules.rows_a_group
            )
            shares.append(worth / len(examples))
        if splitter.times is not None:
            shares.append(rules.held_rows_in_time / sum(len(fold.held) for fold in folds))
        enough = max(rules.rows_without_a_refit, rules.share_without_a_refit * len(training))
        return Task(
            examples,
            training,
            folds,
            effective_share=min(1.0, *shares) if shares else None,
            needs_refit=bool(shares) or len(folds[0].training) < enough,
            report=self.machine.report,
            budget=self.budget,
            device=self.machine.device,
            crosses=self.crosses,
        )


def shared_variance(errors: Floats, blocks: Indices) -> float:
    """The correlation, around zero, of two `errors` in one of the `blocks`. Both are (N,)."""
    sums, squares, sizes = (np.bincount(blocks, values) for values in (errors, errors**2, None))
    n_pairs = (sizes * (sizes - 1.0)).sum()
    if not n_pairs or not squares.any():
        return 0.0
    return float(np.clip((sums**2 - squares).sum() / n_pairs / np.mean(errors**2), 0, 1))


def independent_rows(values: Floats, groups: Indices, least_a_group: float) -> float:
    """How many independent rows the grouped `values` are worth (Kish's design effect)."""
    sizes = np.bincount(groups)
    effect = 1 + (sizes @ sizes / len(values) - 1) * shared_variance(values - values.mean(), groups)
    return float(
        max(len(values) / effect, min(len(values), least_a_group * np.count_nonzero(sizes)))
    )
