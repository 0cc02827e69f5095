"""Whether Markov chains have mixed.

As in Vehtari et al. 2021, "Rank-Normalization, Folding, and Localization".
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Convergence(NamedTuple):
    r_hat: Tensor
    effective_sizes: Tensor


def convergence(draws: Tensor) -> Convergence:
    """Each column's split R-hat and bulk effective size, for `draws`, (chains, steps, D)."""
    half = draws.shape[1] // 2
    halves = torch.cat([draws[:, :half], draws[:, -half:]]).permute(2, 0, 1)
    folded = (halves - halves.flatten(1).median(1).values[:, None, None]).abs()
    scores = _normal_scores(halves)
    r_hat = _r_hat(scores).fmax(_r_hat(_normal_scores(folded)))
    is_constant = halves.amax((1, 2)) == halves.amin((1, 2))
    return Convergence(
        r_hat.masked_fill(is_constant, 1.0),
        _effective_size(scores).masked_fill(is_constant, halves[0].numel()),
    )


def _normal_scores(chains: Tensor) -> Tensor:
    """Tied values, which every rejected move makes, share their mean rank."""
    values = chains.flatten(1).contiguous()
    ordered = values.sort().values
    below, through = (torch.searchsorted(ordered, values, right=side) for side in (False, True))
    ranks = (below + through + 1).double() / 2
    return torch.special.ndtri((ranks - 3 / 8) / (values.shape[1] + 1 / 4)).view(chains.shape)


def _variances(chains: Tensor) -> tuple[Tensor, Tensor]:
    """Within a chain, and over all of them."""
    within, steps = chains.var(2).mean(1), chains.shape[2]
    return within, within * (steps - 1) / steps + chains.mean(2).var(1)


def _r_hat(chains: Tensor) -> Tensor:
    within, total = _variances(chains)
    return (total / within).sqrt()


def _effective_size(chains: Tensor) -> Tensor:
    steps, count = chains.shape[2], chains[0].numel()
    spectrum = torch.fft.rfft(chains - chains.mean(2, keepdim=True), 2 * steps)
    covariances = torch.fft.irfft(spectrum.abs().square().mean(1))[:, :steps] / steps
    within, total = _variances(chains)
    correlations = 1 - (within[:, None] - covariances) / total[:, None]
    correlations[:, 0] = 1
    # Geyer's initial monotone sequence: sums of neighbours are positive, and fall.
    pairs = correlations[:, : steps // 2 * 2].unflatten(1, (-1, 2)).sum(2)
    time = 2 * pairs.clamp(min=0).cummin(1).values.sum(1) - 1
    return count / time.clamp(min=1 / math.log10(count))
