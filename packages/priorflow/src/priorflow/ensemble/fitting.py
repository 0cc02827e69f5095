"""The stages of a fit: audition, stack, judge and refit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priorflow.distributions.components import Components, Logits
from priorflow.distributions.predictor import Constant, Predictor
from priorflow.ensemble.stacking import FOR_CLASSES, FOR_NUMBERS, stack
from priorflow.members import Forest, Kernel, Linear, Member, Networks, Trees, forest, kernel
from priorflow.members.task import Candidate, Task
from priorflow.outcome.marginal import summarise

_MOST_OUTPUTS_OF_MANY_CLASSES = 50_000  # rows · classes: boosting grows a tree for each class
_FEWEST_ROWS_FOR_A_VERDICT = 10


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    member_weights: dict[str, float]
    validation_nll: float


def default_members(task: Task) -> list[Member]:
    """The members that earn their time on a table of this size."""
    n_rows, n_classes = len(task.training), task.examples.n_classes
    if n_classes == 1:
        return [Networks()]
    n_outputs = n_classes if n_classes > 2 else 1
    earns = {
        Networks: True,
        Trees: n_outputs <= 10 or n_outputs * n_rows <= _MOST_OUTPUTS_OF_MANY_CLASSES,
        Linear: n_outputs <= 50,
        Forest: n_outputs <= 50 and n_rows <= forest.MOST_ROWS and not task.is_fast,
        Kernel: n_rows <= 2 * kernel.MOST_ROWS and not task.is_fast,
    }
    return [kind() for kind in earns if earns[kind]]


def fit_members(task: Task, members: Sequence[Member] | None, rng: np.random.Generator) -> Fit:
    members = members or default_members(task)
    auditions = [
        m.audition(task, own) for m, own in zip(members, rng.spawn(len(members)), strict=True)
    ]
    candidates = [candidate for own in auditions for candidate in own]
    stacked = stack(task, candidates, FOR_CLASSES if task.examples.n_classes else FOR_NUMBERS)
    names = [member.name for member, own in zip(members, auditions, strict=True) for _ in own]
    weights = {name: float(stacked.weights[np.equal(names, name)].sum()) for name in names}
    nll = task.held_out(stacked.whole.n_folds).nll(stacked.whole.held_out)
    _warn_unless_better_than_the_marginal(task, stacked.whole, nll)
    return Fit(stacked.whole.finish(1.0), weights, nll)


def _warn_unless_better_than_the_marginal(task: Task, whole: Candidate, nll: float) -> None:
    """The stack was chosen on these rows, so a gain of under one standard error is none."""
    held_out = task.held_out(whole.n_folds)
    if len(task.examples.targets) > 1 or len(held_out.weights) < _FEWEST_ROWS_FOR_A_VERDICT:
        return
    training, rows = task.examples.take(task.training), task.held_rows(whole.n_folds)
    marginal: Components
    if training.n_classes:
        marginal = Logits.of(np.log(training.shares)[None].repeat(len(rows), 0))
    else:
        marginal = Constant(summarise(training.y)).components(task.examples.rows.take(rows))
    ours, plain = (
        components.finished(held_out.target).log_likelihood(held_out.observed)
        for components in (whole.held_out, marginal)
    )
    gains = (ours - plain) * held_out.weights / held_out.weights.mean()
    if gains.mean() <= gains.std() / np.sqrt(len(gains)):
        warnings.warn(
            f"on {len(gains):,} held-out rows the model does no better than ignoring the features: "
            f"its NLL is {nll:.3f}, and that of the training targets' own distribution "
            f"{held_out.nll(marginal):.3f}",
            stacklevel=2,
        )
