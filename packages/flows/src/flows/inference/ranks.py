"""Simulation-based calibration (Talts et al. 2018): are the true parameters' ranks uniform?"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.randomness import uniform

_FALSE_ALARMS = 0.01
_BINS = 10
# Of the ranks' distribution function: a posterior twice too narrow has a gap of 0.16.
_WORST_GAP = 0.07


class RankCheck(NamedTuple):
    ranks: Tensor
    """(N, D), in (0, 1): the share of each posterior's draws that lie under the truth."""
    coverage: dict[str, float]
    """How often each parameter's central 90% interval held the truth."""
    p_values: dict[str, float]
    """Of a chi-square test that the ranks are uniform."""
    failed: list[str]
    """The names that fail it, at 1% for all parameters together."""


def clearly_wrong(check: RankCheck) -> list[str]:
    """The names whose ranks are far enough from uniform to matter, and surely so."""
    n = len(check.ranks)
    gaps = (check.ranks.sort(0).values - ((torch.arange(n) + 0.5) / n)[:, None]).abs().amax(0)
    limit = _WORST_GAP + 1.5 / n**0.5
    return [name for name, gap in zip(check.coverage, gaps, strict=True) if gap > limit]


def check_ranks(names: list[str], truth: Tensor, draws: Tensor, generator: Generator) -> RankCheck:
    """`truth` is (N, D), and `draws` (n, N, D)."""
    ranks = ((draws < truth).sum(0) + uniform(generator, *truth.shape)) / (len(draws) + 1)
    counts = ((ranks * _BINS).long() == torch.arange(_BINS)[:, None, None]).sum(1).double()
    statistic = (counts - len(ranks) / _BINS).square().sum(0) * _BINS / len(ranks)
    p_values = torch.special.gammaincc(
        statistic.new_tensor((_BINS - 1) / 2), statistic / 2
    ).tolist()
    coverage = ((ranks - 0.5).abs() < 0.45).double().mean(0).tolist()
    return RankCheck(
        ranks,
        dict(zip(names, coverage, strict=True)),
        dict(zip(names, p_values, strict=True)),
        [name for name, p in zip(names, p_values, strict=True) if p < _FALSE_ALARMS / len(names)],
    )
