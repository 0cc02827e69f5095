"""Standard normal noise: plain, cheap for training, and addressable for huge tables."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_ROW_SHIFT = 8
# The increment and multipliers of SplitMix64 (Steele et al. 2014), as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))

_GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Take this thread's training noise from `generator`, which must be on the layers' device."""
    token = _GENERATOR.set(generator)
    try:
        yield
    finally:
        _GENERATOR.reset(token)


def current_generator() -> torch.Generator | None:
    """The generator of the enclosing `drawing_from`, or None for torch's global one."""
    return _GENERATOR.get()


def normal_noise(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Independent noise with the dtype and device of `like`, wherever the generator lives."""
    device = like.device if generator is None else generator.device
    return torch.randn(shape, generator=generator, dtype=like.dtype, device=device).to(like.device)


def row_noise(like: Tensor) -> Tensor:
    """Noise in the shape of `like`, (..., B, width), as overlapping windows on one stream.

    Values are independent within every row and within every column. A loss that sums over rows
    needs no more for an unbiased gradient. The result is a view: do not write to it.
    """
    *members, n_rows, width = like.shape
    shift = min(width, _ROW_SHIFT)
    stream = like.new_empty(*members, n_rows * shift + width).normal_(generator=current_generator())
    return stream.as_strided(like.shape, (*stream.stride()[:-1], shift, 1))


def random_keys(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Keys for `keyed_noise`, on the device of `like`."""
    device = like.device if generator is None else generator.device
    return torch.randint(2**62, shape, generator=generator, device=device).to(like.device)


def keyed_noise(keys: Tensor, counters: Tensor, dtype: torch.dtype) -> Tensor:
    """Noise that is a pure function of key and counter, two int64 tensors that broadcast.

    It gives any part of a huge random table without making the rest.
    """
    state = torch.add(keys, counters, alpha=_INCREMENT)
    for shift, multiplier in _MIXING_ROUNDS:
        state ^= (state >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        state *= multiplier
    # The top 24 bits, made odd, are exact in float32 and lie symmetrically inside (-1, 1).
    uniform = state.bitwise_right_shift_(39).bitwise_or_(1).float().mul_(2.0**-24)
    return uniform.erfinv_().mul_(math.sqrt(2)).to(dtype)
