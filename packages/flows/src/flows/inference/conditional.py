"""The density of the parameters given an observation, and its training."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from flows.inference.prior import Prior
from flows.inference.progress import Progress
from flows.inference.randomness import borrowed_stream
from flows.inference.scaling import LinearGuess, Standardize
from flows.inference.training import train
from flows.models import NSF

_WIDTH, _FEATURES, _BATCH = 64, 32, 256
_MOST_LINEAR_FEATURES = 500
_MOST_REDRAWS = 200


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Network(nn.Module):
    """`embedding`, a residual network, and a spline flow conditioned on the result."""

    def __init__(self, size: int, embedding: nn.Module, example: Tensor) -> None:
        super().__init__()
        features = embedding.eval()(example)
        if not isinstance(features, Tensor) or features.shape[:1] != example.shape[:1]:
            raise ValueError("embedding must return a tensor, with a row for each row of x")
        blocks = [
            _Residual(nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH))
            for _ in range(2)
        ]
        first, last = nn.Linear(features[0].numel(), _WIDTH), nn.Linear(_WIDTH, _FEATURES)
        self.embedding = embedding
        self.summary = nn.Sequential(first, *blocks, nn.SiLU(), last).float()
        self.flow = NSF(3, size, max(64, 2 * size), 1, _FEATURES, lu=True).float()

    def condition(self, x: Tensor) -> Tensor:
        return self.summary(self.embedding(x).reshape(len(x), -1).float())


class ConditionalDensity(NamedTuple):
    space: Prior
    standardize: Standardize
    guess: LinearGuess
    network: _Network
    dtype: torch.dtype

    @torch.no_grad()
    def sample(self, n: int, x: Tensor, generator: Generator) -> Tensor:
        """(n, B, D) parameters for B observations. A draw outside the prior is made again."""
        x = self.standardize(x)
        conditions, guesses = self.network.condition(x.to(self.dtype)), self.guess(_linear(x))
        theta = x.new_empty(n * len(x), len(self.space.names))
        missing = torch.arange(len(theta))
        for _ in range(_MOST_REDRAWS):
            for rows in missing.split(20_000):
                which = rows % len(x)
                rest = self.network.flow.sample(1, conditions[which], generator=generator)[0]
                free = self.space.warp(guesses[which] + self.guess.spread * rest)
                theta[rows] = self.space.to_theta(free)
            missing = missing[~theta[missing].isfinite().all(1)]
            if not len(missing):
                return theta.view(n, len(x), -1)
        raise ValueError(
            "the network puts nearly all of this posterior outside the prior: the observation is "
            "unlike the simulations"
        )


def fit_conditional(
    space: Prior,
    theta: Tensor,
    x: Tensor,
    rows: Tensor,
    held_out: Tensor,
    embedding: nn.Module | None,
    max_steps: int,
    progress: Progress,
    generator: Generator,
) -> ConditionalDensity:
    # An embedding may rely on its inputs being alike, as a convolution or a pooling does.
    standardize = Standardize(x[rows], each=embedding is None)
    x, targets = standardize(x), space.unwarp(space.to_free(theta))
    guess = LinearGuess(targets, _linear(x), rows, held_out)
    rest = ((targets - guess(_linear(x))) / guess.spread).float()
    embedding = nn.Flatten() if embedding is None else embedding.cpu()
    dtype = next((p.dtype for p in embedding.parameters()), torch.float32)
    x = x.to(dtype)
    with borrowed_stream(generator), torch.no_grad():
        network = _Network(space.size, embedding, x[:2])

    def loss(network: _Network, batch: Tensor) -> Tensor:
        return -network.flow.log_prob(rest[batch], network.condition(x[batch])).mean()

    def epochs() -> Iterator[Tensor]:
        while True:
            shuffled = rows[torch.randperm(len(rows), generator=generator)]
            yield from shuffled.tensor_split(math.ceil(len(rows) / _BATCH))

    batches, checked = epochs(), held_out[:4000]
    network, _ = train(
        network,
        loss,
        lambda: next(batches),
        lambda network: loss(network, checked),
        generator,
        steps=max_steps,
        learning_rate=3e-3,
        patience=max(10, len(rows) // (10 * _BATCH)),
        weight_decay=0.1,
        show=lambda step, best: progress.show(f"step {step:,}, held-out loss {best:.3f}"),
    )
    return ConditionalDensity(space, standardize, guess, network, dtype)


def _linear(x: Tensor) -> Tensor:
    """What the linear guess reads: the entries, or the means of runs of them if there are many."""
    return nn.functional.adaptive_avg_pool1d(x.flatten(1), min(x[0].numel(), _MOST_LINEAR_FEATURES))
