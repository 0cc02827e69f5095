"""The one training loop. It knows losses and parameters, and no task."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from bayes import BayesianModule
from bayes.noise import current_generator
from priorflow.budget import UNLIMITED, Budget
from priorflow.progress import Progress

__all__ = ["Progress"]

_WARM_UP = 0.05  # shares of the steps over which the learning rate rises, and falls
_COOL_DOWN = 0.7


def train(
    module: nn.Module,
    take_step: Callable[[float], Tensor],
    validation_loss: Callable[[], float] | None,
    *,
    steps: int,
    learning_rate: float,
    n_checks: int = 40,
    patience: int | None = None,
    callback: Callable[[Progress], None] | None = None,
    budget: Budget = UNLIMITED,
) -> list[Progress]:
    """Take the steps, and return the record of the validation checks.

    `take_step` learns from the next batch at the rate that it is given, and returns its NLL. With
    `patience`, training stops after that many checks without a gain and the best weights are put
    back; otherwise the last weights stay. The schedule speeds up to end within the `budget`. The
    module is left in `eval()` mode.
    """
    seconds, n_due = budget.left, 0
    history: list[Progress] = []
    batch_nlls = []
    best_loss, best_check, best_state = math.inf, 0, None
    module.train()
    for step in range(1, steps + 1):
        spent = 1 - budget.left / seconds if 0 < seconds < math.inf else float(not seconds)
        done = max(step / steps, spent)
        rise, fall = done / _WARM_UP, (1 - done + 1 / steps) / _COOL_DOWN
        batch_nlls.append(take_step(learning_rate * min(rise, 1.0, fall)))
        if n_due == (n_due := int(done * n_checks + 1e-9)):
            continue

        module.eval()
        with torch.no_grad():
            train_loss = float(torch.stack(batch_nlls).mean())
            held_loss = validation_loss() if validation_loss else math.nan
            progress = Progress(
                step, round(step / done), train_loss, held_loss, _posterior_sd(module)
            )
        if math.isnan(train_loss) or (validation_loss and math.isnan(held_loss)):
            raise FloatingPointError(f"training diverged by step {step}: lower learning_rate")
        history.append(progress)
        batch_nlls.clear()
        if callback is not None:
            callback(progress)
        if patience is not None:
            if progress.validation_loss < best_loss:
                best_loss, best_check = progress.validation_loss, len(history)
                best_state = {name: value.clone() for name, value in module.state_dict().items()}
            elif len(history) - best_check >= patience:
                break
        if done >= 1:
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
) -> Callable[[float], Tensor]:
    """Adam's steps for `train`. `batch_loss` gives the next batch's objective, and its NLL."""
    optimiser = Adam(list(module.parameters()))

    def take_step(learning_rate: float) -> Tensor:
        with torch.enable_grad():
            objective, nll = batch_loss()
            objective.backward()
        if max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(optimiser.parameters, max_gradient_norm)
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

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self.states = [
            (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in parameters
        ]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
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
