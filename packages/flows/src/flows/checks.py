"""The checks of arguments and shapes that all layers share."""

import math
from typing import Any

import torch
from torch import Tensor


def check_at_least(minimum: int, **sizes: int | None) -> None:
    """Refuse a size that is given, but is not a whole number of at least `minimum`."""
    for name, size in sizes.items():
        if size is not None and not (hasattr(size, "__index__") and size >= minimum):
            raise ValueError(f"{name} must be a whole number of at least {minimum}, got {size!r}")


def check_width(values: Tensor, width: int, name: str = "input") -> None:
    if values.dim() == 0 or values.shape[-1] != width:
        raise ValueError(f"{name} must have shape (..., {width}), got {tuple(values.shape)}")


def check_condition(y: Tensor | None, width: int | None) -> None:
    if width is None:
        if y is not None:
            raise ValueError(
                f"got a condition y of shape {tuple(y.shape)}, but cond_label_size is None"
            )
    elif y is None:
        raise ValueError(f"a condition y of shape (..., {width}) is needed, got None")
    else:
        check_width(y, width, "the condition y")


def align_inputs(
    x: Tensor, y: Tensor | None, input_size: int, cond_label_size: int | None
) -> tuple[Tensor, Tensor | None]:
    """Check `x` and `y`, and broadcast their leading axes against each other."""
    check_width(x, input_size)
    check_condition(y, cond_label_size)
    if y is None:
        return x, None
    if x.shape[:-1] != y.shape[:-1]:
        try:
            batch = torch.broadcast_shapes(x.shape[:-1], y.shape[:-1])
        except RuntimeError:
            raise ValueError(
                f"the rows of the input, {tuple(x.shape)}, do not match those of the condition y, "
                f"{tuple(y.shape)}"
            ) from None
        x, y = x.expand(*batch, -1), y.expand(*batch, -1)
    return x, y.to(x.dtype)


def as_tensor(values: Any, name: str) -> Tensor:
    """A float64 copy on the CPU, with no gradient, of a tensor, an array, a frame or a list."""
    if isinstance(values, Tensor):
        return values.detach().to("cpu", torch.float64, copy=True)
    if hasattr(values, "filled"):  # A masked array's hidden entries are missing, not zero.
        values = values.astype(float).filled(math.nan)
    try:
        if hasattr(values, "__array__"):
            return torch.from_numpy(values.__array__().astype(float, order="C"))
        if isinstance(values, list | tuple) and values and hasattr(values[0], "__array__"):
            return torch.stack([as_tensor(row, name) for row in values])
        return torch.tensor(values, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"{name} must be a tensor or an array of numbers, got {type(values).__name__}"
        ) from None
