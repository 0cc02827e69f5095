"""Weighing candidates that were judged on more or fewer rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components, Logits
from priorflow.distributions.pooling import PoolingPrior, base_rate_bias, fit_pooling
from priorflow.distributions.predictor import Pool, Pooling, Predictor, side_by_side
from priorflow.members.task import Candidate, Task
from priorflow.plain import Floats

_MOST_ROWS = 2500


@dataclass(frozen=True)
class Shrinkage:
    """How far a stack is held to equal weights, and to a `spread` of its members."""

    rows: float  # imagined for each candidate
    rows_across_tiers: float  # for each candidate, or pool of those that more folds have judged
    spread: float
    squared_error: float = 0.0
    smallest_weight: float = 0.04  # a candidate with less is not worth its time


FOR_NUMBERS = Shrinkage(rows=0.5, rows_across_tiers=2.0, spread=0.6, squared_error=1.0)
FOR_CLASSES = Shrinkage(rows=0.35, rows_across_tiers=2.0, spread=0.6)


@dataclass(frozen=True)
class Stack:
    """All candidates as one, and the weight, (M,), that each has in it."""

    whole: Candidate
    weights: Floats


def stack(task: Task, candidates: Sequence[Candidate], shrinkage: Shrinkage) -> Stack:
    """Pool those that most folds have judged, then that pool with the next ones, and so on.

    So cheap members are weighed against each other on all the rows, though the networks hold out
    only some.
    """
    done: list[Stack] = []
    for n_folds in sorted({candidate.n_folds for candidate in candidates}, reverse=True):
        tier = [
            Stack(candidate, np.eye(len(candidates))[position])
            for position, candidate in enumerate(candidates)
            if candidate.n_folds == n_folds
        ]
        prior_rows = shrinkage.rows_across_tiers if done else shrinkage.rows
        done = [_pool(task, done + tier, n_folds, prior_rows, shrinkage)]
    return done[0]


def _pool(
    task: Task, parts: list[Stack], n_folds: int, prior_rows: float, shrinkage: Shrinkage
) -> Stack:
    if len(parts) == 1 and task.options["model"] != "ensemble":
        return parts[0]
    everyone = task.held_out(n_folds)
    n_rows = len(everyone.weights)
    rows = slice(0, n_rows, (n_rows - 1) // max(_MOST_ROWS, len(task.folds[0].held)) + 1)
    held_out = everyone.take(rows)

    def joined(rows: slice) -> tuple[Components, np.ndarray]:
        return side_by_side([part.whole.held_out.take(rows) for part in parts])

    pooling = Pooling(np.ones(1))
    if len(parts) > 1:
        components, owners = joined(rows)
        prior = PoolingPrior(
            np.full(len(parts), prior_rows),
            shrinkage.spread,
            0.5,
            0.3 if task.credit is None else 0.6,
            shrinkage.squared_error,
        )
        pooling = fit_pooling(components, owners, owners, held_out, prior, jointly=True)
        is_kept = pooling.weights >= min(shrinkage.smallest_weight, pooling.weights.max())
        parts = [part for part, kept in zip(parts, is_kept, strict=True) if kept]
        pooling = replace(
            pooling, weights=pooling.weights[is_kept] / pooling.weights[is_kept].sum()
        )
    components, owners = joined(slice(n_rows))
    if isinstance(pooled := pooling.apply(components, owners, owners), Logits):
        evidence = everyone.weights.sum()
        weights = everyone.weights / evidence
        shares = np.bincount(everyone.observed.low.astype(int), weights, pooled.loc.shape[-1])
        pooling = replace(pooling, bias=base_rate_bias(pooled, weights, shares, 1 / evidence))

    def finish(weight: float) -> Predictor:
        shares = weight * pooling.weights
        return Pool([p.whole.finish(s) for p, s in zip(parts, shares, strict=True)], pooling)

    whole = Candidate(pooling.apply(components, owners, owners), n_folds, finish)
    return Stack(whole, pooling.weights @ [part.weights for part in parts])
