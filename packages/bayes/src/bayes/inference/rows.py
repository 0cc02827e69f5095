"""The rows that users give, as checked tensors on the network's device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bayes.inference.network import Inputs, Network


@dataclass(frozen=True)
class Rows:
    inputs: Inputs
    y: Tensor
    weight: Tensor

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(tuple(part[index] for part in self.inputs), self.y[index], self.weight[index])

    def split(self, size: int) -> Iterator["Rows"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def spread(self, most: int) -> "Rows":
        """At most `most` rows, evenly spaced."""
        return self[:: -(-len(self) // most)]


def split_inputs(inputs: Inputs, size: int) -> Iterator[Inputs]:
    return zip(*(part.split(size) for part in inputs), strict=True)


def checked_inputs(X: Any, network: Network) -> Inputs:
    """`X` as the module's arguments: a tuple gives several."""
    given = X if isinstance(X, tuple) else (X,)
    inputs = tuple(_as_tensor(part, "X", network) for part in given)
    if len({len(part) for part in inputs}) != 1:
        raise ValueError(f"the parts of X differ in their rows: {[len(part) for part in inputs]}")
    for part in inputs:
        _refuse(~part.isfinite(), "X has a NaN or an infinite value")
    return inputs


def checked_rows(X: Any, y: Any, sample_weight: Any, network: Network) -> Rows:
    """The rows that have a weight above zero."""
    inputs, y = checked_inputs(X, network), _as_tensor(y, "y", network)
    if len(y) != len(inputs[0]):
        raise ValueError(f"X has {len(inputs[0])} rows, but y has {len(y)}")
    _refuse(y.isnan(), "y has a NaN")
    weight = torch.ones(len(y)) if sample_weight is None else sample_weight
    weight = _as_tensor(weight, "sample_weight", network).to(network.dtype)
    if weight.shape != (len(y),):
        raise ValueError(
            f"sample_weight must have the shape ({len(y)},), got {tuple(weight.shape)}"
        )
    _refuse(~weight.isfinite() | (weight < 0), "sample_weight is negative or not finite")
    if not weight.any():
        raise ValueError("there is no row to fit, or none with a weight above zero")
    rows = Rows(network.as_arguments(inputs), y, weight)
    return rows if weight.all() else rows[weight > 0]


def _as_tensor(values: Any, name: str, network: Network) -> Tensor:
    try:
        if hasattr(values, "to_numpy"):
            values = values.to_numpy()
        # The copy drops an array's negative strides and its read-only flag, which torch refuses.
        tensor = torch.as_tensor(values.copy() if hasattr(values, "copy") else values).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or an array of numbers: {error}") from error
    if tensor.dim() == 0:
        raise ValueError(f"{name} must have one entry for each row, got a single number")
    tensor = tensor.to(network.device, network.dtype if tensor.is_floating_point() else None)
    return tensor.clone() if tensor.is_inference() else tensor


def _refuse(is_bad: Tensor, problem: str) -> None:
    if is_bad.any():
        row, *column = is_bad.nonzero()[0].tolist()
        place = f"row {row}, column {column[0]}" if len(column) == 1 else f"row {row}"
        raise ValueError(f"{problem} in {place}")
