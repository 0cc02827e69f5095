"""The training loop, with its optimiser and batches. It knows losses and parameters, no more."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from bayes.checks import check_counts
from bayes.noise import current_generator
from bayes.posterior import BayesianModule

#: Learns from the next batch at the given rate, and returns that batch's mean NLL.
Step = Callable[[float], Tensor]
_WARM_UP = 0.05  # shares of the steps over which the learning rate rises, and falls
_COOL_DOWN = 0.7


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
        learning_rate: Adam's peak rate. It rises at first, and falls to zero by the last step.
        n_checks: how often the losses are measured and reported.
        patience: stop after this many checks without a gain, and put the best weights back.
            With None, the last weights stay.
        seconds: the schedule speeds up to end within this time.
        max_gradient_norm: a longer gradient is scaled down to this.
    """

    steps: int = 1000
    learning_rate: float = 0.01
    batch_size: int = 128
    n_checks: int = 20
    patience: int | None = None
    seconds: float = math.inf
    max_gradient_norm: float | None = None

    def __post_init__(self) -> None:
        check_counts(steps=self.steps, batch_size=self.batch_size, n_checks=self.n_checks)
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive, got {self.learning_rate!r}")


class Check(NamedTuple):
    """The mean NLL since the last check, the validation loss or NaN, and the weights' mean sd."""

    step: int
    total_steps: int
    train_loss: float
    validation_loss: float
    posterior_sd: float | None


def run(
    module: nn.Module,
    take_step: Step,
    schedule: Schedule,
    validation_loss: Callable[[], float] | None = None,
    callback: Callable[[Check], None] | None = None,
) -> list[Check]:
    """Take the steps, and return the checks. The module is left in `eval()` mode."""
    steps, patience = schedule.steps, schedule.patience
    if patience is not None and validation_loss is None:
        raise ValueError("patience needs a validation_loss")
    started, n_due = time.monotonic(), 0
    history: list[Check] = []
    batch_nlls = []
    best_loss, best_check, best_state = math.inf, 0, None
    module.train()
    for step in range(1, steps + 1):
        spent = (time.monotonic() - started) / schedule.seconds if schedule.seconds > 0 else 1.0
        done = max(step / steps, min(spent, 1.0))
        rise, fall = done / _WARM_UP, (1 - done + 1 / steps) / _COOL_DOWN
        batch_nlls.append(take_step(schedule.learning_rate * min(rise, 1.0, fall)))
        if n_due == (n_due := int(done * schedule.n_checks + 1e-9)):
            continue

        module.eval()
        with torch.no_grad():
            train_loss = float(torch.stack(batch_nlls).mean())
            held_loss = validation_loss() if validation_loss else math.nan
            check = Check(step, round(step / done), train_loss, held_loss, _posterior_sd(module))
        if math.isnan(train_loss) or (validation_loss and math.isnan(held_loss)):
            raise FloatingPointError(f"training diverged by step {step}: lower learning_rate")
        history.append(check)
        batch_nlls.clear()
        if callback is not None:
            callback(check)
        if patience is not None:
            if check.validation_loss < best_loss:
                best_loss, best_check = check.validation_loss, len(history)
                best_state = {name: value.clone() for name, value in module.state_dict().items()}
            elif len(history) - best_check >= patience:
                break
        if n_due == schedule.n_checks:
            break
        module.train()
    if best_state is not None:
        module.load_state_dict(best_state)
    module.eval()
    return history


def autograd_steps(
    module: nn.Module,
    batch_loss: Callable[[], tuple[Tensor, Tensor]],
    max_gradient_norm: float | None = None,
) -> Step:
    """Adam's steps for `run`. `batch_loss` gives the next batch's objective, and its NLL."""
    optimiser = Adam(list(module.parameters()), max_gradient_norm)

    def take_step(learning_rate: float) -> Tensor:
        with torch.enable_grad():
            objective, nll = batch_loss()
            objective.backward()
        optimiser.step(learning_rate)
        return nll.detach()

    return take_step


def shuffled_batches(rows: Tensor, batch_size: int) -> Iterator[Tensor]:
    """Endless full batches, (..., batch), of the indices `rows`, (..., N), each line in its order.

    The rows left over from one pass are simply shuffled in with the rest for the next.
    """
    n_rows = rows.shape[-1]
    batch_size = min(batch_size, n_rows)
    lines = rows.reshape(-1, n_rows)
    while True:
        source: dict[str, Any] = {"device": rows.device, "generator": current_generator()}
        orders = [line[torch.randperm(n_rows, **source)] for line in lines]
        shuffled = torch.stack(orders).view(rows.shape)
        for start in range(0, n_rows - batch_size + 1, batch_size):
            yield shuffled[..., start : start + batch_size]


class Adam:
    """torch's fused Adam kernel. Its `Optimizer` class would spend seconds importing a compiler."""

    def __init__(
        self, parameters: Sequence[Tensor], max_gradient_norm: float | None = None
    ) -> None:
        self.parameters, self.max_gradient_norm = parameters, max_gradient_norm
        for parameter in parameters:
            parameter.grad = None
        self.states = [
            (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in parameters
        ]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        if self.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.max_gradient_norm)
        used = [
            (p, p.grad, *state)
            for p, state in zip(self.parameters, self.states, strict=True)
            if p.grad is not None
        ]
        parameters, gradients, means, squares, counts = map(list, zip(*used, strict=True))
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None


def _posterior_sd(module: nn.Module) -> float | None:
    sds = [layer.sigma.flatten() for layer in module.modules() if isinstance(layer, BayesianModule)]
    return float(torch.cat(sds).mean()) if sds else None
