"""Optimisers that take networks to a mode of their posterior."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.progress import Progress

#: From positions, (chains, size), to their log-densities and the gradients of those.
LogDensity = Callable[[Tensor], tuple[Tensor, Tensor]]
_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99


class Adam:
    """Gradient ascent by Adam (Kingma and Ba 2015), at a rate that falls to zero in `n_steps`.

    A step is in proportion to `stride` plus the position's own size, so that weights far larger
    than is typical are reached too. A gradient that is not finite counts as zero.
    """

    def __init__(self, position: Tensor, stride: Tensor, n_steps: int) -> None:
        self.position, self.stride, self.n_steps, self.count = position.clone(), stride, n_steps, 0
        self.mean, self.square = torch.zeros_like(position), torch.zeros_like(position)

    def step(self, gradient: Tensor) -> None:
        rate = defaults.LEARNING_RATE * (1 + math.cos(math.pi * self.count / self.n_steps)) / 2
        self.count += 1
        gradient = gradient.nan_to_num(0, 0, 0).clamp_(-1e18, 1e18)
        self.mean.lerp_(gradient, 1 - _MEAN_DECAY)
        self.square.lerp_(gradient.square_(), 1 - _SQUARE_DECAY)
        rate *= math.sqrt(1 - _SQUARE_DECAY**self.count) / (1 - _MEAN_DECAY**self.count)
        direction = self.mean / self.square.sqrt().add_(1e-12)
        self.position.addcmul_(direction, self.position.abs().add_(self.stride), value=rate)


def ascend(
    log_density: LogDensity,
    start: Tensor,
    stride: Tensor,
    n_steps: int,
    progress: Progress,
    late: slice = slice(0),
) -> Tensor:
    """Run `Adam`. The coordinates in `late` stay as they are for the first half of the steps.

    That is for the noise: if it could grow at once, it would explain the rows before the network.
    """
    adam = Adam(start, stride, n_steps)
    for count in range(n_steps):
        gradient = log_density(adam.position)[1]
        if 2 * count < n_steps:
            gradient[:, late] = 0
        adam.step(gradient)
        progress.advance()
    return adam.position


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
