"""The stages of a stack's fit: cross-validate, weigh, refit and judge."""

import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Pool, Predictor
from priorflow.members.task import Task
from priorflow.plain import Indices
from priorflow.recipe import Stack
from priorflow.stack.fallback import WithFallback
from priorflow.stack.stacking import weigh
from priorflow.stack.workers import Job, Run, workers
from priorflow.table.rows import Rows

_FEWEST_ROWS_FOR_A_VERDICT = 10
_SHARE_BEFORE_WEIGHING = 0.8  # of a budget of time
_ROOM_FOR_A_REPEAT = 2.0  # times the seconds that the last one took


@dataclass(frozen=True)
class Average(Predictor, tag="stack.average"):
    """The even mixture of `parts`, which keeps all their components."""

    parts: list[Predictor]

    def components(self, rows: Rows) -> Components:
        joined = Components.join([part.components(rows) for part in self.parts], axis=0)
        return replace(joined, log_weight=joined.log_weight - np.log(len(self.parts)))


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
    """Under a budget of time, a repeat starts only if there is clearly room for it."""
    fits, seconds = list[Fit](), 0.0
    with workers(n_jobs, len(stack.members)) as run:
        for repeat in range(stack.n_repeats):
            if task.budget.left < _ROOM_FOR_A_REPEAT * seconds:
                break
            first, start = repeat % len(task.folds), time.monotonic()
            turned = replace(task, folds=task.folds[first:] + task.folds[:first])
            fits.append(_fit_once(turned, stack, run, rng))
            seconds = time.monotonic() - start
    return fits[0] if len(fits) == 1 else _averaged(fits)


def _averaged(fits: list[Fit]) -> Fit:
    """The held-out answers stay those of the first, since the others learned from its held rows."""
    weights = pd.DataFrame([fit.member_weights for fit in fits]).fillna(0.0).mean().to_dict()
    predictor = Average([fit.predictor for fit in fits])
    return replace(fits[0], predictor=predictor, member_weights=weights)


def _fit_once(task: Task, stack: Stack, run: Run, rng: np.random.Generator) -> Fit:
    """Every member has its own stream of chance, so `n_jobs` does not change the model."""
    task = replace(task, budget=task.budget.share(_SHARE_BEFORE_WEIGHING), noise_prior=stack.noise)
    streams = zip(stack.members, rng.spawn(len(stack.members)), strict=True)
    jobs = [Job(member, "cross_validate", task, (), own) for member, own in streams]
    results = dict(sorted(run(jobs, may_skip=True).items()))
    place = next((at for at in results if stack.members[at].is_fallback), None)
    # With no other member beside it, the fallback is the stack.
    fallback = results.pop(place) if place is not None and len(results) > 1 else None
    members = [stack.members[position] for position in results]
    validations, rngs = zip(*(each.result() for each in results.values()), strict=True)

    pooling, answers, n_folds = weigh(task, validations, stack.weighing)
    shares = np.split(pooling.weights, np.cumsum([len(cv.answers) for cv in validations])[:-1])
    totals, refits = np.array([own.sum() for own in shares]), []
    for position in np.flatnonzero(totals):
        is_minor = totals[position] < stack.weighing.weight_for_a_refit
        needs_refit = task.needs_refit and (task.are_rows_related or not is_minor)
        own = replace(task, needs_refit=needs_refit)
        arguments = validations[position], shares[position]
        refits.append(Job(members[position], "refit", own, arguments, rngs[position]))
    parts = [each.result()[0] for _, each in sorted(run(refits, may_skip=False).items())]
    predictor: Predictor = Pool(parts, replace(pooling, weights=totals[totals > 0]))

    names = [member.name for member in members]
    weights = {name: float(totals[np.equal(names, name)].sum()) for name in names}
    if place is not None and fallback is not None:
        predictor = WithFallback.fit(predictor, answers, fallback.result()[0], task, stack.fallback)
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
    if len(held) < _FEWEST_ROWS_FOR_A_VERDICT:
        return None
    examples, own = task.examples, task.training
    predictor = task.likelihood.marginal(examples.observed.take(own), examples.weights[own])
    marginal = predictor.components(task.examples.rows.take(held))
    ours, plain = held_out.log_likelihoods(answers), held_out.log_likelihoods(marginal)
    gains = (ours - plain) * held_out.weights / held_out.weights.mean()
    is_beaten = gains.mean() > gains.std() / np.sqrt(len(gains) * (task.effective_share or 1.0))
    return None if is_beaten else held_out.nll(marginal)
