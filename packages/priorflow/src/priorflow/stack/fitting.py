"""The stages of a stack's fit: cross-validate, weigh, refit and judge."""

from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Predictor
from priorflow.members.task import Task
from priorflow.plain import Indices
from priorflow.recipe import Stack
from priorflow.stack.stacking import weigh
from priorflow.stack.workers import Job, workers

_FEWEST_ROWS_FOR_A_VERDICT = 10
_SHARE_BEFORE_WEIGHING = 0.8  # of a budget of time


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


def fit_stack(task: Task, stack: Stack, n_jobs: int | None, rng: np.random.Generator) -> Fit:
    """Every member has its own stream of chance, so `n_jobs` does not change the model."""
    task = replace(task, budget=task.budget.share(_SHARE_BEFORE_WEIGHING), noise_prior=stack.noise)
    streams = zip(stack.members, rng.spawn(len(stack.members)), strict=True)
    jobs = [Job(member, "cross_validate", task, (), own) for member, own in streams]
    with workers(n_jobs, len(jobs)) as run:
        results = sorted(run(jobs, may_skip=True).items())
        members = [stack.members[position] for position, _ in results]
        validations, rngs = zip(*(result for _, result in results), strict=True)
        weighed = weigh(task, validations, stack.weighing)

        def refit(position: int) -> Job:
            weight = weighed.weights[position]
            is_worth_it = task.are_rows_related or weight >= stack.weighing.weight_for_a_refit
            own = replace(task, needs_refit=task.needs_refit and is_worth_it)
            return Job(
                members[position], "refit", own, (validations[position], weight), rngs[position]
            )

        kept = np.flatnonzero(weighed.weights).tolist()
        refits = run([refit(position) for position in kept], may_skip=False)
    predictor = weighed.joined({position: refits[turn][0] for turn, position in enumerate(kept)})

    names, answers, n_folds = [member.name for member in members], weighed.answers, weighed.n_folds
    weights = {name: float(weighed.weights[np.equal(names, name)].sum()) for name in names}
    held_out, held = task.held_out(n_folds), task.held_rows(n_folds)
    nll = validations[0].nll if len(validations) == 1 else None
    marginal_nll = _marginal_nll_unless_beaten(task, answers, held_out, held)
    nll = held_out.nll(answers) if nll is None else nll
    return Fit(predictor, weights, nll, marginal_nll, answers, held_out, held, n_folds)


def _marginal_nll_unless_beaten(
    task: Task, answers: Components, held_out: HeldOut, held: Indices
) -> float | None:
    """The stack was chosen on these rows, so a gain of under one standard error is none."""
    training = task.examples.take(task.training)
    predictor = task.likelihood.marginal(training.observed, training.weights)
    if predictor is None or len(held) < _FEWEST_ROWS_FOR_A_VERDICT:
        return None
    marginal = predictor.components(task.examples.rows.take(held))
    ours, plain = (
        components.finished(held_out.target).log_likelihood(held_out.observed)
        for components in (answers, marginal)
    )
    gains = (ours - plain) * held_out.weights / held_out.weights.mean()
    is_beaten = gains.mean() > gains.std() / np.sqrt(len(gains) * (task.effective_share or 1.0))
    return None if is_beaten else held_out.nll(marginal)
