"""The density of the parameters given an observation, and its training."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Generator, Tensor, nn

from flows.inference.prior import Prior
from flows.inference.progress import Progress
from flows.inference.randomness import make_generator
from flows.inference.scaling import Ridge, Standardize
from flows.inference.training import train
from flows.inference.trials import SetEmbedding, moments, thin
from flows.models import NSF

_WIDTH, _FEATURES, _BATCH = 64, 32, 256
_MOST_LINEAR_FEATURES = 500
_MOST_REDRAWS, _DRAWS_FOR_THE_SHARE = 200, 2000
_EDGE = 0.9999 * math.sqrt(3)  # A bounded parameter, unwarped, has unit variance if uniform.


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Network(nn.Module):
    """`embedding`, a residual network, and a spline flow conditioned on the result."""

    def __init__(self, size: int, embedding: nn.Module, example: Tensor, n_extra: int) -> None:
        super().__init__()
        self.dtype = next((p.dtype for p in embedding.parameters()), torch.float32)
        features = embedding.eval()(example.to(self.dtype))
        if not isinstance(features, Tensor) or features.shape[:1] != example.shape[:1]:
            raise ValueError("embedding must return a tensor, with a row for each row of x")
        blocks = [
            _Residual(nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH))
            for _ in range(2)
        ]
        first, last = nn.Linear(features[0].numel() + n_extra, _WIDTH), nn.Linear(_WIDTH, _FEATURES)
        self.embedding, self._n_extra = embedding, n_extra
        self.summary = nn.Sequential(first, *blocks, nn.SiLU(), last).float()
        self.flow = NSF(3, size, max(64, 2 * size), 1, _FEATURES, lu=True).float()

    def condition(self, inputs: Tensor, summary: Tensor) -> Tensor:
        embedded = self.embedding(inputs.to(self.dtype)).reshape(len(inputs), -1)
        return self.summary(torch.cat([embedded.float(), summary[:, : self._n_extra].float()], 1))


class ConditionalDensity(nn.Module):
    """A ridge regression guesses the parameters, and a flow learns what it leaves.

    A network would spend thousands of simulations on what least squares gets exactly. `shape` is
    that of one observation, which for a set is (trials, columns).
    """

    def __init__(
        self, space: Prior, shape: Sequence[int], embedding: nn.Module | None, is_set: bool
    ) -> None:
        super().__init__()
        self.space, self.is_set = space, is_set
        example = torch.zeros(2, *shape)
        if is_set:
            self.width = 2 * shape[1] + 2
            self.standardize = Standardize(shape[1:])
            self.standardize_moments = Standardize([self.width])
            embedding, example = SetEmbedding(2 * shape[1]), example.repeat(1, 1, 2)
        else:
            self.width = min(math.prod(shape), _MOST_LINEAR_FEATURES)
            # An embedding may rely on its inputs being alike, as a convolution or a pooling does.
            self.standardize = Standardize(shape if embedding is None else ())
        self.guess = Ridge(self.width, space.size)
        embedding = nn.Flatten() if embedding is None else embedding.cpu()
        with torch.no_grad():
            self.network = _Network(space.size, embedding, example, self.width if is_set else 0)

    def prepare(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """What the embedding reads, and the summary, (B, width), that the regression reads."""
        scaled = self.standardize(x)
        if not self.is_set:
            return scaled, nn.functional.adaptive_avg_pool1d(scaled.flatten(1), self.width)
        summary, own_units = moments(x)
        return torch.cat([scaled, own_units], 2), self.standardize_moments(summary).nan_to_num(0.0)

    def fit(
        self,
        theta: Tensor,
        x: Tensor,
        split: tuple[Tensor, Tensor],
        vary_count: bool,
        max_steps: int,
        progress: Progress,
        generator: Generator,
    ) -> Tensor:
        """Returns `x` as the held-out loss saw it: with `vary_count`, its sets are thinned."""
        rows, held_out = split
        targets, whole = self.space.unwarp(self.space.to_free(theta)), x
        x = thin(x, generator) if vary_count else x
        self.standardize.fit(whole[rows])
        if self.is_set:
            self.standardize_moments.fit(moments(x[rows])[0])
        inputs, summary = self.prepare(x)
        self.guess.fit(summary, targets, rows, held_out)

        def loss(network: _Network, batch: Tensor) -> Tensor:
            prepared = inputs[batch], summary[batch]
            if vary_count and network.training:
                prepared = self.prepare(thin(whole[batch], generator))
            rest = (targets[batch] - self.guess(prepared[1])) / self.guess.spread
            return -network.flow.log_prob(rest.float(), network.condition(*prepared)).mean()

        def epochs() -> Iterator[Tensor]:
            while True:
                shuffled = rows[torch.randperm(len(rows), generator=generator)]
                yield from shuffled.tensor_split(math.ceil(len(rows) / _BATCH))

        batches, checked = epochs(), held_out[:4000]
        self.network, _ = train(
            self.network,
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
        return x

    @torch.no_grad()
    def sample(self, n: int, x: Tensor, generator: Generator) -> Tensor:
        """(n, B, D) parameters for B observations. A draw outside the prior is made again.

        If next to none fall inside, the rest are put on its edge: see `share_inside`.
        """
        given, unwarped = self._given(x), x.new_empty(n * len(x), self.space.size)
        missing = torch.arange(len(unwarped))
        for _ in range(_MOST_REDRAWS):
            for rows in missing.split(20_000):
                unwarped[rows] = self._draw([values[rows % len(x)] for values in given], generator)
            count, missing = len(missing), missing[~self._is_inside(unwarped[missing])]
            if not len(missing) or len(missing) > max(0.99 * count, 1000):
                break
        edge = torch.where(self.space.is_boxed, _EDGE, math.inf)
        unwarped[missing] = unwarped[missing].clamp(-edge, edge)
        return self.space.to_theta(self.space.warp(unwarped)).view(n, len(x), -1)

    @torch.no_grad()
    def share_inside(self, n: int, x: Tensor) -> Tensor:
        """(B,): the share of the flow's mass within the prior's bounds, from `n` draws."""
        if not self.space.is_boxed.any():
            return x.new_ones(len(x))
        shares = []
        for rows in x.split(max(1, 20_000 // n)):
            given = [values.repeat(n, 1) for values in self._given(rows)]
            shares.append(self._is_inside(self._draw(given, make_generator(0))).view(n, -1))
        return torch.cat(shares, 1).double().mean(0)

    @torch.no_grad()
    def log_prob(self, theta: Tensor, x: Tensor) -> Tensor:
        """(n, B), for `theta`, (n, B, D), and B observations."""
        conditions, guesses = self._given(x)
        free, log_volume = self.space.to_free_with_volume(theta.flatten(0, 1))
        unwarped = self.space.unwarp(free).unflatten(0, theta.shape[:2])
        rest = ((unwarped - guesses) / self.guess.spread).float()
        log_prob = self.network.flow.log_prob(rest, conditions) - self.guess.spread.log().sum()
        log_prob = log_prob + (self.space.unwarp_log_det(free) - log_volume).view(theta.shape[:2])
        log_prob = log_prob - self.share_inside(_DRAWS_FOR_THE_SHARE, x).clamp(min=1e-4).log()
        return log_prob.nan_to_num(-math.inf, neginf=-math.inf)

    def _given(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inputs, summary = self.prepare(x)
        return self.network.condition(inputs, summary), self.guess(summary)

    def _draw(self, given: Sequence[Tensor], generator: Generator) -> Tensor:
        conditions, guesses = given
        rest = self.network.flow.sample(1, conditions, generator=generator)[0]
        return guesses + self.guess.spread * rest

    def _is_inside(self, unwarped: Tensor) -> Tensor:
        return self.space.warp(unwarped).isfinite().all(1)
