"""A regression loss whose noise is learned, so that intervals can include it."""

import math

import torch
from torch import Tensor, nn

from bayes.checks import check_counts
from bayes.noise import normal_noise


class GaussianLikelihood(nn.Module):
    """The summed negative log-likelihood of `target ~ N(output, sd²)`, with `sd` learned.

    Use it as the `loss_fn` of `sample_elbo`, and give its parameters to the optimiser too.
    `sd` has one entry for each of the `pred_dim` outputs, and starts at `initial_sd`, for which
    the target's own sd is a good choice.

    >>> likelihood = GaussianLikelihood(initial_sd=2.0)
    >>> round(likelihood(torch.zeros(3, 1), torch.ones(3)).item(), 3)
    5.211
    >>> likelihood.sample(torch.zeros(50, 3, 1)).shape
    torch.Size([50, 3, 1])
    """

    def __init__(self, pred_dim: int = 1, initial_sd: float = 1.0) -> None:
        super().__init__()
        check_counts(pred_dim=pred_dim)
        if not 0 < initial_sd < math.inf:
            raise ValueError(f"initial_sd must be positive and finite, got {initial_sd!r}")
        self.log_sd = nn.Parameter(torch.full((pred_dim,), math.log(initial_sd)))

    @property
    def sd(self) -> Tensor:
        return self.log_sd.exp()

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        """Score outputs (B, pred_dim) against targets of that shape, or (B,) for one output."""
        if target.dim() == output.dim() - 1:
            target = target.unsqueeze(-1)
        if target.shape != output.shape or output.shape[-1:] != self.log_sd.shape:
            raise ValueError(
                f"expected an output and a target of shape (rows, {len(self.log_sd)}), "
                f"got {tuple(output.shape)} and {tuple(target.shape)}"
            )
        squares = ((target - output) / self.sd).square()
        return (0.5 * squares + (self.log_sd + 0.5 * math.log(2 * math.pi))).sum()

    @torch.no_grad()
    def sample(self, outputs: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        """Add the noise to `outputs`, (..., pred_dim), such as those of `sample_predictions`."""
        return torch.addcmul(outputs, self.sd, normal_noise(outputs.shape, outputs, generator))
