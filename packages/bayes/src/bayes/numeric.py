"""Embeddings of numeric columns for an ensemble, after Gorishniy et al. 2022, "On Embeddings for
Numerical Features in Tabular Deep Learning".

They take (M, F, B) and give (M, F, width, B). With rows last, every pass runs over long
contiguous stretches, which is what a CPU is quick at.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior

_N_WAVES = 8


class PeriodicEmbedding(nn.Module):
    """A learned mix of sine waves of each column.

    `frequency_scales`, (M,), sets how wiggly each member starts, in cycles for each unit of input.
    """

    def __init__(self, frequency_scales: Tensor, n_columns: int, width: int) -> None:
        super().__init__()
        shape = (len(frequency_scales), n_columns, _N_WAVES, 1)
        self.frequency = nn.Parameter(torch.randn(shape) * frequency_scales.view(-1, 1, 1, 1))
        self.phase = nn.Parameter(torch.rand(shape) * 2 * math.pi)
        self.mix = nn.Parameter(torch.randn(*shape[:2], width, _N_WAVES) / math.sqrt(_N_WAVES))

    def forward(self, x: Tensor, gain: Tensor) -> Tensor:
        angles = torch.addcmul(self.phase, self.frequency * (2 * math.pi), x.unsqueeze(2))
        return (self.mix * gain.view(-1, 1, 1, 1)) @ angles.sin()


class PiecewiseEmbedding(BayesianModule):
    """A broken line through `knots`, (F, G), for each column; flat beyond the outer knots.

    The weights are the line's rises from knot to knot, so its prior is a random walk.
    """

    knots: Tensor

    def __init__(self, knots: Tensor, width: int, n_members: int, prior: ScaleMixturePrior) -> None:
        n_columns, n_knots = knots.shape
        super().__init__((n_columns, width, n_knots), prior, 0.0, -3.0, n_members=n_members)
        self.mu.detach().mul_(0.1)
        self.register_buffer("knots", knots.clone())

    def forward(self, x: Tensor, gain: Tensor) -> Tensor:
        rises = self.held_draw
        if rises is None:
            rises = self._draw((), None) if self.training else self.mu
        rises = rises * gain.view(-1, 1, 1, 1)
        heights = rises.cumsum(-1)
        heights = heights - heights.mean(-1, keepdim=True)

        knots = self.knots.expand(len(x), -1, -1).contiguous()
        x = torch.minimum(x, knots[..., -1:])
        above = torch.searchsorted(knots, x).clamp_(max=knots.shape[-1] - 1)  # NaN sorts last
        # The first knot has no piece below it, and repeats of the last have none between them.
        lengths = functional.pad(knots.diff(), (1, 0))
        slopes = torch.where(lengths > 0, lengths.reciprocal(), 0)
        fall = (x - knots.gather(-1, above)).clamp_(max=0).mul_(slopes.gather(-1, above))
        index = above.unsqueeze(2).expand(*rises.shape[:-1], -1)
        return torch.addcmul(heights.gather(-1, index), rises.gather(-1, index), fall.unsqueeze(-2))


def quantile_knots(x: Tensor, n_knots: int) -> Tensor:
    """Knots, (F, at most `n_knots`), for the columns of `x`, (N, F), padded with their last.

    A value counts by the root of its frequency: plain quantiles would spend nearly all the knots
    of a mostly-zero column on zero.

    >>> quantile_knots(torch.tensor([[0.0], [0.0], [0.0], [2.0], [7.0]]), 8)
    tensor([[0., 2., 7.]])
    """
    columns = []
    for column in x.T:
        values, counts = column.unique(return_counts=True)
        if len(values) > n_knots:
            ranks = counts.double().sqrt().cumsum(0)
            marks = torch.linspace(ranks[0], ranks[-1], n_knots, dtype=ranks.dtype, device=x.device)
            values = values[torch.searchsorted(ranks, marks).clamp(max=len(values) - 1)].unique()
        columns.append(values)
    longest = max(map(len, columns))
    return torch.stack([torch.cat([c, c[-1].expand(longest - len(c))]) for c in columns])
