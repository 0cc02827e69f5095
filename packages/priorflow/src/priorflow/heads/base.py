"""The contract of a head."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Head(nn.Module, ABC):
    """A family of distributions, of which a network's `n_params` outputs pick one for each row."""

    n_params: int

    @abstractmethod
    def log_prob(self, params: Tensor, cells: Tensor) -> Tensor:
        """The log-likelihood, (..., B), of `cells`, (..., B, c), under `params`, (..., B, P)."""

    @abstractmethod
    def pool(self, params: Tensor, weights: Tensor, spread: Tensor, width: Tensor) -> Tensor:
        """Recalibrate D draws, (D, B, P), that have the `weights`, (D,).

        Their disagreement is multiplied by `spread`, and each one's own uncertainty by `width`.
        """

    def cdf(self, params: Tensor, cells: Tensor) -> Tensor | None:
        """P(Y ≤ cell), (..., B), or None unless the target is one continuous number."""
        return None


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over the first axis of `values`, (D, ...)."""
    return (values * weights.view(-1, *[1] * (values.dim() - 1))).sum(0)
