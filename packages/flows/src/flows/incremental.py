"""Inverting a masked network with one product for each weight, not D.

Step `s` finishes group `s` of every layer in turn, ending with the parameters of variable `s`. That
variable is then known, and is the first layer's input group `s + 1`.

Reading all earlier groups anew at each step would be bound by memory traffic. Instead, when group
`s` arrives, the last `k` input groups are added to the next `k` outputs at once, where `k` is the
largest power of two in `s + 1`. As in a Fenwick tree, every output gets each of its inputs exactly
once, and most of the arithmetic falls in a few large products. No block holds a masked weight.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from flows.elementwise import ElementwiseMap
from flows.triangular import Edges, group_sizes


def _reach(step: int, n_steps: int) -> tuple[int, int]:
    """At `step`, the first input group to be read, and the output group to stop before."""
    span = (step + 1) & -(step + 1)
    return step + 1 - span, min(step + span, n_steps)


def invert_in_place(
    noise: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    edges: Sequence[Edges],
    activate_: Callable[[Tensor], Tensor],
    elementwise: ElementwiseMap,
) -> tuple[Tensor, Tensor]:
    """Data and log-derivatives for `noise`, all (D, rows) in the variables' order. No gradients.

    Layer `i` has `weights[i]`, `biases[i]` of shape (units, 1 or rows), and reads the groups
    `edges[i]`; the last of `edges` are the groups of the output.
    """
    n_steps, n_rows = noise.shape
    x = torch.empty_like(noise)
    units = [x, *(bias.expand(-1, n_rows).clone() for bias in biases)]
    last, log_slopes = len(weights) - 1, []
    for step, value in enumerate(noise.unbind(0)):
        first, stop = _reach(step, n_steps)
        for layer, weight in enumerate(weights):
            inputs, outputs, sums = edges[layer], edges[layer + 1], units[layer + 1]
            read = slice(inputs[first], inputs[step + 1])
            written = slice(outputs[step], outputs[stop])
            if read.start < read.stop:
                sums[written].addmm_(weight[written, read], units[layer][read])
            group = sums[outputs[step] : outputs[step + 1]]
            if layer < last:
                activate_(group)
        x[step], log_slope = elementwise.apply(value, group, inverse=True)
        log_slopes.append(log_slope)
    return x, torch.stack(log_slopes)


def invert_differentiably(
    noise: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    edges: Sequence[Edges],
    activate: Callable[[Tensor], Tensor],
    elementwise: ElementwiseMap,
) -> tuple[Tensor, Tensor]:
    """The sweep of `invert_in_place`, overwriting nothing, so that autograd can follow it."""
    n_rows = noise.shape[1]
    layers = [
        _GrowingProduct(weight, bias.expand(-1, n_rows), edges[index], edges[index + 1])
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True))
    ]
    group = noise.new_empty(0, n_rows)
    variables, log_slopes = [], []
    for value in noise.unbind(0):
        for layer in layers[:-1]:
            group = activate(layer.extend(group))
        variable, log_slope = elementwise.apply(value, layers[-1].extend(group), inverse=True)
        variables.append(variable)
        log_slopes.append(log_slope)
        group = variable[None]
    return torch.stack(variables), torch.stack(log_slopes)


class _GrowingProduct:
    """One layer's product with inputs that arrive a group at a time."""

    def __init__(self, weight: Tensor, bias: Tensor, inputs: Edges, outputs: Edges) -> None:
        self.widths, self.heights = group_sizes(inputs), group_sizes(outputs)
        self.sums = list(bias.split_with_sizes(self.heights))
        self.arrived: list[Tensor] = []
        self.blocks = self._cut(weight[:, : inputs[-1]], 0, len(self.widths))

    def _cut(self, weight: Tensor, start: int, stop: int) -> list[Tensor]:
        """The block for each step from `start` to `stop`, out of the square that those span.

        Slicing each from the whole weight would cost a weight-sized gradient for every step.
        """
        if start == stop:
            return []
        step = start + (1 << ((stop - start).bit_length() - 1)) - 1
        above, before = sum(self.heights[start:step]), sum(self.widths[start : step + 1])
        top, bottom = weight.split_with_sizes([above, weight.shape[0] - above])
        block, rest = bottom.split_with_sizes([before, weight.shape[1] - before], 1)
        earlier = self._cut(top[:, : before - self.widths[step]], start, step)
        return [*earlier, block, *self._cut(rest[self.heights[step] :], step + 1, stop)]

    def extend(self, group: Tensor) -> Tensor:
        """Take the next input group, and return the output group that it completes."""
        step = len(self.arrived)
        self.arrived.append(group)
        first, stop = _reach(step, len(self.sums))
        sums = torch.addmm(
            _join(self.sums[step:stop]), self.blocks[step], _join(self.arrived[first:])
        )
        self.sums[step:stop] = sums.split_with_sizes(self.heights[step:stop])
        return self.sums[step]


def _join(groups: list[Tensor]) -> Tensor:
    return groups[0] if len(groups) == 1 else torch.cat(groups)
