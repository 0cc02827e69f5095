"""Embeddings of numeric columns for an ensemble, after Gorishniy et al. 2022, "On Embeddings for
Numerical Features in Tabular Deep Learning".

They take (M, F, B) and give (M, F, width, B). With rows last, every pass runs over long
contiguous stretches, which is what a CPU is quick at. The modules hold the weights, and the
functions compute with any draw of them. Each also returns its backward pass, written by hand.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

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


def embed_in_waves(
    weights: Sequence[Tensor], x: Tensor, gain: Tensor
) -> tuple[Tensor, Callable[[Tensor, Sequence[Tensor]], None]]:
    """`weights` are the frequency, phase and mix of a `PeriodicEmbedding`, and `gain` is (M,)."""
    (frequency, phase, mix), x, gain = weights, x.unsqueeze(2), gain.view(-1, 1, 1, 1)
    angles = torch.addcmul(phase, frequency, x, value=2 * math.pi)
    sines, mix = angles.sin(), mix * gain

    def backward(gradient: Tensor, into: Sequence[Tensor]) -> None:
        (of_frequency, of_phase, of_mix), gradient = into, gradient.contiguous()
        torch.mul(gradient @ sines.mT, gain, out=of_mix)
        of_angles = (mix.mT @ gradient).mul_(angles.cos_())
        torch.sum(of_angles, -1, keepdim=True, out=of_phase)
        torch.sum(of_angles.mul_(x * (2 * math.pi)), -1, keepdim=True, out=of_frequency)

    return mix @ sines, backward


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

    def places(self, numbers: Tensor) -> Tensor:
        """Where each of `numbers`, (N, F), lies among its column's knots: a fractional position."""
        x = torch.minimum(numbers.T, self.knots[:, -1:]).contiguous()
        above = torch.searchsorted(self.knots, x).clamp(max=self.knots.shape[1] - 1)  # NaN is last
        below = (above - 1).clamp(min=0)
        low, high = self.knots.gather(1, below), self.knots.gather(1, above)
        along = (x - low) / (high - low).clamp(min=1e-30)
        return (below + torch.where(above > 0, along, 0)).T


def embed_on_lines(
    heights: Tensor, places: Tensor, gain: Tensor
) -> tuple[Tensor, Callable[[Tensor, Tensor], None]]:
    """`heights` are the weights of a `PiecewiseEmbedding`, and `places` are the rows' on it."""
    places, gain, last = places.unsqueeze(2), gain.view(-1, 1, 1, 1), heights.shape[-1] - 1
    below = places.long().clamp(0, last)
    below, above = (
        at.expand(*heights.shape[:-1], -1) for at in (below, (below + 1).clamp(max=last))
    )
    right = places.frac() * gain
    left = gain - right

    def backward(gradient: Tensor, into: Tensor) -> None:
        into.zero_().scatter_add_(-1, below, gradient * left)
        into.scatter_add_(-1, above, gradient * right)

    return torch.addcmul(
        heights.gather(-1, below) * left, heights.gather(-1, above), right
    ), backward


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
