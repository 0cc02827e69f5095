"""One entry of a prior, and its map from the real line."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributions as dist
from torch.distributions import Distribution, constraints

from flows.distributions import bounds, cast
from flows.inference.bijections import bijection
from flows.inference.families import Flat, Ordered
from flows.inference.naming import arguments

NORMAL_IQR = 1.349
# Rounding may move a prior by at most this share of its spread.
_WORST_ROUNDING = 0.1
_TURN_TOLERANCE = 0.005  # π is often typed as 3.14


class Parameter:
    """A distribution as `outer(inner(free))`: `inner` reaches the support of its `base`.

    Values have a row for each draw. If `is_batched`, so has the distribution.
    """

    def __init__(self, name: str, prior: Distribution, *, is_batched: bool = False) -> None:
        self.name, self._given, self._is_batched = name, prior, is_batched
        self.shape = tuple(prior.batch_shape + prior.event_shape)[is_batched:]
        # In float32, a prior far from zero would be a staircase.
        base: Any = cast(prior, torch.float64)
        outer: list[dist.Transform] = []
        # torch gives a log-uniform the support of `exp`; its true bounds are those of its base.
        while type(base) in (dist.TransformedDistribution, dist.Independent):
            outer, base = [*getattr(base, "transforms", []), *outer], base.base_dist
        self.base, self.outer = base, dist.ComposeTransform(outer)
        try:
            self.support = _support(base)
            self.inner = bijection(self.support)
            usable = self.outer.bijective
        except NotImplementedError:
            usable = False
        if not usable:
            raise ValueError(
                f"the prior of {name!r}, a {type(base).__name__}, must be continuous, with a "
                "support that torch can map one-to-one to the real line"
            )
        self.bounds = bounds(self.support)
        self.free_shape = self.inner.inverse_shape(base.batch_shape + base.event_shape)[is_batched:]

    @property
    def is_flat(self) -> bool:
        return isinstance(self.base.base if isinstance(self.base, Ordered) else self.base, Flat)

    def count_bounds(self) -> Tensor:
        """For each free coordinate, how many finite bounds it has."""
        if self.bounds is None:
            return torch.zeros(math.prod(self.free_shape), dtype=torch.long)
        counts = self.bounds[0].isfinite().long() + self.bounds[1].isfinite()
        return torch.broadcast_tensors(counts, torch.empty(1, *self.free_shape))[0][0].flatten()

    def is_angle(self) -> Tensor:
        """For each column, whether its prior is von Mises, or uniform over one turn."""
        is_turn = torch.tensor(isinstance(self.base, dist.VonMises))
        if isinstance(self.base, dist.Uniform) and not self._is_batched:
            is_turn = (self.base.high - self.base.low - 2 * math.pi).abs() < _TURN_TOLERANCE
        return torch.zeros(self.shape, dtype=torch.bool).flatten() | (
            False if self.outer.parts else is_turn.flatten()
        )

    def to_theta(self, free: Tensor) -> Tensor:
        """The values, (B, columns)."""
        return rows(self.outer(self.inner(free.reshape(len(free), *self.free_shape))))

    def evaluate(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """The values, (B, columns), and the log-density of `free`, (B,), NaN where it has none."""
        free = free.reshape(len(free), *self.free_shape)
        value = self.inner(free)
        log_prob = rows(self.base.log_prob(value)).sum(1)
        log_prob = log_prob + rows(self.inner.log_abs_det_jacobian(free, value)).sum(1)
        if self.bounds is None:
            inside = self.support.check(value)
        else:  # Far out, a value rounds onto a bound, where a model may well divide by zero.
            inside = (self.bounds[0] < value) & (value < self.bounds[1])
        return rows(self.outer(value)), log_prob.where(rows(inside).all(1), math.nan)

    def to_free(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Free coordinates, NaN outside the support, and the log-determinant of the way back."""
        theta = theta.reshape(len(theta), *self.shape)
        value = self.outer.inv(theta)
        if self.bounds is not None and (is_angle := self.is_angle().view(self.shape)).any():
            beyond = is_angle & ~self.support.check(value)
            value = ((value - self.bounds[0]) % (2 * math.pi) + self.bounds[0]).where(beyond, value)
        free, inside = self.inner.inv(value), rows(self.support.check(value)).all(1, keepdim=True)
        log_det = rows(self.inner.log_abs_det_jacobian(free, value)).sum(1)
        log_det = log_det + rows(self.outer.log_abs_det_jacobian(value, theta)).sum(1)
        return rows(free).where(inside, math.nan), log_det

    def draw(self, n: int) -> Tensor:
        """(n, width) in free coordinates, from torch's global stream."""
        return rows(self.inner.inv(self.base.sample(() if self._is_batched else (n,)).double()))

    def check_precision(self, free: Tensor) -> None:
        """Refuse a prior that rounding may have moved, judged by its draws `free`."""
        types = {held.dtype for held in _tensors(self._given)} or {torch.float64}
        coarsest = max(types, key=lambda dtype: torch.finfo(dtype).eps)
        value = self.inner(free.reshape(len(free), *self.free_shape))
        for values in (value, self.outer(value)):
            low, middle, high = quartiles(rows(values))
            rounding = torch.finfo(coarsest).eps / 2 * middle.abs().log2().floor().exp2()
            too_narrow = (high > low) & (rounding > _WORST_ROUNDING * (high - low) / NORMAL_IQR)
            if too_narrow.any():
                place, step = middle[too_narrow][0], 2 * rounding[too_narrow][0]
                raise ValueError(
                    f"the prior of {self.name!r} is too narrow for {coarsest}, whose numbers near "
                    f"{place:.7g} are {step:.2g} apart: give its arguments as torch.tensor(..., "
                    "dtype=torch.float64), or subtract a reference value from the parameter"
                )


class Dependent:
    """A prior that is a function of earlier parameters."""

    def __init__(self, name: str, function: Callable[..., Any], earlier: list[str]) -> None:
        self.name, self._function = name, function
        self._parents = arguments(function, earlier, f"the prior of {name!r}")

    def given(self, values: Mapping[str, Tensor], n: int) -> Parameter:
        prior = self._function(**{parent: values[parent] for parent in self._parents})
        if not isinstance(prior, Distribution) or prior.batch_shape[:1] != (n,):
            raise ValueError(
                f"the prior of {self.name!r} must return a torch distribution with a row for each "
                f"of the {n} rows of its arguments, got {prior!r}"
            )
        return Parameter(self.name, prior, is_batched=True)


def rows(values: Any) -> Tensor:
    return values.reshape(len(values), math.prod(values.shape[1:]))


def quartiles(values: Tensor) -> Tensor:
    return values.sort(0).values[[len(values) * k // 4 for k in (1, 2, 3)]]


def _support(prior: Distribution) -> Any:
    if isinstance(prior, dist.VonMises):  # torch calls it real, but it is one turn of the circle.
        return constraints.interval(-math.pi, math.pi)
    if isinstance(prior, dist.MixtureSameFamily):
        support = prior.component_distribution.support
        ends = [getattr(support, side, 0.0) for side in ("lower_bound", "upper_bound")]
        if any(isinstance(end, Tensor) and end.dim() for end in ends):
            raise NotImplementedError
        return support
    return prior.support


def _tensors(held: Any) -> Iterator[Tensor]:
    """The floating-point numbers that a distribution was given."""
    if isinstance(held, Tensor):
        if held.is_floating_point():
            yield held
    elif isinstance(held, nn.Module):
        yield from held.parameters()
    elif isinstance(held, list | Distribution | dist.Transform):
        fields = (
            held if isinstance(held, list) else [v for k, v in vars(held).items() if k != "_inv"]
        )
        for item in fields:
            yield from _tensors(item)
