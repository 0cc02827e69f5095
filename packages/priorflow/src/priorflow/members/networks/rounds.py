"""The networks' two rounds: settings compete on held-out rows, then the best train on all rows."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from priorflow.budget import Budget
from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut, PoolingPrior, fit_pooling
from priorflow.distributions.predictor import Pooling, row_blocks
from priorflow.members.networks.freezing import state_arrays
from priorflow.members.networks.frozen import FrozenNetworks, drawn_components
from priorflow.members.networks.outputs import Outputs
from priorflow.members.networks.plan import Plan, apportion, choose_outputs, make_plan
from priorflow.members.networks.trainer import Trainer
from priorflow.members.task import Candidate, Fold, Task
from priorflow.progress import Progress

# A member of the first round saw fewer rows, so it counts for this much of a second-round one.
_FIRST_ROUND_SHARE = 0.5
# Under this held-out NLL of the standardised target, steps limit a fit more than noise does.
_NEARLY_NOISELESS = -1.2
# The larger ensemble errs less than the first round, whose rows calibrated it, for as much doubt.
SECOND_ROUND_SPREAD, SECOND_ROUND_WIDTH = 0.72, 0.96
# Under this weight in the stack, a second round is not worth its time.
_WEIGHT_FOR_A_SECOND_ROUND = 0.2
# A finalist that scores this much worse, on rows that it learned from, than the first round did
# on the same rows unseen, has diverged.
_DIVERGED = 0.5


@dataclass(frozen=True)
class FirstRound:
    plan: Plan
    body: Any
    outputs: Outputs
    pooling: Pooling  # of the settings
    held_out: Components


def audition(task: Task, options: Mapping[str, Any], rng: np.random.Generator) -> Candidate:
    outputs = choose_outputs(task, options)
    plan = make_plan(task, options, outputs)
    trainer, clock = Trainer(task.examples, task.training, outputs, plan, rng), _Clock(task.report)
    first = _first_round(task, trainer, plan, outputs, clock)
    is_hurried = math.isfinite(task.budget.end) and task.budget.left < 4 * clock.seconds()
    if plan.may_run_longer and not is_hurried:
        nll = _standard_nll(first, task.held_out(plan.n_folds))
        if nll < _NEARLY_NOISELESS:
            plan = plan.longer(first.pooling.weights.tolist(), options["learning_rate"] is None)
            first = _first_round(task, trainer, plan, outputs, clock)
    finalists = apportion(first.pooling.weights.tolist(), plan.n_finalists)
    seconds_left = task.budget.left

    @cache
    def second_round() -> tuple[Any, list[bool]]:
        settings = [plan.settings[owner] for owner in finalists]
        everything, report = Fold(task.training, task.training[:0]), clock.next_round(0)
        body = trainer.run(plan, settings, [everything], report, Budget.of(seconds_left))
        return body, _are_sound(task, first, body)

    def finish(weight: float) -> FrozenNetworks:
        pooling, bodies = first.pooling, [first.body]
        owners = list(range(len(plan.settings))) * plan.n_folds
        shares = [_FIRST_ROUND_SHARE] * len(owners)
        if finalists and weight >= _WEIGHT_FOR_A_SECOND_ROUND and seconds_left:
            body, are_sound = second_round()
            bodies, owners = [*bodies, body], owners + finalists
            shares += [1.0 if is_sound else 1e-30 for is_sound in are_sound]
            # Members that are each sure of a noisy label show its noise only by disagreeing.
            if task.examples.targets and not task.needs_all_folds:
                spread, width = (
                    pooling.spread * SECOND_ROUND_SPREAD,
                    pooling.width * SECOND_ROUND_WIDTH,
                )
                pooling = replace(pooling, spread=spread, width=width)
        weights = pooling.weights[owners] * shares / np.bincount(owners, shares)[owners]
        return FrozenNetworks(bodies, first.outputs, replace(pooling, weights=weights))

    return Candidate(first.held_out, plan.n_folds, finish)


def _first_round(
    task: Task, trainer: Trainer, plan: Plan, outputs: Outputs, clock: "_Clock"
) -> FirstRound:
    folds, n_settings = task.folds[: plan.n_folds], len(plan.settings)
    report = clock.next_round(plan.steps if plan.n_finalists else 0)
    budget = task.budget.share(0.55 if plan.n_finalists else 0.9)
    body = trainer.run(plan, plan.settings, folds, report, budget)
    outputs = replace(outputs, state=state_arrays(trainer.head))
    params = [
        body.outputs(rows)[:, position * n_settings : (position + 1) * n_settings]
        for position, fold in enumerate(folds)
        for _, rows in row_blocks(task.examples.rows.take(fold.held))
    ]
    components, owners = drawn_components(outputs, np.concatenate(params, 2))
    pooling = Pooling(np.ones(1))
    if plan.pools:
        is_trusted = task.credit is None and plan.inference == "variational"
        prior = PoolingPrior(np.ones(n_settings), width_sd=0.3 if is_trusted else 1.0)
        held_out = task.held_out(plan.n_folds)
        pooling = fit_pooling(components, owners, components.draw, held_out, prior, jointly=False)
    return FirstRound(
        plan, body, outputs, pooling, pooling.apply(components, owners, components.draw)
    )


def _are_sound(task: Task, first: FirstRound, finalists: Any) -> list[bool]:
    held_out, rows = task.held_out(first.plan.n_folds), task.held_rows(first.plan.n_folds)
    blocks = row_blocks(task.examples.rows.take(rows))
    params = np.concatenate([finalists.outputs(block) for _, block in blocks], 2)
    each = (drawn_components(first.outputs, own[:, None])[0] for own in params.swapaxes(0, 1))
    worst = held_out.nll(first.held_out) + _DIVERGED
    # Rows that came for validation are unseen by the finalists too, and so prove nothing.
    is_unseen = rows[0] >= len(task.training)
    return [bool(is_unseen or held_out.nll(components) < worst) for components in each]


def _standard_nll(first: FirstRound, held_out: HeldOut) -> float:
    """The NLL on the standardised scale, where a bin's mass counts over its width."""
    low, high = held_out.observed[:2]
    offset = -np.log(np.where(high > low, high - low, 1.0))
    return held_out._replace(observed=held_out.observed._replace(offset=offset)).nll(first.held_out)


class _Clock:
    """Counts steps on from round to round."""

    def __init__(self, report: Callable[[Progress], None]) -> None:
        self.report, self.step, self.started = report, 0, time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self.started

    def next_round(self, steps_after: int) -> Callable[[Progress], None]:
        start = self.step

        def report(check: Progress) -> None:
            self.step = start + check.step
            total = start + check.total_steps + steps_after
            self.report(replace(check, step=self.step, total_steps=total))

        return report
