"""A module's trainable tensors as one vector, and calls with other values in their place."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks

from bayes.recompute import during_backward


class FlatParameters:
    """The trainable parameters of `module`, in order. Tied ones count once."""

    def __init__(self, module: nn.Module) -> None:
        trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.names, self.tensors = list(trainable), list(trainable.values())
        self.sizes = [tensor.numel() for tensor in self.tensors]
        self.size = sum(self.sizes)
        positions = {tensor: position for position, tensor in enumerate(self.tensors)}
        #: Every (layer, attribute, position among `tensors`) that holds one of them.
        self.slots = [
            (layer, attribute, positions[tensor])
            for layer in module.modules()
            for attribute, tensor in layer._parameters.items()
            if tensor in positions
        ]

    def split(self, weights: Tensor) -> list[Tensor]:
        """Views of `weights`, (..., size), as (..., *shape) for each tensor."""
        parts = weights.split_with_sizes(self.sizes, -1) if self.sizes else []
        return [
            part.view((*weights.shape[:-1], *tensor.shape))
            for part, tensor in zip(parts, self.tensors, strict=True)
        ]

    @contextmanager
    def holding(self, values: Sequence[Tensor]) -> Iterator[None]:
        """Inside, the module computes with `values`. It is quicker than `functional_call`."""
        try:
            self._put(values)
            yield
        finally:
            self._put(self.tensors)

    def hold_for_backward(self, outputs: Tensor, values: Sequence[Tensor]) -> None:
        """Hold `values` again while checkpointed layers are recomputed for `outputs`."""
        during_backward(outputs, lambda: self._put(values), lambda: self._put(self.tensors))

    def _put(self, values: Sequence[Tensor]) -> None:
        for layer, attribute, position in self.slots:
            layer._parameters[attribute] = values[position]  # type: ignore[assignment]


class Batched:
    """Maps a function over a first axis: as one computation if it can be, or else in a loop.

    `torch.vmap` refuses recurrent layers, checkpointing and branches on values. A first call tells.
    """

    def __init__(self) -> None:
        self.can_vmap: bool | None = None

    def __call__(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        if self.can_vmap is None:
            try:
                with warnings.catch_warnings(), disable_saved_tensors_hooks("checkpointing"):
                    warnings.filterwarnings("error", "There is a performance drop")
                    result = torch.vmap(function)(*tensors)
                self.can_vmap = True
                return result
            except Exception:  # If the function itself is at fault, the loop raises that.
                self.can_vmap = False
        if self.can_vmap:
            return torch.vmap(function)(*tensors)
        return torch.stack([function(*parts) for parts in zip(*tensors, strict=True)])
