"""The networks' two rounds: settings compete on held-out rows, then the best train on all rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorflow.budget import Budget
from priorflow.distributions.components import Components, log_sum
from priorflow.distributions.pooling import HeldOut, stacking_weights
from priorflow.distributions.predictor import Pooling, row_blocks
from priorflow.members.networks.freezing import state_arrays
from priorflow.members.networks.frozen import FrozenNetworks, drawn_components
from priorflow.members.networks.outputs import FLOW_MODELS, Outputs
from priorflow.members.networks.plan import INFERENCE_AT_MODES, Plan, apportion
from priorflow.members.networks.trainer import Trainer
from priorflow.members.task import CrossValidation, Fold, Task
from priorflow.plain import Floats
from priorflow.progress import Progress

# A finalist that scores this much worse, on rows that it learned from, than the first round did
# on the same rows unseen, has diverged.
_DIVERGED = 0.5
# A mode that learns few rows by heart has next to no noise, so its draws alone would be spikes.
_SMOOTHING_AT_A_MODE = 0.7


@dataclass(frozen=True)
class FirstRound:
    """The networks of the folds, and all that a second round starts from."""

    plan: Plan
    trainer: Trainer
    clock: "_Clock"
    body: Any
    outputs: Outputs
    answers: list[Components]  # each setting's, for the held rows
    seconds_left: float

    def refit(self, task: Task, weights: Floats) -> FrozenNetworks:
        """Both rounds' networks, if the settings' stacking `weights` are worth a second."""
        plan, bodies = self.plan, [self.body]
        owners = list(range(len(plan.settings))) * plan.n_folds
        shares = [plan.first_round_share] * len(owners)
        is_worth_it = weights.sum() >= plan.weight_for_a_second_round
        if plan.n_finalists and is_worth_it and self.seconds_left:
            finalists = apportion(weights.tolist(), plan.n_finalists)
            settings = [plan.settings[owner] for owner in finalists]
            everything, report = Fold(task.training, task.training[:0]), self.clock.next_round(0)
            body = self.trainer.run(
                plan, settings, [everything], report, Budget.of(self.seconds_left)
            )
            bodies, owners = [*bodies, body], owners + finalists
            shares += [1.0 if is_sound else 1e-30 for is_sound in _are_sound(task, self, body)]
        each = weights[owners] * shares / np.bincount(owners, shares)[owners]
        return FrozenNetworks(bodies, self.outputs, Pooling(each / weights.sum()))

    def log_likelihoods(self, held_out: HeldOut) -> Floats:
        """(settings, rows), on the standardised scale."""
        return np.stack([held_out.log_likelihoods(answers) for answers in self.answers])


def cross_validate(task: Task, plan: Plan, rng: np.random.Generator) -> CrossValidation:
    n_folds = min(plan.n_folds, len(task.folds))
    plan = replace(plan, n_folds=n_folds, device=task.device, crosses=tuple(task.crosses))
    outputs, clock = _outputs(task, plan), _Clock(task.report)
    trainer = Trainer(task.examples, task.training, outputs, plan, rng)
    first = _first_round(task, trainer, plan, outputs, clock)
    is_hurried = math.isfinite(task.budget.end) and task.budget.left < 4 * clock.seconds()
    if plan.longer_start and not is_hurried:
        held_out = task.held_out(plan.n_folds)
        each, (low, high) = first.log_likelihoods(held_out), held_out.observed[:2]
        each -= np.log(np.where(high > low, high - low, 1.0))  # a bin's mass counts over its width
        weights = stacking_weights(each, held_out.weights, 1.0)
        nll = -np.average(log_sum(each + np.log(weights)[:, None]), weights=held_out.weights)
        if nll < plan.longer_start.under:
            first = _first_round(task, trainer, plan.longer(weights.tolist()), outputs, clock)
    measured = None if plan.model == "ensemble" else clock.lowest_loss
    return CrossValidation(first.answers, plan.n_folds, first, measured)


def _outputs(task: Task, plan: Plan) -> Outputs:
    if plan.head in ("spline", *FLOW_MODELS):
        outputs = Outputs(plan.head, plan.head_size, width=plan.head_width)
    else:
        observed = task.examples.observed.take(task.training)
        outputs = Outputs.of(task.likelihood, observed, plan.head_size)
    is_at_modes = plan.inference in INFERENCE_AT_MODES and plan.learns == "density"
    return replace(outputs, smoothing=_SMOOTHING_AT_A_MODE) if is_at_modes else outputs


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
    by_setting = np.concatenate(params, 2).swapaxes(0, 1)
    answers = [drawn_components(outputs, own[:, None])[0] for own in by_setting]
    return FirstRound(plan, trainer, clock, body, outputs, answers, task.budget.left)


def _are_sound(task: Task, first: FirstRound, finalists: Any) -> list[bool]:
    held_out, rows = task.held_out(first.plan.n_folds), task.held_rows(first.plan.n_folds)
    blocks = row_blocks(task.examples.rows.take(rows))
    params = np.concatenate([finalists.outputs(block) for _, block in blocks], 2)
    each = (drawn_components(first.outputs, own[:, None])[0] for own in params.swapaxes(0, 1))
    worst = min(map(held_out.nll, first.answers)) + _DIVERGED
    # Rows that came for validation are unseen by the finalists too, and so prove nothing.
    is_unseen = rows[0] >= len(task.training)
    return [bool(is_unseen or held_out.nll(components) < worst) for components in each]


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
