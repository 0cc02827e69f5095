"""An ensemble of variational networks for tables, evaluated as one batched computation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes.checks import check_counts, checked_codes
from bayes.embedding import BayesianEmbedding
from bayes.linear import BayesianLinear
from bayes.noise import row_noise
from bayes.numeric import PeriodicEmbedding, PiecewiseEmbedding
from bayes.posterior import fixed_draw
from bayes.priors import ScaleMixturePrior

_PERIODIC_WIDTH = 3
_PIECEWISE_WIDTH = 2
_LARGEST_CATEGORY_WIDTH = 8
_FIRST_RHO = -5.0


@dataclass(frozen=True, kw_only=True)
class Member:
    """What may differ between the members of a `BayesianEnsemble`.

    Attributes:
        frequency: the sd of the periodic embedding's first frequencies; 0 switches it off.
        piecewise: the gain of the piecewise-linear embedding; 0 switches it off.
        dropout: multiplicative Gaussian noise on hidden units, with the variance of this rate.
    """

    frequency: float = 0.3
    piecewise: float = 0.0
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if not (self.frequency >= 0 and self.piecewise >= 0 and 0 <= self.dropout < 1):
            raise ValueError(f"expected no negative value and a dropout under 1, got {self}")


class EnsembleWeights(NamedTuple):
    """S draws of the weights of M members. An embedding that no member has is None."""

    layers: list[Tensor]  # (S, M, inputs + 1, outputs), with the bias last
    waves: tuple[Tensor, Tensor, Tensor] | None  # rates and phases, (M, F, waves, 1), and their mix
    lines: tuple[Tensor, Tensor] | None  # knots, (F, G), and heights, (S, M, F, G, width)
    levels: Tensor | None  # (S, M, ·, width): each column's unseen level, then all known ones


class BayesianEnsemble(nn.Module):
    """M independent Bayesian MLPs over embedded numeric and categorical columns.

    It maps `numbers`, ([M,] B, n_numbers), standardised, and `codes`, ([M,] B, len(n_levels)), to
    (M, B, pred_dim). Codes run from 1 to their column's `n_levels`, and 0 is an unseen level.
    `knots`, (n_numbers, G), are needed if a member is `piecewise`. Every parameter has the member
    axis first, and `bayes.kl_divergence` gives each member's KL.

    >>> members = [Member(frequency=0.1), Member(frequency=1.0, dropout=0.2)]
    >>> ensemble = BayesianEnsemble(members, n_numbers=3, n_levels=[4], pred_dim=2)
    >>> ensemble(torch.randn(5, 3), torch.randint(5, (5, 1))).shape
    torch.Size([2, 5, 2])
    """

    periodic_gain: Tensor
    piecewise_gain: Tensor
    dropout_sd: Tensor
    n_levels: Tensor
    level_starts: Tensor

    def __init__(
        self,
        members: Sequence[Member],
        *,
        n_numbers: int,
        n_levels: Sequence[int] = (),
        pred_dim: int = 1,
        hidden_dims: Sequence[int] = (64, 64),
        knots: Tensor | None = None,
        prior: ScaleMixturePrior | None = None,
    ) -> None:
        super().__init__()
        self.n_members = len(members)
        check_counts(members=self.n_members, n_numbers=n_numbers, pred_dim=pred_dim)
        prior = prior or ScaleMixturePrior(pi=1.0)
        variational = {
            "prior_sigma_1": prior.sigma_1,
            "prior_sigma_2": prior.sigma_2,
            "prior_pi": prior.pi,
            "posterior_rho_init": _FIRST_RHO,
            "n_members": self.n_members,
        }
        frequency, piecewise, dropout = torch.tensor(
            [[float(m.frequency), m.piecewise, m.dropout] for m in members]
        ).T
        buffers = {
            "periodic_gain": frequency.sign(),
            "piecewise_gain": piecewise.clone(),
            "dropout_sd": (dropout / (1 - dropout)).sqrt().view(-1, 1, 1),
            "n_levels": torch.tensor(n_levels, dtype=torch.long),
            "level_starts": torch.tensor([0, *accumulate(n_levels)][:-1], dtype=torch.long),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)
        self.has_dropout = bool(dropout.any())

        self.periodic = self.piecewise = self.categories = None
        width = n_numbers
        if frequency.any():
            self.periodic = PeriodicEmbedding(frequency, n_numbers, _PERIODIC_WIDTH)
            width += n_numbers * _PERIODIC_WIDTH
        if piecewise.any():
            if knots is None or knots.dim() != 2 or len(knots) != n_numbers:
                raise ValueError(f"a piecewise member needs knots of shape ({n_numbers}, G)")
            self.piecewise = PiecewiseEmbedding(knots, _PIECEWISE_WIDTH, self.n_members, prior)
            width += n_numbers * _PIECEWISE_WIDTH
        if len(n_levels):
            category_width = max(1, min(max(n_levels), _LARGEST_CATEGORY_WIDTH))
            self.categories = BayesianEmbedding(1 + sum(n_levels), category_width, 0, **variational)  # type: ignore[arg-type]
            width += len(n_levels) * category_width
        self.layers = nn.ModuleList(
            BayesianLinear(n_in, n_out, fan_in_init=True, **variational)  # type: ignore[arg-type]
            for n_in, n_out in pairwise([width, *hidden_dims, pred_dim])
        )
        # Outputs start near zero, where heads are at their neutral point.
        self.layers[-1].get_parameter("mu").detach().mul_(0.1)

    def forward(self, numbers: Tensor, codes: Tensor | None = None) -> Tensor:
        x = self._embed(numbers, codes)
        *hidden_layers, output_layer = self.layers
        for layer in hidden_layers:
            x = functional.silu(layer(x))
            if self.training and self.has_dropout:
                x = x * (row_noise(x) * self.dropout_sd).add_(1)
        return output_layer(x)

    @torch.no_grad()
    def sample_predictions(
        self, X: Tensor | tuple[Tensor, Tensor], n: int, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """The outputs of `n` draws, (n, M, B, pred_dim), for `numbers` or `(numbers, codes)`."""
        with fixed_draw(self, n, generator=generator):
            return self(*X) if isinstance(X, tuple) else self(X)

    @torch.no_grad()
    def held_weights(self) -> EnsembleWeights:
        """The draws of an enclosing `fixed_draw(self, S)`, or in `eval()` mode the means."""

        def weights(layer: Any) -> Tensor:
            return layer.mu.detach()[None] if layer.held_draw is None else layer.held_draw

        waves = lines = levels = None
        if (periodic := self.periodic) is not None:
            mix = periodic.mix * self.periodic_gain.view(-1, 1, 1, 1)
            waves = periodic.frequency * (2 * math.pi), periodic.phase.detach(), mix
        if (piecewise := self.piecewise) is not None:
            lines = piecewise.knots, weights(piecewise).mT * self.piecewise_gain.view(-1, 1, 1, 1)
        if (table := self.categories) is not None:
            unseen = self.n_levels.new_zeros(self.n_members, 1, len(self.n_levels))
            known = torch.arange(1, table.n_embed, device=unseen.device).expand(self.n_members, -1)
            rows = torch.cat([table(unseen).squeeze(-3), table(known)], -2)
            levels = rows if rows.dim() == 4 else rows[None]
        return EnsembleWeights([weights(layer) for layer in self.layers], waves, lines, levels)

    @torch.no_grad()
    def paired_weights(
        self, n_pairs: int, generator: torch.Generator | None = None
    ) -> EnsembleWeights:
        """`n_pairs` draws, and then their mirror images in the means. It needs `eval()` mode."""
        means = self.held_weights()
        with fixed_draw(self, n_pairs, generator=generator):
            layers, waves, lines, levels = self.held_weights()

        def paired(draws: Tensor, mean: Tensor) -> Tensor:
            return torch.cat([draws, 2 * mean - draws])

        if lines is not None and means.lines is not None:
            lines = lines[0], paired(lines[1], means.lines[1])
        if levels is not None and means.levels is not None:
            levels = paired(levels, means.levels)
        return EnsembleWeights(list(map(paired, layers, means.layers)), waves, lines, levels)

    def _embed(self, numbers: Tensor, codes: Tensor | None) -> Tensor:
        numbers = numbers.expand(self.n_members, -1, -1)
        columns = numbers.mT.contiguous()
        embedded = []
        if self.periodic is not None:
            embedded.append(self.periodic(columns, self.periodic_gain))
        if self.piecewise is not None:
            embedded.append(self.piecewise(columns, self.piecewise_gain))
        parts = [numbers, *(embedding.flatten(-3, -2).mT for embedding in embedded)]
        if self.categories is not None:
            if codes is None or codes.shape[-1] != len(self.n_levels):
                raise ValueError(f"expected codes of shape ([M,] B, {len(self.n_levels)})")
            codes = checked_codes(codes, self.n_levels).expand(self.n_members, -1, -1)
            parts.append(self.categories(codes + self.level_starts * codes.sign()).flatten(-2))
        draws = max((part.shape[:-3] for part in parts), key=len)
        return torch.cat([part.expand(*draws, -1, -1, -1) for part in parts], -1)
