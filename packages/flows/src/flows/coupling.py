"""The coupling conditioner of Dinh et al. 2017, "Density Estimation Using Real NVP"."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flows.checks import align_inputs, check_at_least
from flows.elementwise import Affine, ElementwiseMap
from flows.networks import compress, make_mlp


class LinearMaskedCoupling(nn.Module):
    """Passes the variables where `mask` is 1, and from them sets the others' `elementwise` map.

    The map is affine by default, with a tanh network `s_net` for the scale and a ReLU network
    `t_net` for the shift. Any other map has one network, `net`, with the given `activation`.
    They read a variable as it is within `reach` of zero, and logarithmically beyond.

    >>> layer = LinearMaskedCoupling(2, 8, 1, mask=torch.tensor([1.0, 0.0]))
    >>> x = torch.randn(5, 2)
    >>> torch.equal(layer(x)[0][:, 0], x[:, 0])
    True
    """

    mask: Tensor
    reach = math.inf

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        n_hidden: int,
        mask: Tensor | Sequence[float],
        cond_label_size: int | None = None,
        *,
        elementwise: ElementwiseMap | None = None,
        activation: str = "relu",
        reach: float = math.inf,
    ) -> None:
        super().__init__()
        check_at_least(
            1, input_size=input_size, hidden_size=hidden_size, cond_label_size=cond_label_size
        )
        check_at_least(0, n_hidden=n_hidden)
        flags = torch.as_tensor(mask, device="cpu")
        if flags.shape != (input_size,) or not ((flags == 0) | (flags == 1)).all():
            raise ValueError(f"mask must be {input_size} zeros and ones, got {flags.tolist()}")
        self.register_buffer("mask", torch.tensor(flags.tolist(), dtype=torch.get_default_dtype()))
        self.input_size, self.cond_label_size, self.reach = input_size, cond_label_size, reach
        self.elementwise = Affine() if elementwise is None else elementwise
        self.n_changed = input_size - int(flags.sum())

        shape = (input_size + (cond_label_size or 0), hidden_size, n_hidden)
        start = self.elementwise.initial_params()[:, None].expand(-1, max(self.n_changed, 1))
        if isinstance(self.elementwise, Affine):
            self.t_net = make_mlp(*shape, activation, start[0])
            self.s_net = make_mlp(*shape, "tanh", start[1])
        else:
            self.net = make_mlp(*shape, activation, start.flatten())

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log_det)`, both (..., D)."""
        return self._couple(x, y, inverse=False)

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`, both (..., D)."""
        return self._couple(u, y, inverse=True)

    def _couple(self, values: Tensor, y: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        values, y = align_inputs(values, y, self.input_size, self.cond_label_size)
        features = compress(values * self.mask, self.reach)
        if y is not None:
            features = torch.cat((features, y), -1)
        if isinstance(self.elementwise, Affine):
            params = torch.stack((self.t_net(features), self.s_net(features)))
        else:
            params = self.net(features).unflatten(-1, (self.elementwise.n_params, -1))
            params = params.movedim(-2, 0).contiguous()

        changed = self.mask.argsort(stable=True)[: self.n_changed]
        if self.n_changed == 0:
            params = params[..., :0]
        mapped, log_slope = self.elementwise.apply(values[..., changed], params, inverse)
        log_det = torch.zeros_like(values).index_copy(-1, changed, log_slope)
        return values.index_copy(-1, changed, mapped), log_det
