"""Observations that are sets of independent trials: (B, trials, columns), NaN for absent ones."""

import math

import torch
from torch import Generator, Tensor, nn

from flows.inference.randomness import uniform

_WIDTH = 32
_FEWEST_DETECTED, _MOST_TESTED_ROWS, _MOST_TESTED_VALUES = 8, 4000, 4_000_000
# In standard errors: chance passes this about once in 25 million tests.
_SIGNIFICANT = 5.5


def present(x: Tensor) -> Tensor:
    """(B, trials, 1): which trials there are."""
    return x.isfinite().all(2, keepdim=True)


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """A summary of each set, and its trials in the set's own units, with zeros for absent ones.

    The summary, (B, 2 * columns + 2), has the means, the log sds, and the count in two forms.
    """
    there = present(x)
    count = there.sum(1).to(x.dtype)
    mean = x.where(there, 0.0).sum(1) / count
    offsets = (x - mean[:, None]).where(there, 0.0)
    sd = (offsets.square().sum(1) / (count - 1).clamp(min=1)).sqrt()
    # One trial, or equal ones, have no spread: such a set's log sd is left out.
    sd = sd.where(sd > 1e-12 * mean.abs(), math.nan)
    summary = torch.cat([mean, sd.log(), count.log(), count.rsqrt()], 1)
    return summary, (offsets / sd[:, None]).nan_to_num(0.0)


class SetEmbedding(nn.Module):
    """The mean over the trials of a small network, which learns what the moments leave."""

    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.each = nn.Sequential(
            nn.Linear(n_inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
        )

    def forward(self, x: Tensor) -> Tensor:
        shares = present(x).to(x.dtype)
        return (shares.mT @ self.each(x.nan_to_num(0.0)))[:, 0] / shares.sum(1)


def thin(x: Tensor, generator: Generator) -> Tensor:
    """Keeps all the trials of a third of the rows, and a random number of the others' trials."""
    there = present(x)[..., 0]
    most, (kind, level) = there.sum(1), uniform(generator, 2, len(x))
    counts = torch.where(kind < 1 / 3, (most + 1) ** level, 1 + most * level).floor()
    counts = counts.where(kind < 2 / 3, most)
    places = uniform(generator, *there.shape).where(there, 2.0).argsort(1).argsort(1)
    return x.where((places < counts[:, None])[..., None], math.nan)


def is_exchangeable(theta: Tensor, x: Tensor) -> bool:
    """Whether the order of axis 1 says nothing, by the levels and spreads of its entries.

    No place may differ from the others, nor may entries some distance apart be more alike than
    others, whether on average or depending on `theta`.
    """
    if x.dim() not in (2, 3) or x.shape[1] < _FEWEST_DETECTED:
        return False
    n, length = min(len(x), _MOST_TESTED_ROWS, _MOST_TESTED_VALUES // x[0].numel()), x.shape[1]
    if n < 500:
        return False
    scaled = moments(x[:n].reshape(n, length, -1))[1]
    # The sum over the columns shows one column's lead on another.
    series = torch.cat([scaled, scaled.abs(), scaled.sum(2, keepdim=True)], 2)
    series = series - series.mean(1, keepdim=True)
    spectrum = torch.fft.rfft(series, dim=1).abs().square()
    lagged = torch.fft.irfft(spectrum, length, dim=1)[:, 1:]
    # Every distance has the same product on average, if the order is idle.
    lagged = lagged - lagged.mean(1, keepdim=True)
    # The first distance must also vary no more than the others: its sign may be random.
    statistics = torch.cat([series, lagged, lagged[:, :1].abs() - lagged[:, 2:3].abs()], 1).flatten(
        1
    )
    ranks = theta[:n].argsort(0).argsort(0).double() / n - 0.5
    weights = torch.cat([torch.ones_like(ranks[:, :1]), ranks, ranks.abs() - 0.25], 1)
    errors = (weights.square().T @ statistics.square()).sqrt()
    return bool(((weights.T @ statistics).abs() <= _SIGNIFICANT * errors + 1e-9).all())
