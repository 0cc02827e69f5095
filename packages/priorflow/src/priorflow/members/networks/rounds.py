"""The networks' two rounds: settings compete on held-out rows, then the best train on all rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorflow.budget import Budget
from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut, PoolingPrior, fit_pooling
from priorflow.distributions.predictor import Pooling, row_blocks
from priorflow.members.networks.freezing import state_arrays
from priorflow.members.networks.frozen import FrozenNetworks, drawn_components
from priorflow.members.networks.outputs import Outputs
from priorflow.members.networks.plan import Plan, apportion
from priorflow.members.networks.trainer import Trainer
from priorflow.members.task import CrossValidation, Fold, Task
from priorflow.progress import Progress

# The larger ensemble errs less than the first round, whose rows calibrated it, for as much doubt.
SECOND_ROUND_SPREAD, SECOND_ROUND_WIDTH = 0.72, 0.96
# A finalist that scores this much worse, on rows that it learned from, than the first round did
# on the same rows unseen, has diverged.
_DIVERGED = 0.5


@dataclass(frozen=True)
class FirstRound:
    """The networks of the folds, and all that a second round starts from."""

    plan: Plan
    trainer: Trainer
    clock: "_Clock"
    body: Any
    outputs: Outputs
    pooling: Pooling  # of the settings
    held_out: Components
    seconds_left: float

    def refit(self, task: Task, weight: float) -> FrozenNetworks:
        """Both rounds' networks, if their stacking `weight` is worth a second."""
        plan, pooling, bodies = self.plan, self.pooling, [self.body]
        owners = list(range(len(plan.settings))) * plan.n_folds
        shares = [plan.first_round_share] * len(owners)
        if plan.n_finalists and weight >= plan.weight_for_a_second_round and self.seconds_left:
            finalists = apportion(pooling.weights.tolist(), plan.n_finalists)
            settings = [plan.settings[owner] for owner in finalists]
            everything, report = Fold(task.training, task.training[:0]), self.clock.next_round(0)
            body = self.trainer.run(
                plan, settings, [everything], report, Budget.of(self.seconds_left)
            )
            bodies, owners = [*bodies, body], owners + finalists
            shares += [1.0 if is_sound else 1e-30 for is_sound in _are_sound(task, self, body)]
            # Members that are each sure of a noisy label show its noise only by disagreeing.
            if plan.learns == "density" and not task.needs_all_folds:
                spread, width = (
                    pooling.spread * SECOND_ROUND_SPREAD,
                    pooling.width * SECOND_ROUND_WIDTH,
                )
                pooling = replace(pooling, spread=spread, width=width)
        weights = pooling.weights[owners] * shares / np.bincount(owners, shares)[owners]
        return FrozenNetworks(bodies, self.outputs, replace(pooling, weights=weights))


def cross_validate(task: Task, plan: Plan, rng: np.random.Generator) -> CrossValidation:
    plan = replace(plan, device=task.device, crosses=tuple(task.crosses))
    outputs, clock = _outputs(task, plan), _Clock(task.report)
    trainer = Trainer(task.examples, task.training, outputs, plan, rng)
    first = _first_round(task, trainer, plan, outputs, clock)
    is_hurried = math.isfinite(task.budget.end) and task.budget.left < 4 * clock.seconds()
    if (
        plan.longer_start
        and not is_hurried
        and _standard_nll(first, task.held_out(plan.n_folds)) < plan.longer_start.under
    ):
        longer = plan.longer(first.pooling.weights.tolist())
        first = _first_round(task, trainer, longer, outputs, clock)
    nll = None if plan.pools else clock.lowest_loss
    return CrossValidation(first.held_out, plan.n_folds, first, nll)


def _outputs(task: Task, plan: Plan) -> Outputs:
    likelihood, reach = task.likelihood, None
    if plan.learns != "density":
        return Outputs(plan.head, likelihood.n_classes or 1)
    # A long tail's map magnifies a stray component, until it rules an odd row's mean.
    has_long_tail = likelihood.scale and likelihood.scale.is_bent and not likelihood.is_censored
    if has_long_tail and plan.head == "mixture" and plan.head_size > 1:
        low, high = task.examples.observed.take(task.training)[:2]
        reach = float(low.min()), float(high.max())
    return Outputs(plan.head, plan.head_size, likelihood.n_scores, plan.head_width, reach=reach)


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
        prior = PoolingPrior(
            np.ones(n_settings), width_sd=0.3 if not task.are_rows_related else 1.0
        )
        held_out = task.held_out(plan.n_folds)
        pooling = fit_pooling(components, owners, components.draw, held_out, prior, jointly=False)
    answers = pooling.apply(components, owners, components.draw)
    return FirstRound(plan, trainer, clock, body, outputs, pooling, answers, task.budget.left)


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
        self.lowest_loss = math.inf

    def seconds(self) -> float:
        return time.monotonic() - self.started

    def next_round(self, steps_after: int) -> Callable[[Progress], None]:
        start = self.step

        def report(check: Progress) -> None:
            self.step, self.lowest_loss = (
                start + check.step,
                min(self.lowest_loss, check.validation_loss),
            )
            total = start + check.total_steps + steps_after
            self.report(replace(check, step=self.step, total_steps=total))

        return report
