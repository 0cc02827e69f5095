"""Optimisers that take networks to a mode of their posterior."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.progress import Progress
from bayes.training.loop import Adam

#: From positions, (chains, size), to their log-densities and the gradients of those.
LogDensity = Callable[[Tensor], tuple[Tensor, Tensor]]


def ascend(
    log_density: LogDensity,
    start: Tensor,
    stride: Tensor,
    n_steps: int,
    progress: Progress,
    late: slice = slice(0),
) -> Tensor:
    """Gradient ascent by Adam, at a rate that falls to zero. A gradient that is not finite is zero.

    A step is in proportion to `stride` plus the position's own size, so that weights far larger
    than is typical are reached too. The coordinates in `late` wait for half of the steps. That is
    for the noise: if it could grow at once, it would explain the rows before the network.
    """
    position, descent = start.clone(), start.new_zeros(start.shape)
    adam = Adam([descent])
    for count in range(n_steps):
        gradient = log_density(position)[1]
        if 2 * count < n_steps:
            gradient[:, late] = 0
        descent.zero_().grad = gradient.nan_to_num(0, 0, 0).clamp_(-1e18, 1e18).contiguous()
        adam.step(defaults.LEARNING_RATE * (1 + math.cos(math.pi * count / n_steps)) / 2)
        position.addcmul_(descent, position.abs().add_(stride), value=-1)
        progress.advance()
    return position


def polish(log_density: LogDensity, start: Tensor, stride: Tensor, n_steps: int) -> Tensor:
    """Close in on the modes by L-BFGS, which correlated weights do not slow as they do Adam."""
    scaled = (start / stride).double()
    optimiser = torch.optim.LBFGS(
        [scaled], max_iter=n_steps, history_size=20, line_search_fn="strong_wolfe"
    )
    best_loss, best = math.inf, start

    def loss() -> float:
        nonlocal best_loss, best
        position = scaled.to(start.dtype) * stride
        value, gradient = log_density(position)
        if not (value.isfinite().all() and gradient.isfinite().all()):
            raise FloatingPointError
        scaled.grad, total = (-gradient * stride).double(), -float(value.double().sum())
        if total <= best_loss:
            best_loss, best = total, position
        return total

    try:
        optimiser.step(loss)
    except FloatingPointError:
        return best
    return best
