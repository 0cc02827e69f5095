"""What the two conditioners share: activations, inputs, and how their networks start."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Activation(NamedTuple):
    module: Callable[[], nn.Module]
    apply_: Callable[[Tensor], Tensor]
    backward_: Callable[[Tensor, Tensor], Tensor]
    """Overwrites the gradient at the output with that at the input, given the output."""


_aten = torch.ops.aten
ACTIVATIONS = {
    "relu": Activation(
        nn.ReLU,
        torch.relu_,
        lambda g, out: _aten.threshold_backward.grad_input(g, out, 0, grad_input=g),
    ),
    "tanh": Activation(
        nn.Tanh, torch.tanh_, lambda g, out: _aten.tanh_backward.grad_input(g, out, grad_input=g)
    ),
    "sigmoid": Activation(
        nn.Sigmoid,
        torch.sigmoid_,
        lambda g, out: _aten.sigmoid_backward.grad_input(g, out, grad_input=g),
    ),
}


def make_activation(name: str) -> nn.Module:
    if name not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, got {name!r}")
    return ACTIVATIONS[name].module()


def may_overwrite_buffers(values: Tensor) -> bool:
    """Whether the hand-written passes can run: compilers, `torch.func` and autocast need plain ops.

    They are tuned for the CPU; an accelerator prefers a few dense products to many narrow ones.
    """
    return values.is_cpu and not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
    )


def compress(values: Tensor, reach: float) -> Tensor:
    """The identity within `reach` of zero, and logarithmic beyond."""
    if reach == math.inf or not values.numel():
        return values
    if may_overwrite_buffers(values):  # Only eager CPU code can afford to look first.
        low, high = values.detach().aminmax()
        if -reach <= low.item() and high.item() <= reach:
            return values
    inside = values.clamp(-reach, reach)
    beyond = values - inside
    return torch.addcmul(inside, beyond.sign(), beyond.abs().log1p())


@torch.no_grad()
def start_near(layer: nn.Linear, output: Tensor | None = None) -> None:
    """Make a network's last layer give about `output`, or zero, yet still depend on its input."""
    layer.weight.mul_(0.02)
    if layer.bias is not None:
        layer.bias.copy_(torch.zeros(()) if output is None else output)


def make_mlp(
    n_inputs: int, hidden_size: int, n_hidden: int, activation: str, output: Tensor
) -> nn.Sequential:
    """A network of `n_hidden + 1` hidden layers that at first gives about `output`."""
    layers: list[nn.Module] = []
    for width in [n_inputs] + [hidden_size] * n_hidden:
        layers += [nn.Linear(width, hidden_size), make_activation(activation)]
    last = nn.Linear(hidden_size, len(output))
    start_near(last, output)
    return nn.Sequential(*layers, last)
