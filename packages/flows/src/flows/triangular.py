"""A pass through a masked network that skips most of its zeros.

With units sorted by degree, a layer's inputs and outputs each fall into D consecutive groups, and
output group `s` reads input groups 0 to `s`. So the weight is block lower-triangular, and a product
with it can be cut into a few panels that each stop where their zeros begin.

Activations are feature-major, (units, rows), so that a panel reads and writes contiguous memory.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from flows.networks import ACTIVATIONS

Edges = Sequence[int]
"""Group `s` is the units from `edges[s]` up to `edges[s + 1]`. A group may be empty."""

_VECTOR = 16  # Numbers in the widest SIMD register.
_MAX_PANELS = 5
_NARROWEST_PANEL = 24  # Any narrower costs more than it skips.


class Panels(NamedTuple):
    """Blocks, each (outputs, inputs), that cover a weight's non-zeros. Empty: use it whole."""

    forward: Sequence[tuple[slice, slice]] = ()
    backward: Sequence[tuple[slice, slice]] = ()


class Plan(NamedTuple):
    """What a pass needs besides its parameters, with `masks` and `panels` for each layer."""

    activation: str
    masks: list[Tensor]
    panels: Sequence[Panels]


def cut_panels(inputs: Edges, outputs: Edges) -> Panels:
    """The panels of a layer between those groups."""
    n_outputs = outputs[-1]
    count = min(min(inputs[-1], n_outputs) // _NARROWEST_PANEL, _MAX_PANELS)
    if count < 2:
        return Panels()

    def bands(edges: Edges) -> list[slice]:
        """About equal, and ending with a group: a part of one reads as much as all of it."""
        size = edges[-1]
        cuts = {min(edges, key=lambda e: abs(e - size * band / count)) for band in range(count)}
        return [slice(*ends) for ends in pairwise(sorted({*cuts, size}))]

    return Panels(
        [(b, slice(0, inputs[bisect_right(outputs, b.stop - 1)])) for b in bands(outputs)],
        [(slice(outputs[bisect_right(inputs, b.start) - 1], n_outputs), b) for b in bands(inputs)],
    )


def empty_columns(like: Tensor, n_units: int, n_rows: int) -> Tensor:
    """An empty (n_units, n_rows) tensor in which every unit starts on a SIMD boundary."""
    stride = n_rows if n_rows < 4 * _VECTOR else -(-n_rows // _VECTOR) * _VECTOR
    return like.new_empty_strided((n_units, n_rows), (stride, 1))


def network_output(
    plan: Plan, columns: Tensor, weights: list[Tensor], biases: list[Tensor]
) -> Tensor:
    """The output, (units, rows), for `columns`, (features, rows)."""
    if torch.is_grad_enabled():
        return _PanelNetwork.apply(plan, columns, *weights, *biases)
    units = columns
    for layer, (weight, mask, bias) in enumerate(zip(weights, plan.masks, biases, strict=True)):
        units = _layer_output(plan, layer, weight * mask, bias, units)
    return units


def _layer_output(plan: Plan, layer: int, weight: Tensor, bias: Tensor, units: Tensor) -> Tensor:
    sums, bias = empty_columns(units, weight.shape[0], units.shape[1]), bias.unsqueeze(1)
    if panels := plan.panels[layer].forward:
        sums.copy_(bias)
        for outputs, inputs in panels:
            sums[outputs].addmm_(_block(weight, outputs, inputs), units[inputs])
    else:
        torch.addmm(bias, weight, units, out=sums)
    return sums if layer == len(plan.panels) - 1 else ACTIVATIONS[plan.activation].apply_(sums)


def _block(matrix: Tensor, rows: slice, columns: slice) -> Tensor:
    """`matrix[rows, columns]`, in one call rather than two."""
    down, across = strides = matrix.stride()
    size = rows.stop - rows.start, columns.stop - columns.start
    offset = int(matrix.storage_offset()) + rows.start * down + columns.start * across
    return matrix.as_strided(size, strides, offset)


class _PanelNetwork(torch.autograd.Function):
    """One autograd node for the network: its panels would each need a weight-sized gradient."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, columns: Tensor, *parameters: Tensor) -> Tensor:
        depth, units = len(plan.panels), [columns]
        masked = torch._foreach_mul(parameters[:depth], plan.masks)
        for layer, (weight, bias) in enumerate(zip(masked, parameters[depth:], strict=True)):
            units.append(_layer_output(plan, layer, weight, bias, units[-1]))
        ctx.plan = plan
        ctx.save_for_backward(*units[:-1], *masked, *parameters)
        return units[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plan, saved, depth = ctx.plan, ctx.saved_tensors, len(ctx.plan.panels)
        if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(gradient):
            return None, *_plain_gradients(plan, [saved[0], *saved[2 * depth :]], gradient)

        backward_ = ACTIVATIONS[plan.activation].backward_
        at_weights, at_biases = [], []
        for layer in range(depth - 1, 0, -1):
            units, weight, panels = saved[layer], saved[depth + layer], plan.panels[layer]
            at_biases.append(gradient.sum(1))
            at_units, transposed = empty_columns(units, *units.shape), weight.t()
            if panels.forward:
                at_weights.append(torch.zeros_like(weight))
                for outputs, inputs in panels.forward:
                    block = _block(at_weights[-1], outputs, inputs)
                    block.addmm_(gradient[outputs], units[inputs].t())
                for outputs, inputs in panels.backward:
                    block = _block(transposed, inputs, outputs)
                    torch.mm(block, gradient[outputs], out=at_units[inputs])
            else:
                at_weights.append(gradient.mm(units.t()))
                torch.mm(transposed, gradient, out=at_units)
            gradient = backward_(at_units, units)
        at_biases.append(gradient.sum(1))
        # Products that are thin in their first axis run several times faster than their transposes.
        at_weights.append(saved[0].mm(gradient.t()).t().contiguous())
        torch._foreach_mul_(at_weights, plan.masks[::-1])
        at_columns = saved[depth].t().mm(gradient) if ctx.needs_input_grad[1] else None
        return None, at_columns, *at_weights[::-1], *at_biases[::-1]


def _plain_gradients(plan: Plan, inputs: list[Tensor], gradient: Tensor) -> list[Tensor | None]:
    """The same gradients by ordinary ops, for callers that differentiate or batch them."""
    keep_graph, depth = torch.is_grad_enabled(), len(plan.masks)
    with torch.enable_grad():
        # Fresh aliases, so that autograd stops here: the input may itself depend on the weights.
        columns, *parameters = inputs = [tensor.view_as(tensor) for tensor in inputs]
        units = columns.t()
        for layer, mask in enumerate(plan.masks):
            units = ACTIVATIONS[plan.activation].module()(units) if layer else units
            units = F.linear(units, parameters[layer] * mask, parameters[depth + layer])
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(units.t(), wanted, gradient, create_graph=keep_graph))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
