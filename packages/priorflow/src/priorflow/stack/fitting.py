"""The stages of a stack's fit: cross-validate, weigh, refit and judge."""

from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Pool, Predictor
from priorflow.members.task import Task
from priorflow.plain import Indices
from priorflow.recipe import Stack
from priorflow.stack.fallback import WithFallback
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
        results = dict(sorted(run(jobs, may_skip=True).items()))
        place = next((at for at in results if stack.members[at].is_fallback), None)
        # With no other member beside it, the fallback is the stack.
        fallback = results.pop(place)[0] if place is not None and len(results) > 1 else None
        members = [stack.members[position] for position in results]
        validations, rngs = zip(*results.values(), strict=True)
        pooling, answers, n_folds = weigh(task, validations, stack.weighing)
        shares = np.split(pooling.weights, np.cumsum([len(cv.answers) for cv in validations])[:-1])
        totals, refits = np.array([own.sum() for own in shares]), []
        for position in np.flatnonzero(totals):
            is_minor = totals[position] < stack.weighing.weight_for_a_refit
            own = replace(
                task, needs_refit=task.needs_refit and (task.are_rows_related or not is_minor)
            )
            arguments = validations[position], shares[position]
            refits.append(Job(members[position], "refit", own, arguments, rngs[position]))
        parts = [part for _, (part, _) in sorted(run(refits, may_skip=False).items())]
    predictor: Predictor = Pool(parts, replace(pooling, weights=totals[totals > 0]))

    names = [member.name for member in members]
    weights = {name: float(totals[np.equal(names, name)].sum()) for name in names}
    if place is not None and fallback is not None:
        predictor = WithFallback.fit(predictor, answers, fallback, task, stack.fallback)
        name, share = stack.members[place].name, predictor.usual_weight
        weights = {other: weight * (1 - share) for other, weight in weights.items()}
        weights[name] = weights.get(name, 0.0) + share
    held_out, held = task.held_out(n_folds), task.held_rows(n_folds)
    nll = validations[0].nll if len(validations) == 1 and not stack.weighing.calibrates else None
    marginal_nll = _marginal_nll_unless_beaten(task, answers, held_out, held)
    nll = held_out.nll(answers) if nll is None else nll
    return Fit(predictor, weights, nll, marginal_nll, answers, held_out, held, n_folds)


def _marginal_nll_unless_beaten(
    task: Task, answers: Components, held_out: HeldOut, held: Indices
) -> float | None:
    """The stack was chosen on these rows, so a gain of under one standard error is none."""
    examples, own = task.examples, task.training
    predictor = task.likelihood.marginal(examples.observed.take(own), examples.weights[own])
    if predictor is None or len(held) < _FEWEST_ROWS_FOR_A_VERDICT:
        return None
    marginal = predictor.components(task.examples.rows.take(held))
    ours, plain = held_out.log_likelihoods(answers), held_out.log_likelihoods(marginal)
    gains = (ours - plain) * held_out.weights / held_out.weights.mean()
    is_beaten = gains.mean() > gains.std() / np.sqrt(len(gains) * (task.effective_share or 1.0))
    return None if is_beaten else held_out.nll(marginal)
