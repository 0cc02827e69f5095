"""Maps from the real line onto a prior's support, where torch has none."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import ComposeTransform, Transform, biject_to, constraints

from flows.distributions import between, bounds


class Increasing(constraints.Constraint):
    """Vectors whose entries rise, and each satisfy `entries`."""

    event_dim = 1

    def __init__(self, entries: constraints.Constraint) -> None:
        self.entries = entries

    def check(self, value: Tensor) -> Tensor:
        return (value.diff() > 0).all(-1) & self.entries.check(value).all(-1)


def bijection(support: constraints.Constraint) -> Transform:
    """Raises `NotImplementedError` for a support that is no image of the line."""
    if isinstance(support, Increasing):
        ends = bounds(support.entries)
        assert ends is not None
        return ComposeTransform([_Gaps(), _Range(*ends)])
    if (ends := bounds(support)) is None:
        return biject_to(support)
    is_alike = all(end.isinf().all() or end.isfinite().all() for end in ends)
    return biject_to(between(*ends)) if is_alike else _Range(*ends)


class _Gaps(Transform):
    """The first entry and the logs of the gaps, to a rising vector."""

    domain = codomain = constraints.real_vector
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., :1], x[..., 1:].exp()], -1).cumsum(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return torch.cat([y[..., :1], y.diff().log()], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x[..., 1:].sum(-1)


class _Range(Transform):
    """A rising map onto ranges of which each may have two finite ends, one or none."""

    domain = codomain = constraints.real
    bijective = True

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.has_low, self.has_high = low.isfinite(), high.isfinite()
        self.low, self.high = low.where(self.has_low, 0.0), high.where(self.has_high, 0.0)
        self.width = (self.high - self.low).where(self.has_low & self.has_high, 1.0)

    def _choose(self, both: Tensor, low: Tensor, high: Tensor, neither: Tensor) -> Tensor:
        with_high = both.where(self.has_low, high)
        return with_high.where(self.has_high, low.where(self.has_low, neither))

    def _call(self, x: Tensor) -> Tensor:
        # The branches that are not taken must stay finite, for the sake of the gradient.
        gap = (x * (self.has_low.double() - self.has_high.double())).exp()
        return self._choose(self.low + self.width * x.sigmoid(), self.low + gap, self.high - gap, x)

    def _inverse(self, y: Tensor) -> Tensor:
        above, below = (y - self.low).log(), (self.high - y).log()
        return self._choose(above - below, above, -below, y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        both = self.width.log() + F.logsigmoid(x) + F.logsigmoid(-x)
        return self._choose(both, x, -x, torch.zeros_like(x))
