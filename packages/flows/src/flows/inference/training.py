"""Maximum-likelihood training that keeps the averaged weights which did best on held-out rows."""

import copy
import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Generator, Tensor, nn

from flows.distributions import borrowed_stream

Model = TypeVar("Model", bound=nn.Module)
_STEPS_BETWEEN_CHECKS = 50


def train(
    model: Model,
    loss: Callable[[Model, Tensor], Tensor],
    next_batch: Callable[[], Tensor],
    held_out_loss: Callable[[Model], Tensor],
    generator: Generator,
    *,
    steps: int,
    learning_rate: float,
    patience: int,
    weight_decay: float = 0.0,
    show: Callable[[int, float], None] = lambda step, loss: None,
) -> tuple[Model, float]:
    """The best model, frozen, and its held-out loss. It stops after `patience` idle checks."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay, fused=True)
    average = copy.deepcopy(model).eval().requires_grad_(False)
    best, best_loss, idle = copy.deepcopy(average), float(held_out_loss(average)), 0
    model.train()
    with borrowed_stream(generator), torch.enable_grad():
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            loss(model, next_batch()).backward()
            if nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True).isfinite():
                optimizer.step()
            if step % 5 == 0:
                _follow(average, model, share=50 / (step + 45))
            if step % _STEPS_BETWEEN_CHECKS == 0 or step == steps:
                current, idle = float(held_out_loss(average)), idle + 1
                if current < best_loss or math.isnan(best_loss):
                    idle = idle if current > best_loss - 1e-3 else 0
                    best, best_loss = copy.deepcopy(average), current
                show(step, best_loss)
                if idle >= patience:
                    break
    return best, best_loss


@torch.no_grad()
def _follow(average: nn.Module, model: nn.Module, share: float) -> None:
    for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
        slow.lerp_(fast, share)
    for kept, current in zip(average.buffers(), model.buffers(), strict=True):
        kept.copy_(current)
