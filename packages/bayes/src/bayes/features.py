"""From a table's columns to the input of a network: embeddings and normalisation."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes.checks import check_counts, checked_codes
from bayes.embedding import BayesianEmbedding
from bayes.noise import current_generator
from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior


class CategoricalEmbeddings(nn.Module):
    """Embeds codes (B, columns), each column to its own width, as (B, sum of widths).

    All columns share one flat table of single weights, so that a step makes one lookup.
    """

    largest_codes: Tensor
    column: Tensor
    width: Tensor
    start: Tensor

    def __init__(
        self, columns: Sequence[tuple[str, int, int]], variational: Mapping[str, float]
    ) -> None:
        super().__init__()
        slots = []
        n_weights = 0
        for column, (name, n_values, width) in enumerate(columns):
            check_counts(**{f"the number of values of {name!r}": n_values})
            check_counts(**{f"the embedding width of {name!r}": width})
            slots += [(column, width, 1 + n_weights + offset - width) for offset in range(width)]
            n_weights += n_values * width
        self.names = [name for name, _, _ in columns]
        self.output_dim = len(slots)
        self.table = BayesianEmbedding(1 + n_weights, 1, padding_idx=0, **variational)  # type: ignore[arg-type]
        # Output j is the weight `start[j] + width[j] * code` for the code in `column[j]`.
        layout = dict(zip(("column", "width", "start"), zip(*slots, strict=True), strict=True))
        layout["largest_codes"] = tuple(n_values for _, n_values, _ in columns)
        for name, values in layout.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        codes = checked_codes(codes, self.largest_codes, self.names).index_select(1, self.column)
        weights = torch.addcmul(self.start, self.width, codes).mul_(codes.sign())
        return self.table._look_up(weights).squeeze(-1)


class ContinuousEmbeddings(BayesianModule):
    """Embeds each value x of (B, columns) as `x·weight + bias`, giving (B, columns·embed_dim)."""

    def __init__(
        self, n_columns: int, embed_dim: int, use_bias: bool, variational: Mapping[str, float]
    ) -> None:
        super().__init__(
            (n_columns, 1 + use_bias, embed_dim),
            ScaleMixturePrior(
                variational["prior_sigma_1"], variational["prior_sigma_2"], variational["prior_pi"]
            ),
            variational["posterior_mu_init"],
            variational["posterior_rho_init"],
        )
        self.use_bias = use_bias

    def forward(self, x: Tensor) -> Tensor:
        if self.held_draw is not None:
            weights = self.held_draw.unsqueeze(-4)
        elif self.training:
            noise = x.new_empty(len(x), *self.mu.shape).normal_(generator=current_generator())
            weights = torch.addcmul(self.mu, self.sigma, noise)
        else:
            weights = self.mu
        slope, *bias = weights.unbind(-2)
        x = x.unsqueeze(-1)
        return (torch.addcmul(bias[0], x, slope) if bias else x * slope).flatten(-2)


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation that uses its running statistics for a batch too small to have any."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class TableFeatures(nn.Module):
    """Sends the columns of (B, columns) through their branches, and joins the results.

    `branches` maps a name to the positions of its columns and the module that takes them.
    """

    like: Tensor

    def __init__(
        self, branches: Mapping[str, tuple[Sequence[int], nn.Module]], output_dim: int
    ) -> None:
        super().__init__()
        self.output_dim = output_dim
        self.register_buffer("like", torch.empty(0), persistent=False)  # follows `.double()`
        self.min_columns = 1 + max(max(positions) for positions, _ in branches.values())
        for name, (positions, module) in branches.items():
            self.add_module(name, module)
            self.register_buffer(f"{name}_positions", torch.tensor(positions), persistent=False)

    def forward(self, X: Tensor) -> Tensor:
        if X.dim() != 2 or X.shape[1] < self.min_columns:
            raise ValueError(
                f"expected an input of shape (rows, {self.min_columns}), got {tuple(X.shape)}"
            )
        parts = []
        for name, branch in self.named_children():
            columns = X.index_select(1, getattr(self, f"{name}_positions"))
            # Codes keep their dtype: float32 would round the large ones.
            parts.append(branch(columns if name == "categorical" else columns.to(self.like.dtype)))
        if len(parts) == 1:
            return parts[0]
        draws = max((part.shape[:-2] for part in parts), key=len)
        return torch.cat([part.expand(*draws, -1, -1) if draws else part for part in parts], -1)
