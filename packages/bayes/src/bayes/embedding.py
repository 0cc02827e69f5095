"""The Bayesian embedding table, whose cost follows the batch and not the number of rows."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bayes.checks import check_counts, checked_codes
from bayes.kl import sample_rows
from bayes.noise import current_generator, keyed_noise, normal_noise, random_keys
from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior


class BayesianEmbedding(BayesianModule):
    """A lookup table with a Gaussian posterior on every entry.

    It maps codes (B, ...) to (B, ..., embed_dim). With `n_members=M` it is M independent tables,
    and takes codes (M, B, ...), or (1, B, ...) or (B,) to share them. Codes may be whole floats.

    The code `padding_idx` stands for a value never seen. It learns nothing: its mean is zero and
    its sd is `padding_sigma`, by default the prior's, independently for each column of codes.
    A table of more than 16,384 weights estimates its KL from a sample of its rows.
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
        # While the KL is sure to share a backward pass with a lookup, its gradient can be sparse:
        # autograd adds it to the lookup's dense one, instead of filling a second table of zeros.
        self._kl_joins_a_lookup = False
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
        if self.held_draw is not None:
            return self._look_up_in_draw(self.held_draw, codes)
        is_unseen = None if self.padding_idx is None else codes == self.padding_idx
        mean = self._mean(codes, is_unseen)
        if not self.training:
            return mean
        noise = normal_noise(mean.shape, mean, current_generator())
        return torch.addcmul(mean, self._sd(codes, is_unseen), noise)

    def _look_up_in_draw(self, keys: Tensor, codes: Tensor) -> Tensor:
        n_ids, ids = self.n_embed, codes
        if self.padding_idx is not None:
            # Each column's unseen value is a different one, and gets an id past the last row.
            columns = codes.shape[len(self.members) + 1 :]
            n_ids += columns.numel()
            unseen_ids = torch.arange(self.n_embed, n_ids, device=codes.device).view(columns)
            ids = torch.where(codes == self.padding_idx, unseen_ids, codes)
        if n_ids >= ids.shape[len(self.members) :].numel():
            return self._drawn_rows(keys, ids)
        # With fewer rows than lookups, it is cheaper to draw them all. The numbers are the same.
        all_ids = torch.arange(n_ids, device=codes.device).view(*[1] * len(self.members), n_ids)
        return self._rows(self._drawn_rows(keys, all_ids), ids)

    def _drawn_rows(self, keys: Tensor, ids: Tensor) -> Tensor:
        codes, is_unseen = ids.clamp(max=self.n_embed - 1), ids >= self.n_embed
        offsets = torch.arange(self.embed_dim, device=ids.device)
        counters = torch.add(offsets, ids.unsqueeze(-1), alpha=self.embed_dim)
        keys = keys.view(*keys.shape, *[1] * (counters.dim() - len(self.members)))
        noise = keyed_noise(keys, counters, self.mu.dtype)
        return torch.addcmul(self._mean(codes, is_unseen), self._sd(codes, is_unseen), noise)

    def _mean(self, codes: Tensor, is_unseen: Tensor | None) -> Tensor:
        mean = self._rows(self.mu, codes)
        return mean if is_unseen is None else mean.masked_fill(is_unseen.unsqueeze(-1), 0)

    def _sd(self, codes: Tensor, is_unseen: Tensor | None) -> Tensor:
        sd = functional.softplus(self._rows(self.rho, codes))
        if is_unseen is None:
            return sd
        return sd.masked_fill(is_unseen.unsqueeze(-1), self.padding_sigma)

    def _rows(self, table: Tensor, codes: Tensor, sparse: bool = False) -> Tensor:
        """Index `table`, ([draws,] [M,] rows, embed_dim), each member by its own codes."""
        if (sparse or self.sparse) and table.requires_grad and table.is_leaf:
            return functional.embedding(codes, table, sparse=True)
        if self.members:
            starts = torch.arange(self.members[0], device=codes.device) * table.shape[-2]
            codes = codes + starts.view(-1, *[1] * (codes.dim() - 1))
            table = table.flatten(-3, -2)
        rows = table.index_select(-2, codes.flatten())
        return rows.view((*table.shape[:-2], *codes.shape, self.embed_dim))

    def _draw(self, draws: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        """One key for each draw and member, from which the noise of any row follows."""
        return random_keys((*draws, *self.members), self.mu, generator)

    def _kl_inputs(self) -> tuple[Tensor, Tensor, int]:
        n_learned = self.n_embed - (self.padding_idx is not None)
        rows, stride = sample_rows(n_learned, self.embed_dim, self.sparse, self.mu.device)
        if self.padding_idx is not None:
            rows += rows >= self.padding_idx
        if self.members:
            rows = rows.unsqueeze(0)
        sparse = self._kl_joins_a_lookup and stride > 1
        return self._rows(self.mu, rows, sparse), self._rows(self.rho, rows, sparse), stride

    def extra_repr(self) -> str:
        return (
            f"{self.n_embed}, {self.embed_dim}, padding_idx={self.padding_idx}, "
            f"members={self.members}, {self.prior}"
        )
