"""What makes an invertible layer a density, and how layers stack."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent, Normal, biject_to, constraints

from flows.checks import align_inputs, check_at_least, check_condition
from flows.distributions import between, borrowed_stream, cast
from flows.normalization import BatchNorm
from flows.support import Bounded


class FlowSequential(nn.Sequential):
    """Layers applied in turn, from data to noise, with their log-determinants added up.

    A layer has `forward(x, y)` and `inverse(u, y)`, each giving a value and a log-determinant of
    the input's shape.

    >>> from flows import MADE
    >>> u, log_det = FlowSequential(MADE(2, 8, 1), BatchNorm(2))(torch.randn(5, 2))
    >>> log_det.shape
    torch.Size([5, 2])
    """

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return _apply_in_turn(list(self), x, y)

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return _apply_in_turn([layer.inverse for layer in list(self)[::-1]], u, y)


def _apply_in_turn(steps: Sequence[Any], values: Tensor, y: Tensor | None) -> tuple[Tensor, Tensor]:
    if values.dim() == 2:
        # Layers keep their input's memory layout, and feature-major saves them transposing.
        values = values.t().contiguous().t()
    total = None
    for step in steps:
        values, log_det = step(values, y)
        total = log_det if total is None else total + log_det
    return values.contiguous(), torch.zeros_like(values) if total is None else total.contiguous()


class FlowBase(nn.Module, ABC):
    """An invertible map from data to noise, and the density that it defines."""

    origin: Tensor
    _base: Distribution | None = None

    def __init__(self, input_size: int, cond_label_size: int | None) -> None:
        super().__init__()
        check_at_least(1, input_size=input_size, cond_label_size=cond_label_size)
        self.input_size, self.cond_label_size = input_size, cond_label_size
        # A buffer, so that noise is drawn on the module's device and in its dtype.
        self.register_buffer("origin", torch.zeros(input_size), persistent=False)

    @abstractmethod
    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log_det)`, both (..., D). Sum `log_det` over its last axis."""

    @abstractmethod
    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`, both (..., D). Sum `log_det` over its last axis."""

    @property
    def base_dist(self) -> Distribution:
        """The noise: by default a standard normal in each of the D variables.

        Assign a distribution of one number or of D, or override this to give it learned weights.
        """
        if self._base is not None:
            return cast(self._base, self.origin.dtype, self.origin.device)
        zeros = torch.zeros_like(self.origin)
        return Normal(zeros, zeros + 1, validate_args=False)

    @base_dist.setter
    def base_dist(self, base: Distribution) -> None:
        _over_vectors(base, self.input_size)
        self._base = base

    def log_prob(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """The log-density, (...), of `x`, (..., D), given `y`, (..., cond_label_size)."""
        return self._log_density(*self(x, y))

    @torch.no_grad()
    def sample(
        self, n: int, y: Tensor | None = None, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """`n` draws without gradients: (n, D), or (n, B, D) for B conditions."""
        return self.inverse(self._noise(n, y, generator), y)[0]

    def rsample_and_log_prob(
        self, n: int, y: Tensor | None = None, *, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draws shaped as by `sample`, and their log-densities, differentiably and in one pass."""
        u = self._noise(n, y, generator)
        x, log_det = self.inverse(u, y)
        return x, self._log_density(u, -log_det)

    def distribution(self, y: Tensor | None = None) -> Distribution:
        """A live view as a `torch.distributions.Distribution`, with a batch entry for each `y`."""
        check_condition(y, self.cond_label_size)
        return _FlowDistribution(self, y, () if y is None else y.shape[:-1])

    def _noise(self, n: int, y: Tensor | None, generator: torch.Generator | None) -> Tensor:
        check_at_least(0, n=n)
        check_condition(y, self.cond_label_size)
        shape = (n, *(() if y is None else y.shape[:-1]), self.input_size)
        return self._draw_noise(shape, generator)

    def _draw_noise(self, shape: Sequence[int], generator: torch.Generator | None) -> Tensor:
        if (base := self._own_base()) is None:
            return self.origin.new_empty(tuple(shape)).normal_(generator=generator)
        with nullcontext() if generator is None else borrowed_stream(generator):
            draw = base.rsample if base.has_rsample else base.sample
            return draw(torch.Size(shape[:-1])).to(self.origin)

    def _own_base(self) -> Distribution | None:
        """`base_dist` over vectors, or None for the standard normal, which has a faster path."""
        if self._base is None and type(self).base_dist is FlowBase.base_dist:
            return None
        return _over_vectors(self.base_dist, self.input_size)

    def _support(self) -> constraints.Constraint:
        return constraints.real_vector

    def _log_density(self, u: Tensor, log_det: Tensor) -> Tensor:
        if (base := self._own_base()) is not None:
            support: Any = base.support
            inside = support.check(u)
            harmless = biject_to(support)(torch.zeros_like(u))
            log_prob = base.log_prob(u.where(inside[..., None], harmless))
            return (log_prob + log_det.sum(-1)).masked_fill(~inside & ~u.isnan().any(-1), -math.inf)
        constant = 0.5 * self.input_size * math.log(2 * math.pi)
        return torch.addcmul(log_det, u, u, value=-0.5).sum(-1) - constant


class Flow(FlowBase):
    """A density made of any `layers`, listed from data to noise.

    `base` is the noise's distribution, of one number or of D. It is a standard normal by default.

    >>> from flows import NSF, Positive
    >>> flow = Flow([Positive(), NSF(2, 3, 16, 1)], input_size=3)
    >>> bool((flow.sample(100) > 0).all())
    True
    """

    def __init__(
        self,
        layers: Sequence[nn.Module],
        input_size: int,
        cond_label_size: int | None = None,
        *,
        base: Distribution | None = None,
    ) -> None:
        super().__init__(input_size, cond_label_size)
        self.net = FlowSequential(*layers)
        if base is not None:
            self.base_dist = base

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.net(*align_inputs(x, y, self.input_size, self.cond_label_size))

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.net.inverse(*align_inputs(u, y, self.input_size, self.cond_label_size))

    @torch.no_grad()
    def refresh_statistics(self, x: Tensor, y: Tensor | None = None) -> None:
        """Give every `BatchNorm` the statistics of the rows `x` under the present weights.

        Running averages trail weights that are still moving: call this before scoring.
        """
        norms = [module for module in self.modules() if isinstance(module, BatchNorm)]
        if not norms:
            return
        settings = [(norm.training, norm.momentum) for norm in norms]
        try:
            for norm in norms:
                norm.training, norm.momentum = True, 0.0
            self(x, y)
        finally:
            for norm, setting in zip(norms, settings, strict=True):
                norm.training, norm.momentum = setting

    def _support(self) -> constraints.Constraint:
        first: Any = self.net
        while isinstance(first, Flow) or (isinstance(first, FlowSequential) and len(first)):
            first = first.net if isinstance(first, Flow) else first[0]
        if not isinstance(first, Bounded):
            return constraints.real_vector
        low, high = (self.origin.new_tensor(end) for end in (first.low, first.high))
        return constraints.independent(between(low, high), 1)


def _over_vectors(base: Distribution, size: int) -> Distribution:
    if not isinstance(base, Distribution) or getattr(base.support, "is_discrete", True):
        raise TypeError(f"base must be a continuous torch distribution, got {base!r}")
    if base.batch_shape + base.event_shape not in ((), (size,)):
        raise ValueError(f"base must be a distribution of one number or of {size}, got {base}")
    return base if base.event_shape else Independent(base.expand([size]), 1, validate_args=False)


class _FlowDistribution(Distribution):
    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    has_rsample = True

    def __init__(self, flow: FlowBase, y: Tensor | None, batch_shape: Sequence[int]) -> None:
        self.flow, self.y = flow, y
        super().__init__(torch.Size(batch_shape), torch.Size([flow.input_size]), False)

    @property
    def support(self) -> constraints.Constraint:
        return self.flow._support()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Distribution:
        y = None if self.y is None else self.y.expand(*batch_shape, -1)
        return _FlowDistribution(self.flow, y, batch_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape))
        return self.flow.inverse(self.flow._draw_noise(shape, None), self.y)[0]

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = self.flow.log_prob(value, self.y)
        return log_prob.expand(torch.broadcast_shapes(log_prob.shape, self.batch_shape))
