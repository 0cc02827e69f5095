"""Weighing the members' answers, and the one calibration of their mixture."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import PoolingPrior, fit_pooling
from priorflow.distributions.predictor import Pooling, side_by_side
from priorflow.members.task import CrossValidation, Task
from priorflow.plain import Floats
from priorflow.recipe import Weighing


class Weighed(NamedTuple):
    """A `pooling` of all the members' answers, and what it answers for the first `n_folds`."""

    pooling: Pooling
    answers: Components
    n_folds: int


def weigh(task: Task, validations: Sequence[CrossValidation], rules: Weighing) -> Weighed:
    """Weigh those that most folds have judged, then their mixture against the next, and so on.

    So cheap members are weighed against each other on all the rows, though the networks hold out
    only some. The last step that keeps a member gives the calibration.
    """
    each = [answers for cv in validations for answers in cv.answers]
    members = np.repeat(np.arange(len(validations)), [len(cv.answers) for cv in validations])
    folds = np.array([cv.n_folds for cv in validations])[members]
    best = None
    for n_folds in np.unique(folds)[::-1].tolist():
        # Each row of `parts` is a mixture of the answers, which gets one weight.
        parts, n_settings = np.eye(len(each))[folds == n_folds], np.bincount(members)[members]
        prior_rows = (rules.prior_rows or 0.0) / (parts @ n_settings)
        if best is not None:
            parts = np.vstack([best.pooling.weights, parts])
            prior_rows = rules.prior_rows_across_tiers / np.sqrt(
                np.append(1, parts[1:] @ n_settings)
            )
        pooling = _fit(task, each, parts, prior_rows, n_folds, rules)
        totals = np.bincount(members, pooling.weights)
        is_kept = totals[members] >= min(rules.smallest_weight, totals.max())
        if best is None or is_kept[folds == n_folds].any():
            weights = pooling.weights * is_kept / totals[np.unique(members[is_kept])].sum()
            best = _applied(task, each, replace(pooling, weights=weights), n_folds, rules)
    assert best is not None
    return best


def _fit(
    task: Task,
    each: list[Components],
    parts: Floats,
    prior_rows: Floats,
    n_folds: int,
    rules: Weighing,
) -> Pooling:
    held_out = task.held_out(n_folds)
    n_rows = len(held_out.weights)
    rows = slice(0, n_rows, (n_rows - 1) // max(rules.most_rows, len(task.folds[0].held)) + 1)
    used = np.flatnonzero(parts.any(0))
    components, owners = side_by_side([each[position].take(rows) for position in used])
    shares = parts.sum(0)[used][owners]
    components = replace(components, log_weight=components.log_weight + np.log(shares)[:, None])
    assert rules.width_sd is not None
    prior = PoolingPrior(
        prior_rows,
        rules.spread,
        rules.spread_sd,
        rules.width_sd,
        rules.squared_error,
        rules.coverage,
    )
    pooling = Pooling(np.ones(1))
    if rules.calibrates or len(parts) > 1:
        pooling = fit_pooling(components, parts.argmax(0)[used][owners], held_out.take(rows), prior)
    if not rules.calibrates:
        pooling = replace(pooling, spread=1.0, width=1.0)
    return replace(pooling, weights=pooling.weights @ parts)


def _applied(
    task: Task, each: list[Components], pooling: Pooling, n_folds: int, rules: Weighing
) -> Weighed:
    held_out, used = task.held_out(n_folds), np.flatnonzero(pooling.weights)
    joined = side_by_side([each[position].take(slice(len(held_out.weights))) for position in used])
    own = replace(pooling, weights=pooling.weights[used])
    bias = task.likelihood.bias(own.apply(*joined), held_out) if rules.calibrates else None
    return Weighed(replace(pooling, bias=bias), replace(own, bias=bias).apply(*joined), n_folds)
