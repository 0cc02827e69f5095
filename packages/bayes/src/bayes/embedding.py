"""The Bayesian embedding table, whose cost follows the batch and not the number of rows."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bayes.checks import check_counts, checked_codes
from bayes.noise import keyed_noise, random_keys
from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior

# A table with more weights than this (for each member) estimates its KL from about this many.
_KL_SAMPLE_SIZE = 2**14


class BayesianEmbedding(BayesianModule):
    """A lookup table with a Gaussian posterior on every entry.

    It maps codes (B, ...) to (B, ..., embed_dim). With `n_members=M` it is M independent tables,
    and takes codes (M, B, ...), or (1, B, ...) or (B,) to share them. Codes may be whole floats.

    The code `padding_idx` stands for a value never seen. It learns nothing: its mean is zero and
    its sd is `padding_sigma`, by default the prior's, independently for each column of codes.
    The parameters `mu` and `rho` are ([M,] n_embed, embed_dim); `sparse` gives sparse gradients.

    >>> table = BayesianEmbedding(10, 2, padding_idx=0).eval()
    >>> table(torch.tensor([0, 7])).count_nonzero(-1)
    tensor([0, 2])
    """

    def __init__(
        self,
        n_embed: int,
        embed_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        prior_sigma_1: float = 1.0,
        prior_sigma_2: float = 0.002,
        prior_pi: float = 0.8,
        posterior_mu_init: float = 0.0,
        posterior_rho_init: float = -7.0,
        padding_sigma: float | None = None,
        n_members: int | None = None,
    ) -> None:
        check_counts(n_embed=n_embed, embed_dim=embed_dim)
        if padding_idx is not None and not -n_embed <= padding_idx < n_embed:
            raise ValueError(f"padding_idx must be one of the {n_embed} rows, got {padding_idx}")
        if padding_sigma is not None and not 0 <= padding_sigma < math.inf:
            raise ValueError(f"padding_sigma must be finite and at least 0, got {padding_sigma}")
        if sparse and n_members is not None:
            raise ValueError("sparse=True cannot be combined with n_members")
        prior = ScaleMixturePrior(prior_sigma_1, prior_sigma_2, prior_pi)
        super().__init__(
            (n_embed, embed_dim), prior, posterior_mu_init, posterior_rho_init, n_members=n_members
        )
        self.n_embed = n_embed
        self.embed_dim = embed_dim
        self.padding_idx = None if padding_idx is None else padding_idx % n_embed
        self.padding_sigma = prior.sd if padding_sigma is None else padding_sigma
        self.sparse = sparse
        if padding_idx is not None:
            self.mu.detach()[..., padding_idx, :] = 0

    @property
    def weight_mu(self) -> Tensor:
        return self.mu

    @property
    def weight_rho(self) -> Tensor:
        return self.rho

    def forward(self, codes: Tensor) -> Tensor:
        if self.members:
            if codes.dim() == 0 or (codes.dim() > 1 and len(codes) not in (1, *self.members)):
                raise ValueError(
                    f"expected codes of shape ({self.members[0]}, rows, ...) or (rows,), "
                    f"got {tuple(codes.shape)}"
                )
            codes = codes.unsqueeze(0) if codes.dim() == 1 else codes
        return self._look_up(checked_codes(codes, self.n_embed - 1))

    def _look_up(self, codes: Tensor) -> Tensor:
        """`forward` for int64 codes known to be in range."""
        mean = self._rows(self.mu, codes)
        is_unseen = None if self.padding_idx is None else (codes == self.padding_idx).unsqueeze(-1)
        if is_unseen is not None:
            mean = mean.masked_fill(is_unseen, 0)
        if self.held_draw is None and not self.training:
            return mean
        sd = functional.softplus(self._rows(self.rho, codes))
        if is_unseen is not None:
            sd = sd.masked_fill(is_unseen, self.padding_sigma)
        if self.held_draw is None:
            return torch.addcmul(mean, sd, torch.randn_like(sd))
        return torch.addcmul(mean, sd, self._held_noise(self.held_draw, codes))

    def _rows(self, table: Tensor, codes: Tensor) -> Tensor:
        if self.sparse:
            return functional.embedding(codes, table, sparse=True)
        if self.members:
            starts = torch.arange(len(table), device=codes.device) * self.n_embed
            codes = codes + starts.view(-1, *[1] * (codes.dim() - 1))
            table = table.flatten(0, 1)
        return table.index_select(0, codes.flatten()).view(*codes.shape, self.embed_dim)

    def _held_noise(self, keys: Tensor, codes: Tensor) -> Tensor:
        """The noise of the held draws for `codes`, computed once for each distinct code."""
        if self.padding_idx is not None:
            columns = codes.shape[len(self.members) + 1 :]
            unseen_ids = -1 - torch.arange(columns.numel(), device=codes.device).view(columns)
            codes = torch.where(codes == self.padding_idx, unseen_ids, codes)
        counters = codes.unsqueeze(-1) * self.embed_dim
        counters = counters + torch.arange(self.embed_dim, device=codes.device)
        keys = keys.view(*keys.shape, *[1] * (counters.dim() - len(self.members)))
        return keyed_noise(keys, counters, self.mu.dtype)

    def _draw(self, draws: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        """One key for each draw and member, from which the noise of any row follows."""
        return random_keys((*draws, *self.members), generator).to(self.mu.device)

    def _kl_inputs(self) -> tuple[Tensor, Tensor, int]:
        """Every `stride`-th learned row from a random start: each has the chance 1 / `stride`."""
        n_learned = self.n_embed - (self.padding_idx is not None)
        stride = max(1, min(n_learned, math.ceil(n_learned * self.embed_dim / _KL_SAMPLE_SIZE)))
        start = int(torch.randint(stride, ())) if stride > 1 else 0
        rows = torch.arange(start, n_learned, stride, device=self.mu.device)
        if self.padding_idx is not None:
            rows += rows >= self.padding_idx
        if self.members:
            rows = rows.unsqueeze(0)
        return self._rows(self.mu, rows), self._rows(self.rho, rows), stride

    def extra_repr(self) -> str:
        return (
            f"{self.n_embed}, {self.embed_dim}, padding_idx={self.padding_idx}, "
            f"members={self.members}, {self.prior}"
        )
