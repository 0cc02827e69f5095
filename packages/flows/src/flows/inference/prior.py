"""A user's prior, seen from coordinates that are unbounded and of about unit scale."""

import math
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.distributions import Distribution

from flows.distributions import borrowed_stream
from flows.inference.naming import column_names
from flows.inference.parameter import NORMAL_IQR, Dependent, Parameter, quartiles, rows
from flows.inference.randomness import make_generator

PriorLike = Mapping[str, Distribution | Callable[..., Distribution]] | Distribution
# A flat prior on the whole line says nothing of the scale, so a step may be this much longer.
_FLAT_REACH = 1e6


class Prior:
    """Maps between the parameters' own units, `theta`, and the samplers' `free` coordinates."""

    def __init__(self, prior: PriorLike) -> None:
        entries = {"theta": prior} if isinstance(prior, Distribution) else prior
        if not isinstance(entries, Mapping) or not entries:
            raise TypeError(f"prior must be a dict of names and torch distributions, got {prior!r}")
        self.given = dict(entries)
        self.entries: list[Parameter | Dependent] = []
        for name, entry in entries.items():
            is_function = callable(entry) and not hasattr(entry, "rvs")  # as SciPy's families are
            if not (isinstance(name, str) and (isinstance(entry, Distribution) or is_function)):
                raise TypeError(
                    f"a prior maps names to torch distributions, or to functions of earlier "
                    f"parameters that return one, got {name!r}: {entry!r}"
                )
            if isinstance(entry, Distribution):
                self.entries.append(Parameter(name, entry))
            else:
                self.entries.append(Dependent(name, entry, [e.name for e in self.entries]))
        # A fixed seed makes the coordinates a function of the prior alone.
        parameters, draws = self._draw(1001, make_generator(0))
        for parameter, free in zip(parameters, draws, strict=True):
            parameter.check_precision(free)
            low, _, high = quartiles(free)
            if not ((high - low).isfinite() & (high > low)).all():
                raise ValueError(
                    f"the prior of {parameter.name!r} must have a finite, positive spread. If "
                    "rounding to float32 took that away, give its arguments as float64 tensors"
                )
        low, self.centre, high = quartiles(torch.cat(draws, 1))
        self.scale, self.size = (high - low) / NORMAL_IQR, len(self.centre)
        self._widths = [free.shape[1] for free in draws]
        self.shapes = {
            p.name: () if isinstance(entry, Dependent) and p.shape == (1,) else p.shape
            for entry, p in zip(self.entries, parameters, strict=True)
        }
        self.names = column_names(self.shapes)
        self.owners = [p.name for p in parameters for _ in range(math.prod(p.free_shape))]
        self.is_proper = not any(p.is_flat for p in parameters)
        self.is_angle = torch.cat([p.is_angle() for p in parameters])
        counts = torch.cat([p.count_bounds() for p in parameters])
        is_flat = torch.tensor([p.is_flat for p in parameters])
        self.is_boxed = counts == 2
        self._is_open = (counts == 0) & is_flat.repeat_interleave(torch.tensor(self._widths))

    def sample(self, n: int, generator: Generator) -> Tensor:
        return (torch.cat(self._draw(n, generator)[1], 1) - self.centre) / self.scale

    def evaluate(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """`theta` and the log-density of `free`, both differentiable."""
        values: dict[str, Tensor] = {}
        columns, total = [], self.scale.log().sum()
        parts = (free * self.scale + self.centre).split(self._widths, 1)
        for entry, part in zip(self.entries, parts, strict=True):
            parameter = _given(entry, values, len(free))
            theta, log_prob = parameter.evaluate(part)
            values[entry.name] = _shaped(theta, parameter)
            columns.append(theta)
            total = total + log_prob
        theta = torch.cat(columns, 1)
        return theta, total.where(total.isfinite() & theta.isfinite().all(1), -math.inf)

    def log_prob(self, free: Tensor) -> Tensor:
        return self.evaluate(free)[1]

    @torch.no_grad()
    def to_theta(self, free: Tensor) -> Tensor:
        values: dict[str, Tensor] = {}
        parts = (free * self.scale + self.centre).split(self._widths, 1)
        for entry, part in zip(self.entries, parts, strict=True):
            parameter = _given(entry, values, len(free))
            values[entry.name] = _shaped(parameter.to_theta(part), parameter)
        return torch.cat([rows(value) for value in values.values()], 1)

    def to_free(self, theta: Tensor) -> Tensor:
        """The inverse of `to_theta`, with NaN for values outside the prior's support."""
        return self.to_free_with_volume(theta)[0]

    @torch.no_grad()
    def to_free_with_volume(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """`to_free`, and the log-determinant of `to_theta` there."""
        values: dict[str, Tensor] = {}
        columns, log_det = [], self.scale.log().sum()
        parts = theta.split([math.prod(shape) for shape in self.shapes.values()], 1)
        for entry, part in zip(self.entries, parts, strict=True):
            parameter = _given(entry, values, len(theta))
            free, own_log_det = parameter.to_free(part)
            # A later prior would refuse a parent that lies outside its own support.
            harmless = parameter.to_theta(torch.zeros_like(free))
            inside = free.isfinite().all(1, keepdim=True)
            values[entry.name] = _shaped(part.where(inside, harmless), parameter)
            columns.append(free)
            log_det = log_det + own_log_det
        return (torch.cat(columns, 1) - self.centre) / self.scale, log_det

    def reach(self, free: Tensor) -> Tensor:
        """For each coordinate, about the longest step worth taking from there."""
        return (1 + free.abs()) * torch.where(self._is_open, _FLAT_REACH, 1.0)

    def unwarp(self, free: Tensor) -> Tensor:
        """Undo the stretching near two-sided bounds: a model is smoother without it."""
        boxed = ((free * self.scale + self.centre).sigmoid() - 0.5) * math.sqrt(12)
        return boxed.where(self.is_boxed, free)

    def warp(self, unwarped: Tensor) -> Tensor:
        """The inverse of `unwarp`, with NaN beyond the bounds."""
        boxed = ((unwarped / math.sqrt(12) + 0.5).logit() - self.centre) / self.scale
        return boxed.where(self.is_boxed, unwarped)

    def unwarp_log_det(self, free: Tensor) -> Tensor:
        logit = free * self.scale + self.centre
        log_slopes = F.logsigmoid(logit) + F.logsigmoid(-logit) + (self.scale * math.sqrt(12)).log()
        return log_slopes.where(self.is_boxed, 0.0).sum(1)

    def unwrap_angles(self, theta: Tensor, weights: Tensor) -> Tensor:
        """An angle whose mass straddles the ends of its turn moves to the turn around that mass."""
        if not self.is_angle.any():
            return theta
        direction = torch.atan2(weights @ theta.sin(), weights @ theta.cos())
        middle = (theta.amin(0) + theta.amax(0)) / 2
        direction += 2 * math.pi * ((middle - direction) / (2 * math.pi)).round()
        moved = theta - 2 * math.pi * ((theta - direction) / (2 * math.pi)).round()
        before, after = (
            weights @ (angles - weights @ angles).square() for angles in (theta, moved)
        )
        return moved.where(self.is_angle & (after < 0.7 * before), theta)

    def ranges(self) -> dict[str, tuple[Tensor, Tensor]]:
        """The bounds of each name whose map to `theta` follows from its bounds alone."""
        return {
            entry.name: entry.bounds
            for entry in self.entries
            if isinstance(entry, Parameter) and entry.bounds is not None and not entry.outer.parts
        }

    def require_proper(self, caller: str) -> None:
        if not self.is_proper:
            raise ValueError(f"{caller} draws from the prior, so none of it can be Flat")

    @torch.no_grad()
    def _draw(self, n: int, generator: Generator) -> tuple[list[Parameter], list[Tensor]]:
        values: dict[str, Tensor] = {}
        parameters, draws = [], []
        with borrowed_stream(generator):
            for entry in self.entries:
                parameters.append(parameter := _given(entry, values, n))
                draws.append(parameter.draw(n))
                values[entry.name] = _shaped(parameter.to_theta(draws[-1]), parameter)
        return parameters, draws


def _given(entry: Parameter | Dependent, values: Mapping[str, Tensor], n: int) -> Parameter:
    return entry.given(values, n) if isinstance(entry, Dependent) else entry


def _shaped(theta: Tensor, parameter: Parameter) -> Tensor:
    return theta.reshape(len(theta), *(parameter.shape or (1,)))
