"""The autoregressive conditioner."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from flows.checks import align_inputs
from flows.elementwise import Affine, ElementwiseMap
from flows.flow import FlowBase
from flows.incremental import invert_differentiably, invert_in_place
from flows.masks import MaskedLinear, create_masks, hidden_degrees
from flows.networks import IN_PLACE_ACTIVATIONS, make_activation, start_near
from flows.triangular import group_sizes, panel_product

# A density pass is cut into panels only while each product stays large enough to repay its call.
_MIN_PANEL_UNITS = 64
_MIN_PANEL_PRODUCT = 2**21
_MAX_PANELS = 4


class MADE(FlowBase):
    """A masked network that sets each variable's `elementwise` map from the variables before it.

    The map is affine by default (Papamakarios et al. 2017, "Masked Autoregressive Flow"). Variable
    `i` comes at place `input_degrees[i]`. The network is `net_input` and then `net`, with
    `n_hidden + 1` hidden layers; it gives the first place's parameters, then the second's, and so
    on. Both directions compute each hidden unit once.

    >>> made = MADE(3, 16, 1, cond_label_size=2)
    >>> x, y = torch.randn(5, 3), torch.randn(5, 2)
    >>> u, log_det = made(x, y)
    >>> torch.allclose(made.inverse(u, y)[0], x, atol=1e-5)
    True
    """

    input_degrees: Tensor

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
    ) -> None:
        super().__init__(input_size, cond_label_size)
        self.elementwise = Affine() if elementwise is None else elementwise
        self.activation = activation
        conditional, n_params = cond_label_size is not None, self.elementwise.n_params
        masks, degrees = create_masks(
            input_size, hidden_size, n_hidden, input_order, input_degrees, conditional=conditional
        )
        self.register_buffer("input_degrees", degrees)
        masks[-1] = masks[-1][degrees.argsort()].repeat_interleave(n_params, 0)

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
        self._edges = [
            [max(place - 1, 0) for place in places],
            *[[bisect_left(units, place - 1) for place in places]] * (n_hidden + 1),
            [place * n_params for place in places],
        ]

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, y = align_inputs(x, y, self.input_size, self.cond_label_size)
        columns = x.reshape(-1, self.input_size).T
        (first, *later), (first_bias, *later_biases) = self._layers(y)
        activate_ = IN_PLACE_ACTIVATIONS[self.activation]
        cuts = self._panel_cuts(columns.shape[1])
        panel_edges = [[edges[cut] for cut in cuts] for edges in self._edges[1:]]

        heights = group_sizes(panel_edges[0])
        bands = zip(
            _split(first_bias, heights), _split(first.weight * first.mask, heights), strict=True
        )
        panels = [torch.addmm(bias, weight, columns) for bias, weight in bands]
        for layer, bias, edges in zip(later, later_biases, panel_edges[1:], strict=True):
            panels = [activate_(panel) for panel in panels]
            panels = panel_product(layer.weight, layer.mask, bias, panels, edges)

        params = panels[0] if len(panels) == 1 else torch.cat(panels)
        params = params.unflatten(0, (self.input_size, self.elementwise.n_params)).transpose(0, 1)
        ordered = columns.index_select(0, self.input_degrees.argsort())
        return self._as_rows(self.elementwise.apply(ordered, params, inverse=False), x.shape)

    def inverse(
        self, u: Tensor, y: Tensor | None = None, sum_log_abs_det_jacobians: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`. The third argument is ignored; LINFA's callers pass it."""
        u, y = align_inputs(u, y, self.input_size, self.cond_label_size)
        order = self.input_degrees.argsort()
        noise = u.reshape(-1, self.input_size).T.index_select(0, order)
        layers, biases = self._layers(y)
        weights = [layers[0].weight.index_select(1, order), *(layer.weight for layer in layers[1:])]
        invert = invert_differentiably if torch.is_grad_enabled() else invert_in_place
        activate_ = IN_PLACE_ACTIVATIONS[self.activation]
        if torch.is_grad_enabled():
            activate_ = self.net[0]
        inverted = invert(noise, weights, biases, self._edges, activate_, self.elementwise)
        return self._as_rows(inverted, u.shape)

    def _layers(self, y: Tensor | None) -> tuple[list[MaskedLinear], list[Tensor]]:
        """The linear layers, and their biases, (units, 1 or rows), with the condition added in."""
        layers = cast(list[MaskedLinear], [self.net_input, *list(self.net)[1::2]])
        biases = [layer.bias.unsqueeze(1) for layer in layers]
        if y is not None:
            condition = y.reshape(-1, y.shape[-1]).T
            biases[0] = torch.addmm(biases[0], self.net_input.cond_weight, condition)
            biases[-1] = torch.addmm(biases[-1], self.cond_skip.weight, condition)
        return layers, biases

    def _panel_cuts(self, n_rows: int) -> list[int]:
        """The places at which a density pass over `n_rows` is cut into panels."""
        hidden_size = self.net_input.out_features
        n_panels = max(min(hidden_size // _MIN_PANEL_UNITS, self.input_size // 2, _MAX_PANELS), 1)
        while n_panels > 1 and (hidden_size // n_panels) ** 2 * n_rows < _MIN_PANEL_PRODUCT:
            n_panels -= 1
        return [-(-panel * self.input_size // n_panels) for panel in range(n_panels + 1)]

    def _as_rows(self, ordered: tuple[Tensor, Tensor], shape: torch.Size) -> tuple[Tensor, Tensor]:
        """From (D, rows) by place, back to the caller's layout."""
        value, log_det = (
            part.index_select(0, self.input_degrees).T.contiguous().view(shape) for part in ordered
        )
        return value, log_det


def _split(tensor: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return [tensor] if len(sizes) == 1 else tensor.split_with_sizes(sizes)
