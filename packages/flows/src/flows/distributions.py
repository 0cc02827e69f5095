"""What flows and priors both need of torch's distributions."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor, nn
from torch.distributions import Distribution, ExpTransform, Transform, constraints

Held = TypeVar("Held")
_INVERSE = type(ExpTransform().inv)  # torch keeps this class private


def cast(held: Held, dtype: torch.dtype, device: torch.device | str = "cpu") -> Held:
    """A copy of a distribution with its numbers in `dtype`, which does not validate its input."""
    value: Any = held
    if isinstance(value, Tensor):
        value = value.to(device, dtype if value.is_floating_point() else None)
    elif isinstance(value, nn.Module):
        value = copy.deepcopy(value).to(device, dtype).eval().requires_grad_(False)
    elif type(value) is list:
        value = [cast(item, dtype, device) for item in value]
    elif type(value).__name__ == "GeneralizedPareto":
        value = _GeneralizedPareto(
            *cast([value.loc, value.scale, value.concentration], dtype, device)
        )
    elif isinstance(value, Distribution | Transform):
        value = copy.copy(value)
        # An inverse transform is nothing but its link to the original, which copying drops.
        fields = vars(held) if isinstance(held, _INVERSE) else vars(value)
        vars(value).update({name: cast(item, dtype, device) for name, item in fields.items()})
        if isinstance(value, Distribution):
            value._validate_args = False
    return value


class _GeneralizedPareto(Distribution):
    """torch's own compares its concentration with a float32 zero, and so fails in float64."""

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(self, loc: Tensor, scale: Tensor, concentration: Tensor) -> None:
        self.loc, self.scale = loc, scale
        self.concentration = concentration.where(concentration != 0, 1e-12)
        super().__init__(loc.shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, end.where(self.concentration < 0, math.inf))

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self._log_survival(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self._log_survival(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        rise = (-self.concentration * (-value).log1p()).expm1() / self.concentration
        return self.loc + self.scale * rise

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_())

    def _log_survival(self, value: Tensor) -> Tensor:
        return -(self.concentration * (value - self.loc) / self.scale).log1p() / self.concentration


def bounds(support: Any) -> tuple[Tensor, Tensor] | None:
    """The ends of a range of numbers, which may be infinite. None for any other support."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    is_range = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
    if support.is_discrete or not (is_range or support is constraints.real):
        return None
    low, high = (
        getattr(support, "lower_bound", -math.inf),
        getattr(support, "upper_bound", math.inf),
    )
    return torch.as_tensor(low, dtype=torch.float64), torch.as_tensor(high, dtype=torch.float64)


def between(low: Tensor, high: Tensor) -> constraints.Constraint:
    """The plainest of torch's constraints for those ends."""
    if high.isinf().all():
        return constraints.real if low.isinf().all() else constraints.greater_than_eq(low)
    return constraints.less_than(high) if low.isinf().all() else constraints.interval(low, high)


def next_seed(generator: Generator) -> int:
    return int(torch.randint(2**31, (), generator=generator, device=generator.device))


@contextmanager
def borrowed_stream(generator: Generator) -> Iterator[None]:
    """For what takes no generator: torch's distributions, new modules and dropout."""
    device = generator.device
    with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
        seeded = Generator(device).manual_seed(next_seed(generator)).get_state()
        if device.type == "cpu":
            torch.set_rng_state(seeded)
        else:
            getattr(torch, device.type).set_rng_state(seeded, device)
        yield
