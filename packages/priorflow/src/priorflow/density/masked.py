"""A network that gives the distribution of any cell, given any of the row's other cells.

A cell's distribution mixes logistic curves of its normal score, its column's levels, and the values
that formulas and lookups guess. The distribution function of the curves is a flow of one column.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import ndtri
from torch import Tensor, nn

from bayes.seeding import uniform_like
from priorflow.density.cells import Cells, limit_score
from priorflow.density.copula import conditionals
from priorflow.density.layout import Layout, middle_scores
from priorflow.density.variables import Labels, Numbers


class Answer(NamedTuple):
    """The distributions of C adjacent columns in N rows. Weights are not normalised."""

    columns: slice
    log_weight: Tensor  # (N, C, K), of the curves
    loc: Tensor  # (N, C, K)
    scale: Tensor  # (N, C, K)
    points: Tensor  # (N, P): the log-weights of the columns' levels, and then of their guesses
    point_scores: Tensor  # (N, P): NaN for a gap
    is_hit: Tensor  # (N, P): whether the cell has that value
    owners: Tensor  # (P,): the column of each, from 0 to C
    floor: Tensor  # (N, C): the scores between which the rules keep the cell
    ceiling: Tensor  # (N, C)

    def masses(self) -> tuple[Tensor, Tensor]:
        """The weight of each curve, (N, C, K), and of each point, (N, P), within the limits."""
        low = (self.floor[..., None] - self.loc) / self.scale
        high = (self.ceiling[..., None] - self.loc) / self.scale
        inside = high.sigmoid() * (-low).sigmoid() * -torch.expm1((low - high).clamp(max=0))
        floors, ceilings = (end.index_select(1, self.owners) for end in (self.floor, self.ceiling))
        is_outside = (self.point_scores < floors) | (self.point_scores > ceilings)
        return self.log_weight.exp() * inside, self.points.exp() * ~is_outside

    def total(self) -> Tensor:
        curves, points = self.masses()
        return curves.sum(2).index_add(1, self.owners, points) + 1e-30

    def log_weight_of(self, cells: Cells) -> Tensor:
        """(N, C): the weight on each cell's own value, whatever the limits."""
        start, width = cells.low[:, self.columns], cells.width[:, self.columns]
        low = (start.nan_to_num()[..., None] - self.loc) / self.scale
        width = width.nan_to_num().clamp(min=1e-20)[..., None] / self.scale
        log_masses = F.logsigmoid(low + width) + F.logsigmoid(-low) + (-torch.expm1(-width)).log()
        of_curves = (self.log_weight + log_masses).logsumexp(2).masked_fill(start.isnan(), -1e4)
        on_the_value = self.points.exp() * self.is_hit
        hits = torch.zeros_like(of_curves).index_add(1, self.owners, on_the_value)
        of_points = hits.clamp(min=1e-30).log().masked_fill(hits == 0, -1e30)
        return torch.logaddexp(of_curves, of_points)

    def allows(self, cells: Cells) -> Tensor:
        scores = cells.score[:, self.columns]
        return ~((scores < self.floor) | (scores > self.ceiling))


class MaskedNetwork(nn.Module):
    """Residual blocks that correct the copula's conditionals, from which training starts."""

    def __init__(
        self, layout: Layout, hidden_size: int, n_blocks: int, n_curves: int, n_ramps: int
    ) -> None:
        super().__init__()
        n_columns, n_levels = len(layout.variables), len(layout.level_owners)
        self.n_curves, self.dropout = n_curves, 0.0
        self.level_starts = layout.level_starts.tolist()
        targets = [guess.target for guess in layout.guesses]
        self.guess_starts = np.searchsorted(targets, range(n_columns + 1)).tolist()
        self.fixed: Any = _Fixed(layout, n_curves, n_ramps)
        n_numeric = sum(isinstance(variable, Numbers) for variable in layout.variables)
        n_inputs = 4 * n_columns + n_ramps * n_numeric + n_levels
        self.first = nn.Linear(n_inputs, hidden_size)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(hidden_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, hidden_size)
            )
            for _ in range(n_blocks)
        )
        self.curves = _Head(hidden_size, 3 * n_curves * n_columns)
        self.levels, self.guesses = _Head(hidden_size, n_levels), _Head(hidden_size, len(targets))
        # How far each column follows the copula: its mean, its sd, and its odds of the levels.
        self.trust = nn.Parameter(torch.tensor([[1.0], [1.0], [0.5]]).repeat(1, n_columns))

    def forward(
        self, cells: Cells, is_seen: Tensor, columns: slice, is_settled: Tensor | None = None
    ) -> Answer:
        """The `columns`, given the cells that are seen. Rules also read those that are settled."""
        fixed, has_value = self.fixed, is_seen & ~cells.score.isnan()
        scores = (cells.score.nan_to_num().clamp(-5, 5) - fixed.centres) / fixed.scales * has_value
        mean, variance = conditionals(fixed.correlations, scores, has_value)
        log_sd = variance.log() / 2 * ~has_value
        one_hot = self._one_hot(cells, is_seen)
        numbers = cells.score[:, fixed.numeric, None].nan_to_num()
        ramps = ((numbers - fixed.knots) * 2).clamp(-1, 1) * has_value[:, fixed.numeric, None]
        standard = cells.standard.nan_to_num().clamp(-6, 6) * has_value
        inputs = [has_value, mean.clamp(-6, 6), log_sd, standard, ramps.flatten(1) / 2, one_hot]
        hidden = self.first(torch.cat(inputs, 1))
        for block in self.blocks:
            hidden = hidden + block(self._dropped(F.silu(hidden)))
        hidden = self._dropped(F.silu(hidden))

        size = 3 * self.n_curves
        raw = self.curves(hidden, slice(size * columns.start, size * columns.stop))
        logits, shifts, log_scales = raw.unflatten(1, (-1, 3, self.n_curves)).unbind(2)
        centre = (self.trust[0] * mean + fixed.centres)[:, columns, None]
        spread = (self.trust[1] * log_sd)[:, columns, None].exp()
        is_settled = is_seen if is_settled is None else is_settled
        if is_settled is not is_seen:
            one_hot = self._one_hot(cells, is_settled)

        own = slice(self.level_starts[columns.start], self.level_starts[columns.stop])
        owners, places = fixed.level_owners[own], fixed.level_places[own]
        means, variances = mean.index_select(1, owners), variance.index_select(1, owners) + 0.05
        odds = (places**2 - (places - means) ** 2 / variances - variances.log()) / 2
        odds = odds.nan_to_num().clamp(-8, 3)
        levels = self.levels(hidden, own) + fixed.level_logits[own] + self.trust[2, owners] * odds
        levels = levels.clamp(-25, 25) - 8 * (one_hot @ fixed.exclusions[:, own]).clamp(max=1)
        is_level = self._one_hot(cells, torch.ones_like(is_seen))[:, own] > 0

        used = slice(self.guess_starts[columns.start], self.guess_starts[columns.stop])
        n_unknown = (~is_settled).to(mean.dtype) @ fixed.sources[:, used]
        is_idle = (n_unknown > 0) | cells.guessed[:, used].isnan()
        guesses = (self.guesses(hidden, used) + fixed.guess_logits[used]).clamp(-25, 30)
        floor, ceiling = self._limits(cells, is_settled)
        return Answer(
            columns,
            logits.clamp(-25, 25) + fixed.curve_logits[columns],
            centre + spread * (fixed.curve_locs + shifts),
            spread * fixed.curve_scale * log_scales.clamp(-6, 4).exp() + 1e-3,
            torch.cat([levels, guesses.masked_fill(is_idle, -1e4)], 1),
            torch.cat([fixed.level_scores[own].expand_as(levels), cells.guessed[:, used]], 1),
            torch.cat([is_level, cells.is_hit[:, used]], 1),
            torch.cat([owners, fixed.guess_owners[used]]) - columns.start,
            floor[:, columns],
            ceiling[:, columns],
        )

    def without_rules(self, answer: Answer) -> Answer:
        """`answer`, limited by the declared supports alone."""
        floor, ceiling = self.fixed.supports[:, None, answer.columns].expand(2, *answer.floor.shape)
        return answer._replace(floor=floor, ceiling=ceiling)

    def _one_hot(self, cells: Cells, is_seen: Tensor) -> Tensor:
        slots = (cells.level + 1) * is_seen
        empty = cells.score.new_zeros(len(slots), self.level_starts[-1] + 1)
        return empty.scatter_(1, slots, 1.0)[:, 1:]

    def _limits(self, cells: Cells, is_settled: Tensor) -> tuple[Tensor, Tensor]:
        fixed = self.fixed
        widest = fixed.bounds[:, None].expand(2, *is_settled.shape)
        floors = torch.where(is_settled[:, fixed.lows], cells.floors.nan_to_num(-1e6), -1e6)
        ceilings = torch.where(is_settled[:, fixed.highs], cells.ceilings.nan_to_num(1e6), 1e6)
        floor = widest[0].scatter_reduce(1, fixed.highs.expand_as(floors), floors, "amax")
        ceiling = widest[1].scatter_reduce(1, fixed.lows.expand_as(floors), ceilings, "amin")
        is_empty = floor >= ceiling  # the other cells break a rule already
        return torch.where(is_empty, widest[0], floor), torch.where(is_empty, widest[1], ceiling)

    def _dropped(self, hidden: Tensor) -> Tensor:
        if not (self.training and self.dropout):
            return hidden
        return hidden * ((uniform_like(hidden) >= self.dropout) / (1 - self.dropout))


class _Head(nn.Module):
    """A linear layer that starts at zero, and computes only the outputs that are asked for."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_outputs, n_inputs))
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, hidden: Tensor, outputs: slice) -> Tensor:
        return F.linear(hidden, self.weight[outputs], self.bias[outputs])


class _Fixed(nn.Module):
    """A layout as tensors, which follow the network's device and type and are not learned."""

    def __init__(self, layout: Layout, n_curves: int, n_ramps: int) -> None:
        super().__init__()
        variables, copula, owners = layout.variables, layout.copula, layout.level_owners
        is_numeric = np.array([isinstance(variable, Numbers) for variable in variables])
        own_values = np.split(layout.level_values, layout.level_starts[1:-1])
        scores = np.concatenate(
            [middle_scores(*p) for p in zip(variables, own_values, strict=True)]
        )
        exclusions = np.zeros((len(owners), len(owners)))
        exclusions[tuple(layout.exclusions.T)] = 1
        sources = np.zeros((len(variables), len(layout.guesses)))
        for at, guess in enumerate(layout.guesses):
            sources[guess.sources, at] = 1
        shares = np.array([guess.share for guess in layout.guesses]).clip(1e-3, 1 - 1e-6)
        # The curves already give a number's levels their shares, so those start small.
        is_spare = is_numeric[owners] & ~np.isnan(scores)
        gap_shares = np.bincount(owners, layout.level_shares * np.isnan(scores), len(variables))
        curve_logits = np.log(np.maximum(1 - gap_shares, 1e-9) / n_curves)
        # Together, the curves start as a standard normal.
        locs = 0.75 * ndtri((np.arange(n_curves) + 0.5) / n_curves)
        arrays = {
            "centres": copula.centres,
            "scales": copula.scales,
            "correlations": copula.correlations,
            "numeric": np.flatnonzero(is_numeric),
            "knots": ndtri((np.arange(n_ramps) + 0.5) / max(n_ramps, 1)),
            "level_owners": owners,
            "level_scores": scores,
            "level_places": (scores - copula.centres[owners]) / copula.scales[owners],
            "level_logits": np.log(layout.level_shares) - 2.0 * is_spare,
            "exclusions": exclusions + exclusions.T,
            "sources": sources,
            "guess_owners": np.array([guess.target for guess in layout.guesses], np.intp),
            "guess_logits": np.log(shares / (1 - shares)),
            "curve_logits": np.where(is_numeric, curve_logits, -1e4)[:, None],
            "curve_locs": locs,
            "curve_scale": np.array(math.sqrt(3 * (1 - locs.var())) / math.pi),
            "lows": np.array([order.low for order in layout.orders], np.intp),
            "highs": np.array([order.high for order in layout.orders], np.intp),
            "bounds": np.array([_scores_of(each, "bounds") for each in variables]).T,
            "supports": np.array([_scores_of(each, "support") for each in variables]).T,
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)


def _scores_of(variable: Labels | Numbers, name: str) -> list[float]:
    """The normal scores of a variable's pair of limits."""
    limits = getattr(variable, name, (-math.inf, math.inf))
    return [
        side * 1e6 if math.isinf(limit) else limit_score(variable, np.array([limit]), side)[0]
        for side, limit in zip((-1, 1), limits, strict=True)
    ]
