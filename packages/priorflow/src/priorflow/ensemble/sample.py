"""The encoded rows of one fit, from which each part of a model is learned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from priorflow.budget import UNLIMITED, Budget
from priorflow.ensemble.drift import fit_in_time
from priorflow.ensemble.fitting import Fit, fit_members
from priorflow.ensemble.folds import Splitter
from priorflow.members.task import Examples, Task
from priorflow.members.weights import as_evidence
from priorflow.outcome.observed import Observed
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress
from priorflow.table.rows import Rows

_HELD_ROWS_IN_TIME = 150  # the most that a forecast's held rows are worth, as they err together
_ROWS_A_GROUP = 3.0  # the least that a group is worth


@dataclass(frozen=True)
class Sample:
    """The first `n_training` of the `rows` are learned from. Any others came for validation.

    `clock` is the position of time among the numbers, if the rows have an order. `n_set_aside` of
    the rows for validation were taken from the training table, whose total they are part of.
    """

    rows: Rows
    weights: Floats
    n_training: int
    splitter: Splitter
    options: Mapping[str, Any]
    report: Callable[[Progress], None]
    clock: int | None = None
    budget: Budget = UNLIMITED
    n_set_aside: int = 0

    @property
    def training(self) -> slice:
        return slice(self.n_training)

    @property
    def own_weights(self) -> Floats:
        """The weights of the training table's rows, which come first."""
        return self.weights[: self.n_training + self.n_set_aside]

    def only(self, is_kept: Any) -> "Sample":
        kept = np.flatnonzero(is_kept)
        splitter = replace(self.splitter, strata=None).among(kept)
        weights, n_training = self.weights[kept], int((kept < self.n_training).sum())
        rows, weights = self.rows.take(kept), weights / weights[:n_training].mean()
        n_set_aside = int((kept < len(self.own_weights)).sum()) - n_training
        sizes: dict[str, Any] = {"n_training": n_training, "n_set_aside": n_set_aside}
        return replace(self, rows=rows, weights=weights, splitter=splitter, **sizes)

    def sharing_time(self, fraction: float) -> "Sample":
        return replace(self, budget=self.budget.share(fraction))

    def examples(self, observed: Observed, **kind: Any) -> Examples:
        weights = np.append(
            as_evidence(self.weights[self.training]), self.weights[self.n_training :]
        )
        return Examples(self.rows, observed, weights, **kind)

    def fit(self, examples: Examples) -> Fit:
        splitter, share = self.splitter, 1.0
        if examples.n_classes:
            splitter = replace(splitter, strata=examples.y)
            share = 4 * (1 - examples.shares.max())
        elif examples.is_rate:
            share = 2 * float(examples.observed.exposure.mean())
        training = np.arange(self.n_training)
        folds = splitter.folds(training, share)
        task = Task(examples, training, folds, self.options, self.report, budget=self.budget)
        if splitter.groups is not None:
            worth = independent_rows(
                examples.columns[:, 0].reshape(len(examples), -1)[:, 0], splitter.groups
            )
            task = replace(task, credit=min(1.0, worth / len(examples)))
        if splitter.times is not None:
            credit = _HELD_ROWS_IN_TIME / len(task.held_rows(len(task.folds)))
            task = replace(task, credit=min(task.credit or 1.0, credit))
        fit = partial(fit_members, members=self.options["members"], rng=splitter.rng)
        if self.clock is None or examples.n_classes or len(examples.targets) > 1:
            return fit(task)
        return fit_in_time(task, self.clock, fit, splitter.rng)


def shared_variance(errors: Floats, blocks: Indices) -> float:
    """The correlation, around zero, of two `errors` in one of the `blocks`. Both are (N,)."""
    sums, squares, sizes = (np.bincount(blocks, values) for values in (errors, errors**2, None))
    n_pairs = (sizes * (sizes - 1.0)).sum()
    if not n_pairs or not squares.any():
        return 0.0
    return float(np.clip((sums**2 - squares).sum() / n_pairs / np.mean(errors**2), 0, 1))


def independent_rows(values: Floats, groups: Indices) -> float:
    """How many independent rows the grouped `values` are worth (Kish's design effect)."""
    sizes = np.bincount(groups)
    effect = 1 + (sizes @ sizes / len(values) - 1) * shared_variance(values - values.mean(), groups)
    return float(
        max(len(values) / effect, min(len(values), _ROWS_A_GROUP * np.count_nonzero(sizes)))
    )
