"""Seeding one thread's training, without touching the generator that all threads share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bayes.noise import current_generator, drawing_from

_RANDOM_FUNCTIONS = {
    "kaiming_uniform_",
    "normal_",
    "rand",
    "randint",
    "randn",
    "randperm",
    "uniform_",
}


@contextmanager
def seeded_training(seed: int, device: torch.device) -> Iterator[None]:
    """Inside, batches and the noise of training come from a generator of this block's own."""
    with drawing_from(torch.Generator(device).manual_seed(seed)):
        yield


class SeededBuilding(TorchFunctionMode):
    """Inside, new modules draw their first weights from `seed`. It slows every torch call."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in _RANDOM_FUNCTIONS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self.generator}
        return func(*args, **kwargs)


def normal_like(like: Tensor) -> Tensor:
    return torch.empty_like(like).normal_(generator=current_generator())


def uniform_like(like: Tensor) -> Tensor:
    return torch.empty_like(like).uniform_(generator=current_generator())
