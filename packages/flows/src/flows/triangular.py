"""A pass through a masked network that skips most of its zeros.

With units sorted by degree, a layer's inputs and outputs each fall into D consecutive groups, and
output group `s` reads input groups 0 to `s`. So the weight is block lower-triangular, and a product
with it can be cut into a few panels that each stop where their zeros begin.

On a CPU, forward products are fastest feature-major, (units, rows), but the weights' gradients are
slow that way. So a pass that will be differentiated keeps its hidden units row-major.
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
_MAX_PANELS = 4
# Narrower panels than these cost more than they skip.
_FEATURE_MAJOR_PANEL, _ROW_MAJOR_PANEL = 40, 80


class Panels(NamedTuple):
    """Blocks, each (outputs, inputs), that cover a weight's non-zeros. Empty: use it whole."""

    inference: Sequence[tuple[slice, slice]] = ()
    training: Sequence[tuple[slice, slice]] = ()
    backward: Sequence[tuple[slice, slice]] = ()


class Plan(NamedTuple):
    """What a pass needs besides its parameters, with `masks` and `panels` for each layer."""

    activation: str
    masks: Sequence[Tensor]
    panels: Sequence[Panels]


def cut_panels(inputs: Edges, outputs: Edges) -> Panels:
    """The panels of a layer between those groups."""

    def bands(size: int, narrowest: int) -> list[slice]:
        count = min(min(inputs[-1], outputs[-1]) // narrowest, _MAX_PANELS)
        cuts = [round(size * band / count / _VECTOR) * _VECTOR for band in range(count)]
        return [slice(*ends) for ends in pairwise([*cuts, size])] if count > 1 else []

    inference, training = (
        [(b, slice(inputs[bisect_right(outputs, b.stop - 1)])) for b in bands(outputs[-1], width)]
        for width in (_FEATURE_MAJOR_PANEL, _ROW_MAJOR_PANEL)
    )
    backward = [
        (slice(outputs[bisect_right(inputs, band.start) - 1], None), band)
        for band in bands(inputs[-1], _ROW_MAJOR_PANEL)
    ]
    return Panels(inference, training, backward)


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
    activate_, units = ACTIVATIONS[plan.activation].apply_, columns
    for weight, bias, mask, panels in zip(weights, biases, plan.masks, plan.panels, strict=True):
        sums = empty_columns(units, weight.shape[0], units.shape[1])
        units = units if units is columns else activate_(units)
        units = _product(weight * mask, units, panels.inference, sums).add_(bias.unsqueeze(1))
    return units


def _product(
    weight: Tensor, units: Tensor, panels: Sequence[tuple[slice, slice]], out: Tensor
) -> Tensor:
    for outputs, inputs in panels:
        torch.mm(weight[outputs, inputs], units[inputs], out=out[outputs])
    return out if panels else torch.mm(weight, units, out=out)


class _PanelNetwork(torch.autograd.Function):
    """One autograd node for the network: its panels would each need a weight-sized gradient."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, columns: Tensor, *parameters: Tensor) -> Tensor:
        depth, n_rows = len(plan.panels), columns.shape[1]
        activate_ = ACTIVATIONS[plan.activation].apply_
        masked = torch._foreach_mul(parameters[:depth], plan.masks)
        units = [columns]
        for weight, bias, panels in zip(masked, parameters[depth:], plan.panels, strict=True):
            is_last, width = len(units) == depth, weight.shape[0]
            sums = columns.new_empty_strided(
                (width, n_rows), (n_rows, 1) if is_last else (1, width)
            )
            _product(weight, units[-1], panels.training, sums).add_(bias.unsqueeze(1))
            units.append(sums if is_last else activate_(sums))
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
            units, weight, panels = saved[layer], saved[depth + layer], plan.panels[layer].backward
            at_biases.append(gradient.sum(1))
            at_units = torch.empty_like(units)
            if panels:
                at_weights.append(torch.zeros_like(weight))
                for outputs, inputs in panels:
                    part = gradient[outputs]
                    torch.mm(part, units[inputs].t(), out=at_weights[-1][outputs, inputs])
                    torch.mm(weight[outputs, inputs].t(), part, out=at_units[inputs])
            else:
                at_weights.append(gradient.mm(units.t()))
                torch.mm(weight.t(), gradient, out=at_units)
            gradient = backward_(at_units, units)
        at_biases.append(gradient.sum(1))
        gradient = gradient.t()
        at_weights.append(saved[0].mm(gradient).t().contiguous())
        torch._foreach_mul_(at_weights, plan.masks[::-1])
        at_columns = gradient.mm(saved[depth]).t() if ctx.needs_input_grad[1] else None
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
