"""What the models share: the evidence lower bound, and sampled predictions."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bayes.checks import check_counts
from bayes.posterior import fixed_draw, kl_divergence

# Prediction walks blocks of draws and rows that keep a hidden layer's output in the CPU's cache.
_DRAWS_IN_A_BLOCK = 10
_ROWS_IN_A_BLOCK = 256


class BaseBayesianModel(nn.Module):
    """The base of a model made of Bayesian layers that maps (B, columns) to (B, pred_dim).

    >>> from bayes import BayesianWide
    >>> model, codes, target = BayesianWide(6), torch.tensor([[1, 4], [2, 6]]), torch.ones(2, 1)
    >>> loss_fn = nn.BCEWithLogitsLoss(reduction="sum")
    >>> outputs, loss = model.sample_elbo(codes, target, loss_fn, n_samples=3, n_batches=10)
    >>> outputs.shape, model.sample_predictions(codes, 50).shape
    (torch.Size([3, 2, 1]), torch.Size([50, 2, 1]))
    """

    def kl_divergence(self) -> Tensor:
        """KL(posterior ‖ prior) of the whole model, a scalar; see `bayes.kl_divergence`."""
        return kl_divergence(self)

    def sample_elbo(
        self,
        input: Tensor,
        target: Tensor,
        loss_fn: Callable[[Tensor, Tensor], Tensor],
        n_samples: int,
        n_batches: float,
        kl_weight: float = 1.0,
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs, (n_samples, B, pred_dim), and this batch's part of the negative ELBO.

        That is the mean over samples of `loss_fn(output, target)`, which must be the batch's
        *summed* negative log-likelihood, plus KL / `n_batches`, the number of batches in an epoch.
        A `kl_weight` under 1 tempers the posterior: the data count `1 / kl_weight` times.
        """
        check_counts(n_samples=n_samples)
        if not n_batches > 0:
            raise ValueError(f"n_batches must be positive, got {n_batches!r}")
        if not 0 <= kl_weight < math.inf:
            raise ValueError(f"kl_weight must be finite and at least 0, got {kl_weight!r}")
        outputs = [self(input) for _ in range(n_samples)]
        losses = [loss_fn(output, target) for output in outputs]
        if losses[0].numel() != 1:
            raise ValueError(
                "loss_fn must return the batch's summed negative log-likelihood, "
                f"got a tensor of shape {tuple(losses[0].shape)}"
            )
        nll = losses[0] if n_samples == 1 else torch.stack(losses).mean()
        return torch.stack(outputs), nll.add(self.kl_divergence(), alpha=kl_weight / n_batches)

    @torch.no_grad()
    def sample_predictions(
        self, input: Tensor, n_samples: int, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """The outputs under `n_samples` draws of the weights, (n_samples, B, pred_dim).

        All rows share the draws, and a seed gives the same draws whatever the rows. Dropout is off
        and the model is left as it was, in either mode.
        """
        check_counts(n_samples=n_samples)
        blocks = []
        for start in range(0, n_samples, _DRAWS_IN_A_BLOCK):
            with fixed_draw(self, min(_DRAWS_IN_A_BLOCK, n_samples - start), generator=generator):
                blocks.append(torch.cat([self(rows) for rows in input.split(_ROWS_IN_A_BLOCK)], 1))
        return torch.cat(blocks)
