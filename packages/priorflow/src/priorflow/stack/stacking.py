"""Weighing members that were judged on more or fewer rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import PoolingPrior, fit_pooling
from priorflow.distributions.predictor import Pool, Pooling, Predictor, side_by_side
from priorflow.members.task import CrossValidation, Task
from priorflow.plain import Floats
from priorflow.recipe import Weighing


@dataclass(frozen=True)
class Weighed:
    """A pool of `parts`, or else one member. `weights`, (M,), are all the members' in it."""

    answers: Components
    n_folds: int
    weights: Floats
    parts: Sequence["Weighed"] = ()
    pooling: Pooling | None = None

    def joined(self, predictors: Mapping[int, Predictor]) -> Predictor:
        if self.pooling is None:
            return predictors[int(self.weights.argmax())]
        return Pool([part.joined(predictors) for part in self.parts], self.pooling)


def weigh(task: Task, validations: Sequence[CrossValidation], rules: Weighing) -> Weighed:
    """Pool those that most folds have judged, then that pool with the next ones, and so on.

    So cheap members are weighed against each other on all the rows, though the networks hold out
    only some.
    """
    each = [
        Weighed(cv.answers, cv.n_folds, own)
        for cv, own in zip(validations, np.eye(len(validations)), strict=True)
    ]
    done: list[Weighed] = []
    for n_folds in sorted({part.n_folds for part in each}, reverse=True):
        tier = [part for part in each if part.n_folds == n_folds]
        prior_rows = rules.prior_rows_across_tiers if done else rules.prior_rows
        done = [_pool(task, done + tier, n_folds, prior_rows, rules)]
    return done[0]


def _pool(
    task: Task, parts: list[Weighed], n_folds: int, prior_rows: float | None, rules: Weighing
) -> Weighed:
    if len(parts) == 1 and not rules.calibrates:
        return parts[0]
    everyone = task.held_out(n_folds)
    n_rows = len(everyone.weights)
    rows = slice(0, n_rows, (n_rows - 1) // max(rules.most_rows, len(task.folds[0].held)) + 1)

    def joined(rows: slice) -> tuple[Components, np.ndarray]:
        return side_by_side([part.answers.take(rows) for part in parts])

    pooling = Pooling(np.ones(1))
    if len(parts) > 1:
        components, owners = joined(rows)
        prior = PoolingPrior(
            np.full(len(parts), prior_rows),
            rules.spread,
            rules.spread_sd,
            rules.width_sd,
            rules.squared_error,
        )
        pooling = fit_pooling(components, owners, owners, everyone.take(rows), prior, jointly=True)
        is_kept = pooling.weights >= min(rules.smallest_weight, pooling.weights.max())
        parts = [part for part, kept in zip(parts, is_kept, strict=True) if kept]
        pooling = replace(
            pooling, weights=pooling.weights[is_kept] / pooling.weights[is_kept].sum()
        )
    components, owners = joined(slice(n_rows))
    pooling = replace(
        pooling, bias=task.likelihood.bias(pooling.apply(components, owners, owners), everyone)
    )
    weights = pooling.weights @ [part.weights for part in parts]
    return Weighed(pooling.apply(components, owners, owners), n_folds, weights, parts, pooling)
