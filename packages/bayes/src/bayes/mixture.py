"""The predictive distribution: an equal mixture over draws of the weights."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

_N_BISECTIONS = 40


class Mixture(Distribution):
    """An equal mixture of distributions of any one family and shape.

    In each sample all the rows share a component, so sums over rows have the right spread.

    >>> from torch.distributions import Normal
    >>> mixture = Mixture([Normal(torch.tensor([mean]), 1.0) for mean in (0.0, 4.0)])
    >>> mixture.mean, mixture.variance, mixture.icdf(0.5).round(decimals=3)
    (tensor([2.]), tensor([5.]), tensor([2.]))
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, components: Sequence[Distribution]) -> None:
        self.components = list(components)
        first = self.components[0]
        super().__init__(first.batch_shape, first.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.components[0].support

    @property
    def mean(self) -> Tensor:
        return torch.stack([component.mean for component in self.components]).mean(0)

    @property
    def variance(self) -> Tensor:
        means = torch.stack([component.mean for component in self.components])
        variances = torch.stack([component.variance for component in self.components])
        return (variances + (means - means.mean(0)).square()).mean(0)

    def log_prob(self, value: Tensor) -> Tensor:
        log_probs = (component.log_prob(value) for component in self.components)
        return reduce(torch.logaddexp, log_probs) - math.log(len(self.components))

    def cdf(self, value: Tensor) -> Tensor:
        shares = (component.cdf(value) for component in self.components)
        return reduce(torch.add, shares) / len(self.components)

    def icdf(self, value: Tensor | float) -> Tensor:
        """The quantile at the level `value`, which lies between those of the components."""
        like = self.components[0].mean
        level = torch.as_tensor(value, dtype=like.dtype, device=like.device)
        quantiles = torch.stack([component.icdf(level) for component in self.components])
        low, high = quantiles.amin(0), quantiles.amax(0)
        for _ in range(_N_BISECTIONS):
            middle = low / 2 + high / 2
            is_below = self.cdf(middle) < level
            low, high = middle.where(is_below, low), high.where(is_below, middle)
        return high

    def sample(self, sample_shape: Any = ()) -> Tensor:
        n_samples = math.prod(sample_shape)
        if not n_samples:
            return self.components[0].sample(sample_shape)
        chosen = torch.randint(len(self.components), (n_samples,))
        counts = chosen.bincount(minlength=len(self.components)).tolist()
        parts = [c.sample((n,)) for c, n in zip(self.components, counts, strict=True) if n]
        return torch.cat(parts)[torch.randperm(n_samples)].view(self._extended_shape(sample_shape))
