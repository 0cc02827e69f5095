"""The fast path: many copies of a plain MLP as batched matrix products, with the rows last."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bayes.inference.flat import FlatParameters

_ELEMENTWISE = (
    *(nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.ELU, nn.Mish),
    *(nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Identity, nn.Dropout),
)


class BatchedMlp:
    """A `Linear`, or a `Sequential` of them and of elementwise layers, for many weights at once."""

    def __init__(self, module: nn.Module, flat: FlatParameters) -> None:
        self.layers = _layers(module)
        self.positions = {(layer, name): position for layer, name, position in flat.slots}

    @staticmethod
    def fits(module: nn.Module) -> bool:
        has_hooks = any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())
        is_plain = all(type(layer) in (nn.Linear, *_ELEMENTWISE) for layer in _layers(module))
        is_trainable = all(parameter.requires_grad for parameter in module.parameters())
        starts_linear = type(_layers(module)[0]) is nn.Linear
        return is_plain and is_trainable and starts_linear and not has_hooks

    def __call__(self, tensors: Sequence[Tensor], X: Tensor) -> Tensor:
        """The outputs, (copies, rows, outputs), for `X`, (rows, columns)."""
        units = X.T.expand(len(tensors[0]), -1, -1)
        for layer in self.layers:
            if not isinstance(layer, nn.Linear):
                units = layer.forward(units)
                continue
            weight = tensors[self.positions[layer, "weight"]]
            units = torch.bmm(weight, units)
            if layer.bias is not None:
                units += tensors[self.positions[layer, "bias"]].unsqueeze(-1)
        return units.mT


def _layers(module: nn.Module) -> list[nn.Module]:
    if type(module) is not nn.Sequential:
        return [module]
    return [layer for child in module for layer in _layers(child)]
