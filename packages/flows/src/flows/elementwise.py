"""Monotone maps of one variable, as weightless functions of a parameter tensor."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


def soft_clip(values: Tensor, limit: float) -> Tensor:
    """Squash smoothly into (-limit, limit), with slope one at zero."""
    return torch.tanh(values * (1 / limit)) * limit


class ElementwiseMap(ABC):
    """An increasing map of each element, which zero parameters make the identity.

    A subclass sets `n_params` and writes `apply`. There the parameters lie along the first axis,
    so that each is a contiguous slab which the CPU can vectorise over.
    """

    n_params: int

    @abstractmethod
    def apply(self, values: Tensor, params: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        """Map `values` under `params`, (n_params, ...), with the log-derivative of that direction.

        `params[0]` has as many axes as `values`, and broadcasts to its shape.
        """

    def initial_params(self) -> Tensor:
        """What a new conditioner should give, (n_params,): the identity, or close to it."""
        return torch.zeros(self.n_params)

    def forward(self, x: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log du/dx)`. `x` broadcasts with `params`, (..., n_params)."""
        return self.apply(*self._align(x, params), inverse=False)

    def inverse(self, u: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log dx/du)`. `u` broadcasts with `params`, (..., n_params)."""
        return self.apply(*self._align(u, params), inverse=True)

    def _align(self, values: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        if params.shape[-1:] != (self.n_params,):
            raise ValueError(
                f"params must have shape (..., {self.n_params}), got {tuple(params.shape)}"
            )
        if values.shape != params.shape[:-1]:
            values = values.expand(torch.broadcast_shapes(values.shape, params.shape[:-1]))
            params = params[(None,) * (values.dim() + 1 - params.dim())]
        return values, params.movedim(-1, 0).contiguous()


class Affine(ElementwiseMap):
    """`u = (x - shift) / scale`, with parameters `(shift, log scale)`.

    The log-scale saturates smoothly at `±max_log_scale`, so that its exponential cannot overflow.

    >>> Affine().forward(torch.tensor([3.0]), torch.tensor([1.0, 0.0]))[0]
    tensor([2.])
    """

    n_params = 2

    def __init__(self, *, max_log_scale: float = 4.0) -> None:
        if not max_log_scale > 0:
            raise ValueError(f"max_log_scale must be positive, got {max_log_scale}")
        self.max_log_scale = max_log_scale
        self._factors = (1 / max_log_scale, max_log_scale, -max_log_scale)
        # torch converts a Python number at every use, which takes longer than the product itself.
        self._cpu_factors = [
            torch.tensor(f, dtype=torch.float32, device="cpu") for f in self._factors
        ]

    def apply(self, values: Tensor, params: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        shift, raw_scale = params.unbind(0)
        is_cpu_float = params.is_cpu and params.dtype == torch.float32
        shrink, limit, minus_limit = self._cpu_factors if is_cpu_float else self._factors
        log_slope = (raw_scale * shrink).tanh_() * (limit if inverse else minus_limit)
        slope = log_slope.exp()
        mapped = torch.addcmul(shift, values, slope) if inverse else (values - shift) * slope
        return mapped, log_slope if log_slope.shape == mapped.shape else log_slope.expand_as(mapped)


class Chain(ElementwiseMap):
    """Several maps in turn, from data to noise, with their parameters side by side.

    >>> Chain(Affine(), Affine()).n_params
    4
    """

    def __init__(self, *maps: ElementwiseMap) -> None:
        if not maps:
            raise ValueError("Chain needs at least one map")
        self.maps = maps
        self.n_params = sum(link.n_params for link in maps)

    def initial_params(self) -> Tensor:
        return torch.cat([link.initial_params() for link in self.maps])

    def apply(self, values: Tensor, params: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        shares = params.split_with_sizes([link.n_params for link in self.maps])
        links = list(zip(self.maps, shares, strict=True))
        (first, share), *rest = links[::-1] if inverse else links
        values, total = first.apply(values, share, inverse)
        for link, share in rest:
            values, log_slope = link.apply(values, share, inverse)
            total = total + log_slope
        return values, total
