"""An ensemble of variational networks for tables, evaluated as one batched computation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes.checks import check_counts, checked_codes
from bayes.embedding import BayesianEmbedding
from bayes.linear import BayesianLinear
from bayes.noise import current_generator, row_noise
from bayes.numeric import PeriodicEmbedding, PiecewiseEmbedding, embed_in_waves, embed_on_lines
from bayes.posterior import BayesianModule, fixed_draw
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


class Weights(NamedTuple):
    """One draw of the weights that `BayesianEnsemble.propagate` uses, or their gradients."""

    layers: list[Tensor]
    waves: list[Tensor]
    heights: Any  # None, without a piecewise embedding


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
    axis first, and `bayes.kl_divergence` gives each member's KL. In `train()` mode a call draws the
    weights once, for all its rows. `bayes.train` is the quick way to train it.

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
        self.n_members, self.n_numbers = len(members), n_numbers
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
        if numbers.dim() not in (2, 3) or numbers.shape[-1] != self.n_numbers:
            raise ValueError(
                f"expected numbers of shape ([M,] B, {self.n_numbers}), got {tuple(numbers.shape)}"
            )
        numbers = numbers.expand(self.n_members, -1, -1)
        columns, places, heights, levels = numbers.mT.contiguous(), None, None, None
        if self.piecewise is not None:
            places = self.piecewise.places(numbers.flatten(0, 1)).reshape(numbers.shape).mT
            heights = _weights_of(self.piecewise)
        if self.categories is not None:
            ids = self.level_ids(codes).expand(self.n_members, -1, -1)
            levels = self.categories(ids).movedim(-3, -1)
        waves: list[Tensor] = [] if self.periodic is None else [*self.periodic.parameters()]
        dropout = self._dropout if self.training and self.has_dropout else None

        def outputs(heights: Tensor | None, levels: Tensor | None, *layers: Tensor) -> Tensor:
            weights = Weights(list(layers), waves, heights)
            return self.propagate(weights, columns, places, levels, dropout)[0].mT

        drawn: list[Any] = [heights, levels, *map(_weights_of, self.layers)]  # type: ignore[arg-type]
        if drawn[-1].dim() == 3:
            return outputs(*drawn)
        draws = range(len(drawn[-1]))
        each: list[Any] = [[x if x is None else x[s] for x in drawn] for s in draws]
        return torch.stack([outputs(*own) for own in each])

    def level_ids(self, codes: Tensor | None) -> Tensor:
        """The rows of the one table of levels that the columns' `codes` stand for."""
        if codes is None or codes.shape[-1] != len(self.n_levels):
            raise ValueError(f"expected codes of shape ([M,] B, {len(self.n_levels)})")
        codes = checked_codes(codes, self.n_levels)
        return codes + self.level_starts * codes.sign()

    def propagate(
        self,
        weights: Weights,
        numbers: Tensor,
        places: Any,
        levels: Tensor | None,
        dropout: Callable[[Tensor], Tensor] | None,
    ) -> tuple[Tensor, Callable[[Tensor, Weights], Tensor | None]]:
        """The network itself, with the rows last, and its backward pass by hand.

        `numbers` and their `places` are (M, F, B), and `levels`, (M, C, width, B), are the codes'
        vectors. `dropout` gives the factors for hidden units. Autograd may follow the outputs,
        (M, pred_dim, B). Or the backward pass takes their gradient, writes that of the weights
        into its second argument, and returns that of `levels`.
        """
        embedded = []
        if weights.waves:
            waves, through_waves = embed_in_waves(weights.waves, numbers, self.periodic_gain)
            embedded.append(waves)
        if weights.heights is not None:
            lines, through_lines = embed_on_lines(weights.heights, places, self.piecewise_gain)
            embedded.append(lines)
        if levels is not None:
            embedded.append(levels)
        ones = numbers.new_ones(len(numbers), 1, numbers.shape[2])  # the input that a bias weighs
        inputs = [torch.cat([numbers, *(part.flatten(1, 2) for part in embedded), ones], 1)]
        sums, factors = [], []
        for layer in weights.layers[:-1]:
            sums.append(torch.bmm(layer.mT, inputs[-1]))
            units = functional.silu(sums[-1])
            if dropout is not None:
                factors.append(dropout(units))
                units = units.mul(factors[-1])
            inputs.append(torch.cat([units, ones], 1))

        def backward(gradient: Tensor, into: Weights) -> Tensor | None:
            for depth in range(len(sums), 0, -1):
                torch.bmm(inputs[depth], gradient.mT, out=into.layers[depth])
                gradient = torch.bmm(weights.layers[depth][:, :-1], gradient)
                gradient = gradient.mul_(factors[depth - 1]) if factors else gradient
                gradient = torch.ops.aten.silu_backward(gradient, sums[depth - 1])
            torch.bmm(inputs[0], gradient.mT, out=into.layers[0])
            if not embedded:
                return None
            gradient = torch.bmm(weights.layers[0][:, self.n_numbers : -1], gradient)
            parts = gradient.split([part.shape[1] * part.shape[2] for part in embedded], 1)
            of_embedded = (g.view(part.shape) for g, part in zip(parts, embedded, strict=True))
            if weights.waves:
                through_waves(next(of_embedded), into.waves)
            if weights.heights is not None:
                through_lines(next(of_embedded), into.heights)
            return next(of_embedded, None)

        return torch.bmm(weights.layers[-1].mT, inputs[-1]), backward

    def _dropout(self, units: Tensor) -> Tensor:
        return (row_noise(units) * self.dropout_sd).add_(1)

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


def _weights_of(layer: BayesianModule) -> Tensor:
    if layer.held_draw is not None:
        return layer.held_draw
    return layer._draw((), current_generator()) if layer.training else layer.mu
