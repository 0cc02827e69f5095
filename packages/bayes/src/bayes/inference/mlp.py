"""The fast step: many copies of a plain MLP, differentiated by hand.

For small networks, autograd's bookkeeping and fresh memory cost more than the arithmetic. Here the
activations have the rows last, and live in buffers that every step uses again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bayes.inference.flat import FlatParameters

_aten = torch.ops.aten
# `forward(layer, x, out)`, and `backward(layer, gradient, x, out)`, which changes `gradient`.
_ACTIVATIONS: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    nn.ReLU: (
        lambda _, x, out: torch.clamp(x, min=0, out=out),
        lambda _, g, x, out: _aten.threshold_backward.grad_input(g, out, 0, grad_input=g),
    ),
    nn.LeakyReLU: (
        lambda f, x, out: _aten.leaky_relu.out(x, f.negative_slope, out=out),
        lambda f, g, x, out: _aten.leaky_relu_backward.grad_input(
            g, x, f.negative_slope, False, grad_input=g
        ),
    ),
    nn.SiLU: (
        lambda _, x, out: _aten.silu.out(x, out=out),
        lambda _, g, x, out: _aten.silu_backward.grad_input(g, x, grad_input=g),
    ),
    nn.GELU: (
        lambda f, x, out: _aten.gelu.out(x, approximate=f.approximate, out=out),
        lambda f, g, x, out: _aten.gelu_backward.grad_input(
            g, x, approximate=f.approximate, grad_input=g
        ),
    ),
    nn.Tanh: (
        lambda _, x, out: torch.tanh(x, out=out),
        lambda _, g, x, out: _aten.tanh_backward.grad_input(g, out, grad_input=g),
    ),
}


class BatchedMlp:
    """A `Linear`, or a `Sequential` of them and of common activations, for many weights at once."""

    def __init__(self, module: nn.Module, flat: FlatParameters) -> None:
        self.layers = _layers(module)
        self.positions = {(layer, name): position for layer, name, position in flat.slots}
        self.buffers: dict[int, Tensor] = {}
        self.units: list[Tensor] = []

    @staticmethod
    def fits(module: nn.Module) -> bool:
        layers, parameters = _layers(module), list(module.parameters())
        used = [parameter for layer in layers for parameter in layer.parameters()]
        return (
            all(type(layer) in (nn.Linear, *_ACTIVATIONS) for layer in layers)
            and isinstance(layers[0], nn.Linear)
            and len(used) == len(parameters)  # none is tied or unused
            and all(parameter.requires_grad for parameter in parameters)
            and not any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())
        )

    def forward(self, tensors: Sequence[Tensor], X: Tensor) -> Tensor:
        """The outputs, (copies, rows, outputs), for `X`, (rows, columns), until the next call."""
        x = X.T.contiguous().expand(len(tensors[0]), -1, -1)
        self.units = [x]
        for depth, layer in enumerate(self.layers):
            if isinstance(layer, nn.Linear):
                out = self._buffer(depth, x, layer.out_features)
                torch.bmm(tensors[self.positions[layer, "weight"]], x, out=out)
                if layer.bias is not None:
                    out += tensors[self.positions[layer, "bias"]].unsqueeze(-1)
            else:
                is_in_place = type(layer) in (nn.ReLU, nn.Tanh) and self._follows_linear(depth)
                out = x if is_in_place else self._buffer(depth, x, x.shape[1])
                _ACTIVATIONS[type(layer)][0](layer, x, out)
            self.units.append(x := out)
        return x.mT

    def backward(self, tensors: Sequence[Tensor], output_gradient: Tensor) -> Tensor:
        """The gradient, (copies, size), in the weights of the last `forward`."""
        gradient, parts, spare = output_gradient.mT.contiguous(), list(tensors), -1
        for depth, layer in reversed(list(enumerate(self.layers))):
            x = self.units[depth]
            if not isinstance(layer, nn.Linear):
                _ACTIVATIONS[type(layer)][1](layer, gradient, x, self.units[depth + 1])
                continue
            weight = self.positions[layer, "weight"]
            parts[weight] = torch.bmm(gradient, x.mT).flatten(1)
            if layer.bias is not None:
                parts[self.positions[layer, "bias"]] = gradient.sum(-1)
            if depth:
                spare = -3 - spare  # Two buffers take turns.
                out = self._buffer(spare, x, x.shape[1])
                gradient = torch.bmm(tensors[weight].mT, gradient, out=out)
        return torch.cat(parts, 1)

    def _follows_linear(self, depth: int) -> bool:
        return isinstance(self.layers[depth - 1], nn.Linear)

    def _buffer(self, key: int, like: Tensor, width: int) -> Tensor:
        shape = torch.Size((len(like), width, like.shape[2]))
        if key not in self.buffers or len(self.buffers[key]) < shape.numel():
            self.buffers[key] = like.new_empty(shape.numel())
        return self.buffers[key][: shape.numel()].view(shape)


def _layers(module: nn.Module) -> list[nn.Module]:
    if type(module) is nn.Sequential:
        return [layer for child in module for layer in _layers(child)]
    return [] if type(module) in (nn.Identity, nn.Dropout) else [module]
