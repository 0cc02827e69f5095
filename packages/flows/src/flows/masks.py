"""The masks of Germain et al. 2015, "MADE", with the hidden units sorted by degree."""

import warnings
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flows.checks import align_inputs, check_at_least


def hidden_degrees(input_size: int, hidden_size: int, conditional: bool) -> list[int]:
    """The highest input degree that each hidden unit sees, in rising order.

    Units of degree -1 see no input, only the condition: the first variable has no others to read.
    """
    lowest = -1 if conditional or input_size == 1 else 0
    n_degrees = input_size - 1 - lowest
    return [lowest + unit * n_degrees // hidden_size for unit in range(hidden_size)]


def create_masks(
    input_size: int,
    hidden_size: int,
    n_hidden: int,
    input_order: str = "sequential",
    input_degrees: Tensor | Sequence[int] | None = None,
    *,
    conditional: bool = False,
) -> tuple[list[Tensor], Tensor]:
    """The `n_hidden + 2` (out, in) masks of an autoregressive network, and its input degrees.

    Variable `i` comes at place `input_degrees[i]` in the order, and its output depends only on the
    variables before it. `conditional` sets some hidden units aside for the condition alone.

    >>> masks, degrees = create_masks(3, 4, 0, input_degrees=[2, 0, 1])
    >>> (masks[1] @ masks[0] > 0).int().tolist()
    [[0, 1, 1], [0, 0, 0], [0, 1, 0]]
    """
    check_at_least(1, input_size=input_size, hidden_size=hidden_size)
    check_at_least(0, n_hidden=n_hidden)
    degrees = _input_degrees(input_size, input_order, input_degrees)
    needed = input_size if conditional else input_size - 1
    if hidden_size < needed:
        warnings.warn(
            f"hidden_size={hidden_size} drops some dependencies among {input_size} variables: "
            f"it takes at least {needed} to keep them all",
            stacklevel=2,
        )
    hidden = torch.tensor(hidden_degrees(input_size, hidden_size, conditional))
    links = [
        hidden[:, None] >= degrees,
        *[hidden[:, None] >= hidden] * n_hidden,
        degrees[:, None] > hidden,
    ]
    return [link.to(torch.get_default_dtype()) for link in links], degrees


def _input_degrees(size: int, order: str, given: Tensor | Sequence[int] | None) -> Tensor:
    if order not in ("sequential", "random"):
        raise ValueError(f"input_order must be sequential or random, got {order!r}")
    if given is None:
        return torch.randperm(size) if order == "random" else torch.arange(size)
    degrees = torch.as_tensor(given, device="cpu")
    if degrees.dim() != 1 or sorted(degrees.tolist()) != list(range(size)):
        raise ValueError(
            f"input_degrees must hold each of 0 to {size - 1} once, got {degrees.tolist()}"
        )
    return torch.tensor(degrees.tolist(), dtype=torch.long)


class MaskedLinear(nn.Linear):
    """A linear layer with only the connections in `mask`, (n_outputs, input_size).

    A condition `y`, (..., cond_label_size), reaches every output.

    >>> MaskedLinear(3, 2, torch.ones(2, 3).tril())(torch.randn(5, 3)).shape
    torch.Size([5, 2])
    """

    mask: Tensor

    def __init__(
        self, input_size: int, n_outputs: int, mask: Tensor, cond_label_size: int | None = None
    ) -> None:
        check_at_least(
            1, input_size=input_size, n_outputs=n_outputs, cond_label_size=cond_label_size
        )
        super().__init__(input_size, n_outputs)
        mask = torch.as_tensor(mask)
        if mask.shape != self.weight.shape:
            raise ValueError(
                f"mask must have shape {(n_outputs, input_size)}, got {tuple(mask.shape)}"
            )
        self.register_buffer("mask", mask.detach().to(self.weight, copy=True))
        self.cond_label_size = cond_label_size
        if cond_label_size is not None:
            spread = cond_label_size**-0.5
            weight = torch.empty(n_outputs, cond_label_size).uniform_(-spread, spread)
            self.cond_weight = nn.Parameter(weight)

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        x, y = align_inputs(x, y, self.in_features, self.cond_label_size)
        output = F.linear(x, self.weight * self.mask, self.bias)
        return output if y is None else output + F.linear(y, self.cond_weight)
