"""Training the masked network: hide some of each row's cells, and predict them from the rest."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayes.seeding import SeededBuilding, seeded_training, uniform_like
from bayes.training.loop import Adam, Schedule, run, shuffled_batches
from priorflow.density.cells import Cells, Sheet
from priorflow.density.chain import Chain
from priorflow.density.codec import TableCodec
from priorflow.density.fitting import BATCH_SIZE, MAX_GRADIENT_NORM, N_CHECKS, Settings, Split
from priorflow.density.layout import Layout, read
from priorflow.density.masked import MaskedNetwork
from priorflow.members.networks.freezing import state_arrays
from priorflow.progress import Progress

_PATIENCE = 3
_MASKS_TO_VALIDATE = 4096
_ROWS_A_MASK = 4  # rows that share a mask share the copula's regression
_SHARE_OF_CHAIN = 0.5  # of the masks, those that scores and draws meet
_SHARE_OF_REFIT = 0.3
_SPANS_OF_THE_MEAN = 40  # the running mean remembers about one such part of the steps
_ROWS_OF_A_LARGE_TABLE = 5000


class Examples(NamedTuple):
    """Rows as tensors. `offset`, (N, D), takes each cell's NLL to the table's units."""

    cells: Cells
    is_known: Tensor
    weights: Tensor
    offset: Tensor

    def take(self, rows: Any) -> "Examples":
        return Examples(self.cells.take(rows), *(part[rows] for part in self[1:]))


class Trainer:
    """Keeps the network that learns, and a running mean of its weights, which is the model."""

    def __init__(
        self, codec: TableCodec, rows: Split, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.layout = layout = Layout.fit(codec, rows.frame, rows.weights, rng)
        self.codec, self.settings, self.rng, n_rows = codec, settings, rng, layout.n_rows
        self.device = torch.device(settings.device)
        is_large = n_rows >= _ROWS_OF_A_LARGE_TABLE
        self.sizes = {
            "hidden_size": settings.hidden_size or (192 if is_large else 128),
            "n_blocks": settings.n_blocks or 2,
            "n_curves": 6,
            "n_ramps": 8 if is_large else 4,
        }
        with SeededBuilding(int(rng.integers(2**31))):
            self.mean = MaskedNetwork(layout, **self.sizes).to(self.device, torch.float32)
        self.steps = settings.max_steps or int(np.clip(n_rows // 2, 1500, 8000))
        self.rate = settings.learning_rate or 4e-3
        self.dropout = 0.0 if is_large else 0.25
        self.decay = min(300 / n_rows, 0.5) * (1 if is_large else 3)
        self.ranks = torch.tensor(np.argsort(layout.chain), device=settings.device)

    def chain(self) -> Chain:
        return Chain(self.layout, self.sizes, state_arrays(self.mean))

    def fit(self, training: Split, held: Split, callback: Callable[[Progress], None]) -> int:
        """Train until the held rows stop gaining. Keeps the best weights, and gives their step."""
        patience = self.settings.patience or _PATIENCE
        schedule = Schedule(
            steps=self.steps, learning_rate=self.rate, n_checks=N_CHECKS, patience=patience
        )
        with seeded_training(int(self.rng.integers(2**31)), self.device):
            n_masks = min(_MASKS_TO_VALIDATE, 32 * len(held.weights))
            rows = self._examples(held).take(torch.arange(n_masks) % len(held.weights))
            masks = self._masks(n_masks)
            checks = run(
                self.mean,
                self._steps(self._examples(training), self.steps),
                schedule,
                lambda: float(self._nll(self.mean, rows, *masks)),
                lambda check: callback(Progress(*check)),
            )
        return min(checks, key=lambda check: check.validation_loss).step

    def refit(self, everyone: Split, best_step: int) -> None:
        """Go on with the held rows too, for a share of the steps that did best."""
        self.train(everyone, math.ceil(_SHARE_OF_REFIT * best_step), self.rate / 2)

    def train(self, rows: Split, n_steps: int, rate: float) -> None:
        with seeded_training(int(self.rng.integers(2**31)), self.device):
            schedule = Schedule(steps=n_steps, learning_rate=rate, n_checks=1)
            run(self.mean, self._steps(self._examples(rows), n_steps), schedule)

    def _examples(self, rows: Split) -> Examples:
        values, is_known, offset = read(self.codec, self.layout.variables, rows.frame)
        numbers = (rows.weights / rows.weights.mean(), offset)
        return Examples(
            Sheet(self.layout, values).cells.to(self.settings.device, torch.float32),
            torch.tensor(is_known, device=self.device),
            *(torch.tensor(each, dtype=torch.float32, device=self.device) for each in numbers),
        )

    def _steps(self, rows: Examples, n_steps: int) -> Callable[[float], Tensor]:
        network = copy.deepcopy(self.mean).train()
        network.dropout = self.dropout
        weights: list[Tensor] = list(network.parameters())
        means: list[Tensor] = list(self.mean.parameters())
        matrices: list[Tensor] = [w for n, w in network.named_parameters() if n.endswith("weight")]
        optimiser = Adam(weights, max_gradient_norm=MAX_GRADIENT_NORM)
        everyone = torch.arange(len(rows.weights), device=rows.weights.device)
        size = self.settings.batch_size or BATCH_SIZE
        # A small table fills a batch by meeting several masks.
        batches = shuffled_batches(everyone.repeat(math.ceil(size / len(everyone))), size)
        pull = min(1.0, _SPANS_OF_THE_MEAN / n_steps)

        def take_step(rate: float) -> Tensor:
            with torch.enable_grad():
                nll = self._nll(network, rows.take(next(batches)), *self._masks(size))
                (nll / len(self.ranks)).backward()
            optimiser.step(rate)
            with torch.no_grad():
                torch._foreach_mul_(matrices, 1 - rate * self.decay)
                torch._foreach_lerp_(means, weights, pull)
            return nll.detach()

        return take_step

    def _masks(self, n_rows: int) -> tuple[Tensor, Tensor]:
        """Which cells are seen, (N, D), and the weights of the others' losses, which add up to D.

        The seen cells are the start of a random order, or of the chain.
        """
        n_columns, n_masks = len(self.ranks), math.ceil(n_rows / _ROWS_A_MASK)
        noise = uniform_like(self.mean.trust.new_empty(n_masks, n_columns + 2))
        is_chain, n_seen = noise[:, :1] < _SHARE_OF_CHAIN, (noise[:, 1:2] * n_columns).long()
        ranks = torch.where(is_chain, self.ranks, noise[:, 2:].argsort(1))
        is_seen = ranks < n_seen
        shares = ~is_seen / (n_columns - n_seen)
        shares = torch.where(is_chain, (shares + (ranks == n_seen)) / 2, shares)
        owners = torch.arange(n_rows, device=noise.device) % n_masks
        return is_seen[owners], shares[owners] * n_columns

    def _nll(
        self, network: MaskedNetwork, rows: Examples, is_seen: Tensor, shares: Tensor
    ) -> Tensor:
        """An estimate of a whole row's NLL."""
        answer = network(rows.cells, is_seen & rows.is_known, slice(0, len(self.ranks)))
        log_probs = answer.log_weight_of(rows.cells) - answer.total().log()
        counts = shares * (rows.is_known & answer.allows(rows.cells))
        return -(((log_probs + rows.offset) * counts).sum(1) * rows.weights).mean()
