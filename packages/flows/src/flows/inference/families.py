"""Priors that torch lacks: flat, truncated and ordered ones."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, StudentT, constraints

from flows.checks import check_at_least
from flows.distributions import between, bounds, cast
from flows.inference.bijections import Increasing, bijection

_LEAST_MASS, _MOST_REDRAWS, _QUADRATURE_CELLS = 1e-12, 10_000, 400


class _Family(Distribution):
    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    _support: constraints.Constraint

    @property
    def support(self) -> constraints.Constraint:
        return self._support


class Flat(_Family):
    """A density of one from `low` to `high`: what Stan gives a parameter with no prior.

    It is not normalised, so a posterior that has one has no evidence.

    >>> Flat(3, low=0.0).batch_shape
    torch.Size([3])
    """

    def __init__(
        self, shape: int | Sequence[int] = (), *, low: Any = -math.inf, high: Any = math.inf
    ) -> None:
        self.low, self.high = _ends(low, high)
        self._support = between(self.low, self.high)
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        batch_shape = torch.broadcast_shapes(shape, self.low.shape, self.high.shape)
        super().__init__(batch_shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.support.check(value).to(value.dtype).log()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Places to start a search from, since there is no distribution to draw from."""
        shape = self._extended_shape(torch.Size(sample_shape))
        return bijection(self.support)(torch.randn(shape, dtype=torch.float64))


class Truncated(_Family):
    """`base` kept between `low` and `high`, and normalised. It needs a `cdf`, or is a `StudentT`.

    >>> half = Truncated(StudentT(1.0), low=0.0)
    >>> round(half.log_prob(torch.tensor(0.0)).exp().item() * math.pi, 3)
    2.0
    """

    def __init__(self, base: Distribution, low: Any = -math.inf, high: Any = math.inf) -> None:
        own_low, own_high = _own_bounds(base, "Truncated")
        low, high = _ends(low, high)
        self.base, (self.low, self.high) = base, _ends(low.maximum(own_low), high.minimum(own_high))
        self._support = between(self.low, self.high)
        batch_shape = torch.broadcast_shapes(base.batch_shape, self.low.shape, self.high.shape)
        super().__init__(batch_shape, validate_args=False)
        exact = cast(base, torch.float64)

        def mass_below(end: Tensor, cuts: Tensor, otherwise: float) -> Tensor:
            if not cuts.any():
                return end.new_tensor(otherwise)
            harmless = torch.where(own_low.isfinite(), own_low + 1e-3, 0.0)
            return _cdf(exact, end.where(cuts, harmless).expand(batch_shape)).where(cuts, otherwise)

        self._below = mass_below(self.low, self.low > own_low, 0.0)
        mass = mass_below(self.high, self.high < own_high, 1.0) - self._below
        self._mass = mass.where(mass > _LEAST_MASS, math.nan)
        if self._mass.isnan().all():
            raise ValueError(f"Expected parameter low and high to enclose some mass of {base}")

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = self.base.log_prob(value) - self._mass.log()
        return log_prob.where(self.support.check(value), -math.inf)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, base = self._extended_shape(torch.Size(sample_shape)), cast(self.base, torch.float64)
        try:
            return base.icdf(self._below + self._mass * torch.rand(shape, dtype=torch.float64))
        except NotImplementedError:
            base, draws = base.expand(shape), torch.full(shape, math.nan, dtype=torch.float64)
        for _ in range(_MOST_REDRAWS):
            draws = draws.where(self.support.check(draws), base.sample())
            if self.support.check(draws).all():
                return draws
        raise ValueError(f"too little of {self.base} lies between low and high to draw from it")


class Ordered(_Family):
    """`size` independent draws of the scalar distribution `base`, sorted in rising order.

    >>> from torch.distributions import Normal
    >>> bool((Ordered(Normal(0.0, 2.0), 3).sample((5,)).diff() > 0).all())
    True
    """

    def __init__(self, base: Distribution, size: int) -> None:
        check_at_least(1, size=size)
        self.base, self._support = base, Increasing(between(*_own_bounds(base, "Ordered")))
        if base.batch_shape[-1:] not in ((), (1,)):
            raise ValueError(f"Ordered takes one distribution for all entries, got {base}")
        super().__init__(base.batch_shape[:-1], torch.Size([size]), validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = self.base.log_prob(value).sum(-1) + math.lgamma(self.event_shape[0] + 1)
        return log_prob.where(self.support.check(value), -math.inf)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self.base.sample((*self.event_shape, *sample_shape)).movedim(0, -1)
        return draws.reshape(self._extended_shape(torch.Size(sample_shape))).sort().values


def _ends(low: Any, high: Any) -> tuple[Tensor, Tensor]:
    low, high = (torch.as_tensor(end, dtype=torch.float64) for end in (low, high))
    if not (low < high).all():
        raise ValueError(f"Expected parameter low to lie under high, got {low} and {high}")
    return low, high


def _own_bounds(base: Any, family: str) -> tuple[Tensor, Tensor]:
    ends = bounds(base.support) if isinstance(base, Distribution) and not base.event_shape else None
    if ends is None:
        raise TypeError(f"{family} takes a continuous distribution of one number, got {base!r}")
    return ends


def _cdf(base: Distribution, value: Tensor) -> Tensor:
    if isinstance(base, StudentT):
        # With t = sqrt(df) tan(angle), the density of the angle is a power of its cosine.
        angle = ((value - base.loc) / (base.scale * base.df.sqrt())).atan()
        cells = (torch.arange(_QUADRATURE_CELLS, dtype=value.dtype) + 0.5) / _QUADRATURE_CELLS
        height = ((angle[..., None] * cells).cos() ** (base.df[..., None] - 1)).mean(-1)
        constant = (((base.df + 1) / 2).lgamma() - (base.df / 2).lgamma()).exp()
        return 0.5 + angle * height * constant / math.sqrt(math.pi)
    try:
        return base.cdf(value)
    except NotImplementedError:
        raise TypeError(f"a {type(base).__name__} has no cdf, so it cannot be truncated") from None
