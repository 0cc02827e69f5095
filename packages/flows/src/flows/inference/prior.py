"""A user's prior, seen from coordinates that are unbounded and of about unit scale."""

import copy
import itertools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor
from torch import distributions as dist
from torch.distributions import Distribution, constraints

from flows.inference.randomness import borrowed_stream, make_generator

PriorLike = Mapping[str, Distribution] | Distribution
_NORMAL_IQR = 1.349


class _Parameter:
    """One entry of the prior. Every method maps (B, columns) to (B, columns), or to (B,)."""

    def __init__(self, name: str, prior: Distribution) -> None:
        if not (isinstance(name, str) and isinstance(prior, Distribution)):
            raise TypeError(f"a prior maps names to torch distributions, got {name!r}: {prior!r}")
        self.shape = prior.batch_shape + prior.event_shape
        outer: list[dist.Transform] = []
        # torch gives a log-uniform the support of `exp`; its true bounds are those of its base.
        while type(prior) in (dist.TransformedDistribution, dist.Independent):
            wrapper: Any = prior
            outer, prior = [*getattr(wrapper, "transforms", []), *outer], wrapper.base_dist
        self.base, self.outer = _in_float64(prior), dist.ComposeTransform(outer)
        try:
            self.support = _support(self.base)
            self.inner = dist.biject_to(self.support)
            usable = self.outer.bijective
        except NotImplementedError:
            usable = False
        if not usable:
            raise ValueError(
                f"the prior of {name!r}, a {type(prior).__name__}, must be continuous, with a "
                "support that torch can map one-to-one to the real line"
            )
        self.free_shape = self.inner.inverse_shape(self.base.batch_shape + self.base.event_shape)

    def constrain(self, free: Tensor) -> Tensor:
        return self.inner(free.reshape(len(free), *self.free_shape))

    def log_prob(self, free: Tensor) -> Tensor:
        value = self.constrain(free)
        # Far out, a value rounds onto a bound or overflows, which `log_prob` would refuse.
        valid = _rows(self.support.check(value)).all(1) & _rows(value).isfinite().all(1)
        log_prob = free.new_full((len(free),), -math.inf)
        if valid.any():
            free, value = free[valid].reshape(-1, *self.free_shape), value[valid]
            log_slope = _rows(self.inner.log_abs_det_jacobian(free, value)).sum(1)
            log_prob[valid] = _rows(self.base.log_prob(value)).sum(1) + log_slope
        return log_prob


class Prior:
    """Maps between the parameters' own units, `theta`, and the samplers' `free` coordinates."""

    def __init__(self, prior: PriorLike) -> None:
        entries = {"theta": prior} if isinstance(prior, Distribution) else prior
        if not isinstance(entries, Mapping) or not entries:
            raise TypeError(f"prior must be a dict of names and torch distributions, got {prior!r}")
        self._parameters = [_Parameter(*entry) for entry in entries.items()]
        self.shapes = {n: tuple(p.shape) for n, p in zip(entries, self._parameters, strict=True)}
        self.names = column_names(self.shapes)
        self._widths = [math.prod(p.free_shape) for p in self._parameters]
        self.size = sum(self._widths)
        # A fixed seed makes the coordinates a function of the prior alone.
        low, self._centre, high = self._draw(1001, make_generator(0)).sort(0)[0][[250, 500, 750]]
        self._scale = (high - low) / _NORMAL_IQR
        if not (self._scale.isfinite() & (self._scale > 0)).all():
            raise ValueError("every parameter's prior must have a finite, positive spread")
        self.is_boxed = torch.tensor(
            [hasattr(p.support, "lower_bound") and hasattr(p.support, "upper_bound")
             for p in self._parameters]
        ).repeat_interleave(torch.tensor(self._widths))  # fmt: skip

    def sample(self, n: int, generator: Generator) -> Tensor:
        return (self._draw(n, generator) - self._centre) / self._scale

    def log_prob(self, free: Tensor) -> Tensor:
        total = sum((p.log_prob(part) for p, part in self._parts(free)), self._scale.log().sum())
        return total.where(total.isfinite(), -math.inf)

    def to_theta(self, free: Tensor) -> Tensor:
        return torch.cat([_rows(p.outer(p.constrain(part))) for p, part in self._parts(free)], 1)

    def to_free(self, theta: Tensor) -> Tensor:
        """The inverse of `to_theta`, with NaN for values outside the prior's support."""
        parts = theta.split([math.prod(p.shape) for p in self._parameters], 1)
        columns = []
        for p, part in zip(self._parameters, parts, strict=True):
            value = p.outer.inv(part.reshape(len(part), *p.shape))
            inside = _rows(p.support.check(value)).all(1, keepdim=True)
            columns.append(_rows(p.inner.inv(value)).where(inside, math.nan))
        return (torch.cat(columns, 1) - self._centre) / self._scale

    def unwarp(self, free: Tensor) -> Tensor:
        """Undo the stretching near two-sided bounds: a model is smoother without it."""
        boxed = ((free * self._scale + self._centre).sigmoid() - 0.5) * math.sqrt(12)
        return boxed.where(self.is_boxed, free)

    def warp(self, unwarped: Tensor) -> Tensor:
        """The inverse of `unwarp`, with NaN beyond the bounds."""
        boxed = ((unwarped / math.sqrt(12) + 0.5).logit() - self._centre) / self._scale
        return boxed.where(self.is_boxed, unwarped)

    def _parts(self, free: Tensor) -> list[tuple[_Parameter, Tensor]]:
        parts = (free * self._scale + self._centre).split(self._widths, 1)
        return list(zip(self._parameters, parts, strict=True))

    def _draw(self, n: int, generator: Generator) -> Tensor:
        with borrowed_stream(generator):
            parts = [_rows(p.inner.inv(p.base.sample((n,)).double())) for p in self._parameters]
        return torch.cat(parts, 1)


def column_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """`rate` for a number, and `effects[0]`, `effects[1]`, ... for an array."""
    return [
        f"{name}[{', '.join(map(str, index))}]" if shape else name
        for name, shape in shapes.items()
        for index in itertools.product(*map(range, shape))
    ]


def _rows(values: Any) -> Tensor:
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _support(prior: Distribution) -> Any:
    if isinstance(prior, dist.VonMises):  # torch calls it real, but it is one turn of the circle.
        return constraints.interval(-math.pi, math.pi)
    if isinstance(prior, dist.MixtureSameFamily):
        support = prior.component_distribution.support
        bounds = [getattr(support, side, 0.0) for side in ("lower_bound", "upper_bound")]
        if any(isinstance(bound, Tensor) for bound in bounds):
            raise NotImplementedError
        return support
    return prior.support


def _in_float64(prior: Distribution) -> Distribution:
    """A copy on the CPU: in float32, a prior far from zero would be a staircase."""
    prior = copy.copy(prior)
    for name, value in vars(prior).items():
        if isinstance(value, Distribution):
            vars(prior)[name] = _in_float64(value)
        elif isinstance(value, Tensor) and value.is_floating_point():
            vars(prior)[name] = value.detach().to("cpu", torch.float64)
    return prior
