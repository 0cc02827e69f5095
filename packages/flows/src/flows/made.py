"""The autoregressive conditioner."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flows.checks import align_inputs
from flows.elementwise import Affine, ElementwiseMap
from flows.flow import FlowBase
from flows.incremental import LayerSweep, Network, invert_differentiably, invert_in_place
from flows.masks import MaskedLinear, create_masks, hidden_degrees
from flows.networks import (
    ACTIVATIONS,
    compress,
    make_activation,
    may_overwrite_buffers,
    start_near,
)
from flows.triangular import Panels, Plan, cut_panels, network_output

# Under this many rows, panels cost more calls than they save arithmetic.
_MIN_PANEL_ROWS = 100


class MADE(FlowBase):
    """A masked network that sets each variable's `elementwise` map from the variables before it.

    The map is affine by default (Papamakarios et al. 2017, "Masked Autoregressive Flow"). Variable
    `i` comes at place `input_degrees[i]`. The network is `net_input` and then `net`, with
    `n_hidden + 1` hidden layers; it gives the first place's parameters, then the second's, and so
    on. Both directions compute each hidden unit once. The network reads a variable as it is within
    `reach` of zero, and logarithmically beyond.

    >>> made = MADE(3, 16, 1, cond_label_size=2)
    >>> x, y = torch.randn(5, 3), torch.randn(5, 2)
    >>> u, log_det = made(x, y)
    >>> torch.allclose(made.inverse(u, y)[0], x, atol=1e-5)
    True
    """

    input_degrees: Tensor
    order: Tensor
    reach = math.inf

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        n_hidden: int,
        cond_label_size: int | None = None,
        activation: str = "relu",
        input_order: str = "sequential",
        input_degrees: Tensor | Sequence[int] | None = None,
        *,
        elementwise: ElementwiseMap | None = None,
        reach: float = math.inf,
    ) -> None:
        super().__init__(input_size, cond_label_size)
        self.elementwise = Affine() if elementwise is None else elementwise
        self.activation, self.reach = activation, reach
        conditional, n_params = cond_label_size is not None, self.elementwise.n_params
        masks, degrees = create_masks(
            input_size, hidden_size, n_hidden, input_order, input_degrees, conditional=conditional
        )
        self.register_buffer("input_degrees", degrees)
        self.register_buffer("order", degrees.argsort())
        self._rises = self._falls = False
        # A random order may be overwritten unseen, as when data-parallel training shares buffers.
        if input_order == "sequential":
            self._note_order()
            self.register_load_state_dict_post_hook(MADE._note_order)
        masks[-1] = masks[-1][self.order].repeat_interleave(n_params, 0)

        self.net_input = MaskedLinear(input_size, hidden_size, masks[0], cond_label_size)
        self.net = nn.Sequential()
        for mask in masks[1:]:
            linear = MaskedLinear(hidden_size, len(mask), mask)
            self.net.extend([make_activation(activation), linear])
        start_near(linear, self.elementwise.initial_params().repeat(input_size))
        if cond_label_size is not None:
            # Few units feed the first variables; this keeps them conditional should those all die.
            self.cond_skip = nn.Linear(cond_label_size, n_params * input_size, bias=False)
            start_near(self.cond_skip)

        places, units = range(input_size + 1), hidden_degrees(input_size, hidden_size, conditional)
        edges = [
            [max(place - 1, 0) for place in places],
            *[[bisect_left(units, place - 1) for place in places]] * (n_hidden + 1),
            [place * n_params for place in places],
        ]
        # The first layer's columns are in the variables' own order, so it is not triangular.
        self._panels = [Panels(), *(cut_panels(*layer) for layer in pairwise(edges[1:]))]
        at_ends = 1 + (cond_label_size or 0)
        self._sweeps = [
            LayerSweep(*layer, n_constants)
            for layer, n_constants in zip(
                pairwise(edges), [at_ends, *[1] * n_hidden, at_ends], strict=True
            )
        ]

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, y = align_inputs(x, y, self.input_size, self.cond_label_size)
        columns = _as_columns(x).contiguous()
        read = compress(columns, self.reach)
        by_place = self._parameters_by_place(read, None if y is None else _as_columns(y))
        by_place = by_place.view(self.input_size, self.elementwise.n_params, columns.shape[1])
        # The values go to their places and back: a spline has far more parameters to move.
        values = self._to_places(columns)
        u, log_det = self.elementwise.apply(values, by_place.transpose(0, 1), inverse=False)
        return self._from_places(u, like=x), self._from_places(log_det, like=x)

    def inverse(
        self, u: Tensor, y: Tensor | None = None, sum_log_abs_det_jacobians: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`. The third argument is ignored; LINFA's callers pass it."""
        u, y = align_inputs(u, y, self.input_size, self.cond_label_size)
        noise = self._to_places(_as_columns(u).contiguous())
        network = self._network_by_place(noise.new_ones(1, noise.shape[1]), y)
        x, log_det = self._sweep(noise, network)
        return self._from_places(x, like=u), self._from_places(log_det, like=u)

    def _sweep(self, noise: Tensor, network: Network) -> tuple[Tensor, Tensor]:
        reach = self.reach
        inputs = (noise, *network.weights, *network.constants)
        needs_gradient = torch.is_grad_enabled() and any(own.requires_grad for own in inputs)
        if needs_gradient or not may_overwrite_buffers(noise):
            return invert_differentiably(noise, network, self.net[0], self.elementwise, reach)
        activate_ = ACTIVATIONS[self.activation].apply_
        x, log_det = invert_in_place(noise, network, activate_, self.elementwise, reach)
        # These are inference tensors, which a later gradient could not use.
        return x.clone(), log_det.clone()

    def _note_order(self, *_: object) -> None:
        """Recognise the two usual orders, which move rows faster than any index does."""
        order = [] if self.order.is_meta else self.order.tolist()
        rising = list(range(self.input_size))
        self._rises, self._falls = order == rising, order == rising[::-1]

    def _to_places(self, columns: Tensor) -> Tensor:
        if self._rises:
            return columns
        return columns.flip(0) if self._falls else columns.index_select(0, self.order)

    def _from_places(self, columns: Tensor, like: Tensor) -> Tensor:
        """Back to the variables' order and the shape of `like`; feature-major only if that is."""
        if not self._rises:
            columns = columns.flip(0) if self._falls else columns[self.input_degrees]
        if like.dim() == 2 and like.stride(0) == 1:
            return columns.t()
        return columns.t().contiguous().view(like.shape)

    def _parameters_by_place(self, columns: Tensor, condition: Tensor | None) -> Tensor:
        """The network's output, (D * n_params, rows), for feature-major inputs."""
        if may_overwrite_buffers(columns) and columns.shape[1] >= _MIN_PANEL_ROWS:
            layers = self._linear_layers()
            weights, masks = [layer.weight for layer in layers], [layer.mask for layer in layers]
            if condition is not None:
                columns = torch.cat((columns, condition))
                weights[0] = torch.cat((weights[0], self.net_input.cond_weight), 1)
                masks[0] = F.pad(masks[0], (0, condition.shape[0]), value=1.0)
            plan = Plan(self.activation, masks, self._panels)
            output = network_output(plan, columns, weights, [layer.bias for layer in layers])
        else:
            hidden = self.net_input(columns.t(), None if condition is None else condition.t())
            output = self.net(hidden).t()
        return output if condition is None else output.addmm(self.cond_skip.weight, condition)

    def _network_by_place(self, ones: Tensor, y: Tensor | None) -> Network:
        """The network with its inputs by place, and the biases and condition as further ones."""
        layers = self._linear_layers()
        parts = [[layer.bias.unsqueeze(1), layer.weight] for layer in layers]
        # No unit reads the last variable.
        parts[0][1] = parts[0][1].index_select(1, self.order[:-1])
        constants = [ones] * len(layers)
        if y is not None:
            constants[0] = constants[-1] = torch.cat((_as_columns(y), ones))
            parts[0].insert(0, self.net_input.cond_weight)
            parts[-1].insert(0, self.cond_skip.weight)
        return Network(self._sweeps, [torch.cat(part, 1) for part in parts], constants)

    def _linear_layers(self) -> list[MaskedLinear]:
        return cast(list[MaskedLinear], [self.net_input, *list(self.net)[1::2]])


def _as_columns(values: Tensor) -> Tensor:
    return (values if values.dim() == 2 else values.reshape(-1, values.shape[-1])).t()
