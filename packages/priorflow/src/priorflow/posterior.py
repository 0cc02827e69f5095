"""A fitted model: networks, their head, and how their weight draws are pooled."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from bayes import fixed_draw
from priorflow.heads.base import Head
from priorflow.networks import Blueprint
from priorflow.table.encoder import Rows

# Blocks of rows are sized so that a layer's output for every draw stays near the CPU's cache.
_MOST_ROWS_IN_A_BLOCK = 256
_CELLS_IN_A_BLOCK = 10_000


class Posterior(nn.Module):
    """M members in one or more networks, each seen through `n_draws` fixed draws of its weights.

    `n_draws` of None uses the posterior means. `weights`, (M,), `spread` and `width` are the
    pooling, as `Head.pool` takes it.
    """

    knots: Tensor
    weights: Tensor
    spread: Tensor
    width: Tensor

    def __init__(self, head: Head, knots: Tensor, n_draws: int | None, seed: int) -> None:
        super().__init__()
        self.head, self.n_draws, self.seed = head, n_draws, seed
        self.blueprints: list[Blueprint] = []
        self.networks = nn.ModuleList()
        self.register_buffer("knots", knots)
        self.register_buffer("weights", torch.ones(0))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("width", torch.ones(()))

    def add_network(self, blueprint: Blueprint) -> nn.Module:
        """Add fresh members, and weight all members equally."""
        network = blueprint.build(self.knots.cpu()).to(self.knots)
        self.blueprints.append(blueprint)
        self.networks.append(network)
        n_members = len(self.weights) + len(blueprint.members)
        self.weights = self.weights.new_full((n_members,), 1 / n_members)
        return network

    def clear(self) -> None:
        self.blueprints, self.networks, self.weights = [], nn.ModuleList(), self.weights[:0]

    @property
    def draw_weights(self) -> Tensor:
        """(D,): the weight of each draw of each member, in the order of `blocks`."""
        weights = self.weights.repeat(self.n_draws or 1)
        return weights / weights.sum()

    def drawn(self) -> AbstractContextManager[None]:
        """Hold the same weight draws as at every other call."""
        if self.n_draws is None:
            return nullcontext()
        generator = torch.Generator().manual_seed(self.seed)
        return fixed_draw(self.networks, self.n_draws, generator=generator)

    def outputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """The members' unpooled parameters inside `drawn`, (n_draws, M, B, P)."""
        each = [network(_fill_gaps(numbers, network), codes) for network in self.networks]
        outputs = torch.cat(each, -3)
        return outputs if self.n_draws else outputs.unsqueeze(0)

    def for_prediction(self) -> "Posterior":
        """A private copy in float64, where rounding no longer ties a row to its batch."""
        return copy.deepcopy(self).double().requires_grad_(False)

    def blocks(self, rows: Rows) -> Iterator[tuple[slice, Tensor]]:
        """Walk `rows` in blocks, giving each one's pooled parameters, (D, B, P)."""
        size = block_size(rows.numbers.shape[1] + rows.codes.shape[1])
        with self.drawn():
            for start in range(0, len(rows.numbers), size):
                block = slice(start, start + size)
                numbers = torch.from_numpy(rows.numbers[block]).to(self.weights)
                codes = torch.from_numpy(rows.codes[block]).to(self.weights.device)
                params = self.outputs(numbers, codes).flatten(0, 1)
                yield block, self.head.pool(params, self.draw_weights, self.spread, self.width)

    def to_json(self) -> dict[str, Any]:
        blueprints = [asdict(blueprint) for blueprint in self.blueprints]
        return {"n_draws": self.n_draws, "seed": self.seed, "networks": blueprints}

    @classmethod
    def restore(cls, head: Head, state: dict[str, Any], tensors: dict[str, Tensor]) -> "Posterior":
        posterior = cls(head, tensors["knots"], state["n_draws"], state["seed"])
        for blueprint in state["networks"]:
            posterior.add_network(Blueprint(**blueprint))
        posterior.float().load_state_dict(tensors)
        return posterior.eval()


def block_size(n_columns: int) -> int:
    return max(16, min(_MOST_ROWS_IN_A_BLOCK, _CELLS_IN_A_BLOCK // n_columns))


def _fill_gaps(numbers: Tensor, network: nn.Module) -> Tensor:
    """Give each member its own plausible value for a gap of a kind that training never showed.

    The members then disagree as far as the missing value matters.
    """
    is_missing = numbers.isnan()
    if not is_missing.any():
        return numbers
    n_members = getattr(network, "n_members", 1)
    ranks = torch.arange(n_members).view(-1, 1, 1) + 3 * torch.arange(numbers.shape[-1])
    guesses = torch.special.ndtri((ranks % n_members + 0.5) / n_members)
    return torch.where(is_missing, guesses.to(numbers), numbers)
