"""The stages of a fit: audition, stack, judge and refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Predictor
from priorflow.ensemble.auditions import audition_all
from priorflow.ensemble.marginal import marginal_of
from priorflow.ensemble.stacking import FOR_CLASSES, FOR_NUMBERS, stack
from priorflow.members import Forest, Linear, Member, Networks, Trees, forest
from priorflow.members.task import Task
from priorflow.plain import Indices
from priorflow.progress import Progress

_MOST_OUTPUTS_OF_MANY_CLASSES = 50_000  # rows · classes: boosting grows a tree for each class
_FEWEST_ROWS_FOR_A_VERDICT = 10
_SECONDS_FOR_ALL_MEMBERS = 8.0


@dataclass(frozen=True)
class Fit:
    """The model, and its out-of-fold `answers` for the `held_out` outcomes of the rows `held`.

    `marginal_nll` is that of ignoring the features, or None if the model clearly does better.
    """

    predictor: Predictor
    member_weights: dict[str, float]
    validation_nll: float
    marginal_nll: float | None
    answers: Components
    held_out: HeldOut
    held: Indices
    n_folds: int


def default_members(task: Task) -> list[Member]:
    """The members that earn their time on a table of this size. None of them stores rows."""
    n_rows, n_classes = len(task.training), task.examples.n_classes
    if n_classes == 1:
        return [Networks()]
    n_outputs = n_classes if n_classes > 2 else 1
    is_short = task.budget.left < _SECONDS_FOR_ALL_MEMBERS + n_rows / 1000
    is_thorough = not (task.is_fast or task.examples.is_rate or is_short)
    earns = {
        # Whether there was an event hardly bounds a high rate, and networks then run away.
        Networks: not (task.examples.is_rate and np.isinf(task.examples.observed.high).any()),
        Trees: n_outputs <= 10 or n_outputs * n_rows <= _MOST_OUTPUTS_OF_MANY_CLASSES,
        Linear: n_outputs <= 50,
        Forest: n_outputs <= 50
        and n_rows <= forest.MOST_ROWS * (1 + 9 * task.is_best)
        and is_thorough,
    }
    return [kind() for kind in earns if earns[kind]]


def fit_members(task: Task, members: Sequence[Member] | None, rng: np.random.Generator) -> Fit:
    if members is None or task.examples.n_classes == 1:
        members = default_members(task)
    checks, report = [], task.report

    def noting(check: Progress) -> None:
        checks.append(check)
        report(check)

    task = replace(task, report=noting)
    names, candidates = zip(*audition_all(task, members, rng), strict=True)
    stacked = stack(task, candidates, FOR_NUMBERS if task.examples.targets else FOR_CLASSES)
    weights = {name: float(stacked.weights[np.equal(names, name)].sum()) for name in names}
    answers, n_folds, finish = stacked.whole
    held_out, held = task.held_out(n_folds), task.held_rows(n_folds)
    nll = held_out.nll(answers)
    if task.options["model"] != "ensemble":  # the same rows and weights, as training measured them
        nll = min(check.validation_loss for check in checks)
    marginal_nll = _marginal_nll_unless_beaten(task, answers, held_out, held)
    return Fit(finish(1.0), weights, nll, marginal_nll, answers, held_out, held, n_folds)


def _marginal_nll_unless_beaten(
    task: Task, answers: Components, held_out: HeldOut, held: Indices
) -> float | None:
    """The stack was chosen on these rows, so a gain of under one standard error is none."""
    if len(task.examples.targets) > 1 or len(held) < _FEWEST_ROWS_FOR_A_VERDICT:
        return None
    marginal = marginal_of(task.examples.take(task.training)).components(
        task.examples.rows.take(held)
    )
    ours, plain = (
        components.finished(held_out.target).log_likelihood(held_out.observed)
        for components in (answers, marginal)
    )
    gains = (ours - plain) * held_out.weights / held_out.weights.mean()
    is_beaten = gains.mean() > gains.std() / np.sqrt(len(gains) * (task.credit or 1.0))
    return None if is_beaten else held_out.nll(marginal)
