"""Checking that a model which learned from all rows is as good as the one that was validated."""

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.predictor import Predictor
from priorflow.members.task import Task

_MOST_ROWS = 1000
_STANDARD_ERRORS = 2.0


def is_sound(refitted: Predictor, validated: Components, task: Task) -> bool:
    """Whether it is not clearly worse on the first held rows than the `validated` answers were.

    It has seen those rows, so it should be better. If it is worse, its training went wrong.
    """
    some = slice(min(_MOST_ROWS, validated.loc.shape[1]))
    held_out = task.held_out(len(task.folds)).take(some)
    rows = task.examples.rows.take(task.held_rows(len(task.folds))[some])
    answers = refitted.joined(rows)
    before, after = map(held_out.log_likelihoods, (validated.take(some), answers))
    losses = (before - after) * held_out.weights
    return bool(losses.sum() <= _STANDARD_ERRORS * losses.std() * np.sqrt(len(losses)) + 1)
