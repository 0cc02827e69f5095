"""Inverting a masked network with one product for each weight, not D.

Step `s` finishes group `s` of every layer in turn, ending with the parameters of variable `s`. That
variable is then known, and is the first layer's input group `s + 1`.

A layer with few inputs reads them all at each step, and one with few outputs adds each new group to
them all. In a wide layer either would be bound by memory traffic, so when group `s` arrives, the
last `k` input groups are added to the next `k` output groups at once, where `k` is the largest
power of two in `s + 1`. As in a Fenwick tree, every output gets each of its inputs exactly once,
and most of the arithmetic falls in a few large products. No block holds a masked weight, so the
masks are never applied.

Activations are feature-major, (units, rows). Biases need no care: each layer's first input group
starts with `constants`, a row of ones and any condition, which its weight has columns for.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from flows.elementwise import ElementwiseMap
from flows.networks import compress
from flows.triangular import Edges, empty_columns

_FEW_INPUTS, _FEW_OUTPUTS = 80, 32


class _Update(NamedTuple):
    """One product: the outputs `written` gain from the inputs `read`."""

    written: slice
    read: slice
    block: tuple[tuple[int, int], tuple[int, int], int]
    """That part of a contiguous weight, as the arguments of `as_strided`, the cheapest view."""


class LayerSweep:
    """A layer's index arithmetic, done once. Its input group 0 gains `n_constants` units."""

    def __init__(self, inputs: Edges, outputs: Edges, n_constants: int) -> None:
        inputs = [0, *(edge + n_constants for edge in inputs[1:])]
        self.widths, self.heights = (
            [stop - start for start, stop in pairwise(edges)] for edges in (inputs, outputs)
        )
        self.updates: list[_Update] = []
        for step in range(len(self.widths)):
            first, stop = _reach(step, len(self.widths))
            if inputs[-1] <= _FEW_INPUTS:
                first, stop = 0, step + 1
            elif outputs[-1] <= _FEW_OUTPUTS:
                first, stop = step, len(self.widths)
            top, bottom, left, right = outputs[step], outputs[stop], inputs[first], inputs[step + 1]
            block = (bottom - top, right - left), (inputs[-1], 1), top * inputs[-1] + left
            self.updates.append(_Update(slice(top, bottom), slice(left, right), block))


def _reach(step: int, n_steps: int) -> tuple[int, int]:
    """At `step`, the first input group to be read, and the output group to stop before."""
    span = (step + 1) & -(step + 1)
    return step + 1 - span, min(step + span, n_steps)


class Network(NamedTuple):
    """A masked network as the sweeps need it, with an entry for each layer in every list."""

    sweeps: Sequence[LayerSweep]
    weights: Sequence[Tensor]
    constants: Sequence[Tensor]


@torch.inference_mode()
def invert_in_place(
    noise: Tensor,
    network: Network,
    activate_: Callable[[Tensor], Tensor],
    elementwise: ElementwiseMap,
    reach: float,
) -> tuple[Tensor, Tensor]:
    """Data and log-derivatives for `noise`, all (D, rows) in the variables' order. No gradients."""
    # No unit reads the last variable, so the first weight has no column for it.
    sizes = [weight.shape[1] for weight in network.weights] + [network.weights[-1].shape[0]]
    sizes[0] += 1
    # One allocation: the allocator would hand several back to the system, to fault them in again.
    *inputs, parameters = empty_columns(noise, sum(sizes), noise.shape[1]).split_with_sizes(sizes)
    made = []
    for units, constant in zip(inputs, network.constants, strict=True):
        head, rest = units.tensor_split([constant.shape[0]])
        head.copy_(constant)
        made.append(rest)
    x, *outputs = *made, parameters
    layers = [
        (weight, source, sums, sweep.updates, sums.split_with_sizes(sweep.heights), sweep.heights)
        for weight, source, sums, sweep in zip(
            network.weights, inputs, outputs, network.sweeps, strict=True
        )
    ]

    variables, log_slopes = [], []
    for step, (value, variable) in enumerate(zip(noise.unbind(0), x.unbind(0), strict=True)):
        for weight, source, sums, updates, groups, heights in layers:
            written, read, block = updates[step]
            group, height = groups[step], block[0][0]
            if height:
                target = group if height == heights[step] else sums[written]
                if read.start:
                    target.addmm_(weight.as_strided(*block), source[read])
                else:
                    torch.mm(weight.as_strided(*block), source[read], out=target)
                if sums is not outputs[-1]:
                    activate_(group)
        mapped, log_slope = elementwise.apply(value, group, inverse=True)
        variable.copy_(compress(mapped, reach))
        variables.append(mapped)
        log_slopes.append(log_slope)
    return torch.stack(variables), torch.stack(log_slopes)


def invert_differentiably(
    noise: Tensor,
    network: Network,
    activate: Callable[[Tensor], Tensor],
    elementwise: ElementwiseMap,
    reach: float,
) -> tuple[Tensor, Tensor]:
    """The same as `invert_in_place`, overwriting nothing, so that autograd can follow it.

    Every layer is swept as a wide one: that keeps O(log D) copies of its inputs, not O(D).
    """
    layers = [_GrowingProduct(*layer) for layer in zip(*network, strict=True)]
    group = noise.new_empty(0, noise.shape[1])
    variables, log_slopes = [], []
    for value in noise.unbind(0):
        for layer in layers[:-1]:
            group = activate(layer.extend(group))
        variable, log_slope = elementwise.apply(value, layers[-1].extend(group), inverse=True)
        variables.append(variable)
        log_slopes.append(log_slope)
        group = compress(variable[None], reach)
    return torch.stack(variables), torch.stack(log_slopes)


class _GrowingProduct:
    """One layer's product with inputs that arrive a group at a time."""

    def __init__(self, sweep: LayerSweep, weight: Tensor, constants: Tensor) -> None:
        self.widths, self.heights, self.constants = sweep.widths, sweep.heights, constants
        self.blocks = self._cut(weight, 0, len(self.widths))
        self.arrived: list[Tensor] = []
        self.sums: list[Tensor] = []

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
        self.arrived.append(group if step else torch.cat((self.constants, group)))
        first, stop = _reach(step, len(self.widths))
        block, inputs = self.blocks[step], _join(self.arrived[first:])
        sums = _join(self.sums[step:stop]).addmm(block, inputs) if first else block @ inputs
        self.sums[step:stop] = sums.split_with_sizes(self.heights[step:stop])
        return self.sums[step]


def _join(groups: list[Tensor]) -> Tensor:
    return groups[0] if len(groups) == 1 else torch.cat(groups)
