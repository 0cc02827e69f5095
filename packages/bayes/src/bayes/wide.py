"""The Bayesian linear model over one-hot and crossed columns."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bayes.checks import check_counts
from bayes.elbo import BaseBayesianModel
from bayes.embedding import BayesianEmbedding


class BayesianWide(BaseBayesianModel):
    """A linear model over categorical columns: the sum of one embedding a column, plus `bias`.

    It maps codes (B, columns) to (B, pred_dim). `input_dim` counts the distinct values of all
    columns together. Codes run from 1; 0 is an unseen value, which has the prior's spread.
    With `sparse`, all gradients are sparse, as `torch.optim.SparseAdam` needs.

    >>> model = BayesianWide(input_dim=6, pred_dim=2)
    >>> model(torch.tensor([[1, 4], [3, 0], [2, 6]])).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        input_dim: int,
        pred_dim: int = 1,
        prior_sigma_1: float = 1.0,
        prior_sigma_2: float = 0.002,
        prior_pi: float = 0.8,
        posterior_mu_init: float = 0.0,
        posterior_rho_init: float = -7.0,
        *,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        check_counts(input_dim=input_dim, pred_dim=pred_dim)
        self.input_dim = input_dim
        self.pred_dim = pred_dim
        self.bayesian_wide_linear = BayesianEmbedding(
            input_dim + 1,
            pred_dim,
            padding_idx=0,
            sparse=sparse,
            prior_sigma_1=prior_sigma_1,
            prior_sigma_2=prior_sigma_2,
            prior_pi=prior_pi,
            posterior_mu_init=posterior_mu_init,
            posterior_rho_init=posterior_rho_init,
        )
        self.bias = nn.Parameter(torch.zeros(pred_dim))

    def forward(self, X: Tensor) -> Tensor:
        if X.dim() != 2:
            raise ValueError(f"expected codes of shape (rows, columns), got {tuple(X.shape)}")
        bias: Tensor = self.bias
        if self.bayesian_wide_linear.sparse:
            bias = bias.gather(0, torch.arange(len(bias), device=bias.device), sparse_grad=True)
        return self.bayesian_wide_linear(X).sum(-2) + bias

    def sample_elbo(
        self,
        input: Tensor,
        target: Tensor,
        loss_fn: Callable[[Tensor, Tensor], Tensor],
        n_samples: int,
        n_batches: float,
        kl_weight: float = 1.0,
    ) -> tuple[Tensor, Tensor]:
        # In `eval()` mode a lookup gives `rho` no gradient for the KL's to join.
        self.bayesian_wide_linear._kl_joins_a_lookup = self.bayesian_wide_linear.training
        try:
            return super().sample_elbo(input, target, loss_fn, n_samples, n_batches, kl_weight)
        finally:
            self.bayesian_wide_linear._kl_joins_a_lookup = False
