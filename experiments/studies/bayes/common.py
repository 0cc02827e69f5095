"""What the studies of `bayes.fit` share: tables, a plain network, and the gap problem."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import bayes
from experiments.datasets.fetch import fetch_all
from experiments.datasets.registry import registry

EXPERIMENT = "priorflow-bayes"
GAP_NOISE, KNOWN_NOISE = 0.1, 0.3
UNIT_PRIOR = bayes.ScaleMixturePrior(pi=1.0)


def read_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the target of a numeric table in the experiments' registry."""
    source = registry()[name]
    path = source.arena.find() if source.arena else fetch_all(name, source.files)[0]
    if path is None:
        raise SystemExit(f"{name} is a table of TabArena: supply it in PRIORFLOW_DATA_MIRROR")
    table = source.read_file(path).drop(columns="test", errors="ignore")
    y = table.pop(source.target).to_numpy()
    return table.to_numpy(float), y


def standardised(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, sd = train.mean(0), train.std(0)
    sd = np.where(sd > 0, sd, 1)
    return (train - mean) / sd, (test - mean) / sd


def mlp(widths: list[int], activation: type[nn.Module] = nn.SiLU, seed: int = 0) -> nn.Sequential:
    torch.manual_seed(seed)
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def gap_function(x: Tensor) -> Tensor:
    """A wave whose highest point lies between the two clusters of `gap_rows`."""
    return torch.cos(2 * x) + 0.2 * x


def gap_rows(seed: int, n_rows: int = 80) -> tuple[Tensor, Tensor]:
    """Noisy points of `gap_function`, half of them in [-2, -1] and half in [1, 2]."""
    generator = torch.Generator().manual_seed(seed)
    side = torch.arange(n_rows) % 2 * 2 - 1
    x = side * (1 + torch.rand(n_rows, generator=generator))
    return x[:, None], gap_function(x) + GAP_NOISE * torch.randn(n_rows, generator=generator)


def fit_with_known_noise(
    module: nn.Module, X: Tensor, y: Tensor, **options: Any
) -> bayes.Posterior:
    likelihood = bayes.GaussianLikelihood(initial_sd=KNOWN_NOISE).requires_grad_(False)
    return bayes.fit(module, X, y, likelihood, prior=UNIT_PRIOR, **options)
