"""Random numbers from a generator of our own, so that the caller's stream is left alone."""

import torch
from torch import Generator, Tensor

from flows.checks import check_at_least


def make_generator(seed: int) -> Generator:
    check_at_least(0, seed=seed)
    if seed is None:
        raise ValueError("seed must be a whole number, got None")
    return Generator().manual_seed(int(seed))


def normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64)


def chi_square(generator: Generator, n: int, degrees: int) -> Tensor:
    return normal(generator, n, degrees).square().sum(1)


def resample(weights: Tensor, n: int, generator: Generator) -> Tensor:
    """`n` indices in random order, each as near to its expected count as whole numbers allow."""
    kept = weights.nonzero()[:, 0]
    kept = kept[torch.randperm(len(kept), generator=generator)]
    edges = weights[kept].cumsum(0)
    positions = (torch.randperm(n, generator=generator) + uniform(generator, 1)) / n * edges[-1]
    return kept[torch.searchsorted(edges, positions).clamp(max=len(kept) - 1)]
