"""What the two conditioners share: activations, and how their networks start."""

import torch
from torch import Tensor, nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
IN_PLACE_ACTIVATIONS = {"relu": Tensor.relu_, "tanh": Tensor.tanh_, "sigmoid": Tensor.sigmoid_}


def make_activation(name: str) -> nn.Module:
    if name not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, got {name!r}")
    return ACTIVATIONS[name]()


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
