"""Embeddings of numeric columns for an ensemble, after Gorishniy et al. 2022, "On Embeddings for
Numerical Features in Tabular Deep Learning".

They take (M, F, B) and give (M, F, width, B). With rows last, every pass runs over long
contiguous stretches, which is what a CPU is quick at.
"""

import math

import torch
from torch import Tensor, nn

from bayes.noise import row_noise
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

    The weights are the line's heights at the knots. Each has its own prior around zero, so the
    line holds what is particular to a value, and leaves the trend to the smooth inputs beside it.
    """

    knots: Tensor

    def __init__(self, knots: Tensor, width: int, n_members: int, prior: ScaleMixturePrior) -> None:
        n_columns, n_knots = knots.shape
        super().__init__((n_columns, width, n_knots), prior, 0.0, -3.0, n_members=n_members)
        self.mu.detach().mul_(0.1)
        self.register_buffer("knots", knots.clone())

    def forward(self, x: Tensor, gain: Tensor) -> Tensor:
        heights = self.held_draw
        if heights is None and self.training:
            noise = row_noise(self.mu.flatten(1, 2)).unflatten(1, self.mu.shape[1:3])
            heights = torch.addcmul(self.mu, self.sigma, noise)
        elif heights is None:
            heights = self.mu

        knots = self.knots.expand(len(x), -1, -1).contiguous()
        x = torch.minimum(x, knots[..., -1:])
        above = torch.searchsorted(knots, x).clamp_(max=knots.shape[-1] - 1)  # NaN sorts last
        below = (above - 1).clamp_(min=0)
        low, high = knots.gather(-1, below), knots.gather(-1, above)
        along = torch.where(high > low, (x - low) / (high - low).clamp(min=1e-30), 0).unsqueeze(-2)
        index = torch.cat([below, above], -1).unsqueeze(2).expand(*heights.shape[:-1], -1)
        left, right = heights.gather(-1, index).chunk(2, -1)
        return left.lerp(right, along) * gain.view(-1, 1, 1, 1)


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
