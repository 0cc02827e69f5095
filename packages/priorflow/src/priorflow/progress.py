"""What a fit tells its `callback`."""

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Progress:
    """One check of training. Losses are mean NLLs.

    `validation_loss` is NaN while networks train on all the rows, since none is left to measure
    it on. `posterior_sd` is the mean sd of the weights, or None for a model with no posterior.
    """

    step: int
    total_steps: int
    train_loss: float
    validation_loss: float
    posterior_sd: float | None = None


class Recorder:
    """Keeps the checks of one fit, and passes them on. Steps count on from part to part."""

    def __init__(self, callback: Callable[[Progress], None] | None) -> None:
        self.callback, self.start, self.last_step = callback, 0, 0
        self.checks: list[Progress] = []

    def __call__(self, check: Progress) -> None:
        if self.checks and check.step <= self.last_step:
            self.start = self.checks[-1].step
        self.last_step = check.step
        step, total_steps = self.start + check.step, self.start + check.total_steps
        self.checks.append(replace(check, step=step, total_steps=total_steps))
        if self.callback is not None:
            self.callback(self.checks[-1])
