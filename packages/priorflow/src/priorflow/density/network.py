"""A row's probability: that of its states, times a flow's density of its coordinates given them."""

import math
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bayes.seeding import normal_like, uniform_like
from flows import MaskedLinear, create_masks
from priorflow.density.codec import EncodedRows
from priorflow.target.target import SMALLEST_SCALE

_BLOCK_CELLS = 2**17  # inputs handled at once; the flow's parameters take some 25 times as many


class StateModel(nn.Module):
    """An autoregressive network over discrete columns that have `counts` states each."""

    starts: Tensor

    def __init__(self, counts: list[int], hidden_size: int) -> None:
        super().__init__()
        self.counts, hidden_size = counts, max(hidden_size, len(counts))
        (into, out_of), _ = create_masks(len(counts), hidden_size, 0)
        repeats = torch.tensor(counts)
        self.hidden = MaskedLinear(sum(counts), hidden_size, into.repeat_interleave(repeats, 1))
        self.logits = MaskedLinear(hidden_size, sum(counts), out_of.repeat_interleave(repeats, 0))
        starts = torch.tensor([0, *accumulate(counts[:-1])])
        self.register_buffer("starts", starts, persistent=False)

    @torch.no_grad()
    def start_independent(self, states: Tensor) -> None:
        """Begin at each column's own frequencies among `states`, (N, S)."""
        counts = (states + self.starts).flatten().bincount(minlength=sum(self.counts))
        self.logits.bias.copy_((counts + 0.5).log())
        self.logits.weight.zero_()

    def one_hot(self, states: Tensor) -> Tensor:
        """(N, all states), in which a state of -1 leaves its column's part at zero."""
        encoded = self.logits.bias.new_zeros(len(states), sum(self.counts))
        return encoded.scatter_(1, states.clamp(min=0) + self.starts, (states >= 0).to(encoded))

    def forward(self, one_hot: Tensor) -> list[Tensor]:
        """Each column's log-probabilities, given the columns before it."""
        logits = self.logits(F.silu(self.hidden(one_hot)))
        return [part.log_softmax(1) for part in logits.split(self.counts, 1)]

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        states = self.starts.new_full((n, len(self.counts)), -1)
        for column in range(len(self.counts)):
            probabilities = self(self.one_hot(states))[column].exp()
            states[:, column] = probabilities.multinomial(1, generator=generator)[:, 0]
        return states


class RowDensity(nn.Module):
    """The joint model. Either part is None for a table that has nothing for it.

    In training, a coordinate on a grid is spread uniformly over its bin, and one that a cell lacks
    is standard normal noise. Scoring integrates both out over the same few points for every row.
    """

    points: Tensor

    def __init__(
        self, state_model: StateModel | None, flow: Any, n_coordinates: int, n_points: int
    ) -> None:
        super().__init__()
        self.state_model, self.flow = state_model, flow
        # A Latin hypercube: in each coordinate alone, it is the midpoint rule.
        ranks = torch.rand(n_points, n_coordinates).argsort(0)
        self.register_buffer("points", (ranks + 0.5) / n_points)

    def noisy_log_prob(self, rows: EncodedRows) -> Tensor:
        """(N,): from one random point for each row, so on average a lower bound on `log_prob`."""
        total, condition = self._states_log_prob(rows)
        if self.flow is None:
            return total
        z, log_proposal = _place(rows, uniform_like(rows.low))
        # Blurring leaves nothing to gain from a spike on tied values or dependent columns.
        z = z + SMALLEST_SCALE * normal_like(z)
        return total + self.flow.log_prob(z, *condition) - log_proposal

    def log_prob(self, rows: EncodedRows) -> Tensor:
        """(N,), in the table's own units."""
        size = max(self._block_rows() // (1 if (rows.width == 0).all() else len(self.points)), 1)
        blocks = (rows.take(slice(at, at + size)) for at in range(0, len(rows.low) or 1, size))
        return torch.cat([self._block_log_prob(block) for block in blocks])

    def refresh_statistics(self, rows: EncodedRows) -> None:
        """Have the flow's batch normalisation match these rows under the present weights."""
        z, _ = _place(rows, uniform_like(rows.low))
        self.flow.refresh_statistics(z, *self._states_log_prob(rows)[1])

    def sample(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """States, (n, S), and coordinates, (n, D)."""
        blocks, size = [], self._block_rows()
        for start in range(0, n or 1, size):
            n_rows, condition = min(size, n - start), None
            states = self.points.new_empty(n_rows, 0, dtype=torch.long)
            if self.state_model is not None:
                states = self.state_model.sample(n_rows, generator)
                condition = self.state_model.one_hot(states)
            z = self.points.new_empty(n_rows, self.points.shape[1]).normal_(generator=generator)
            blocks.append((states, z if self.flow is None else self.flow.inverse(z, condition)[0]))
        all_states, coordinates = map(torch.cat, zip(*blocks, strict=True))
        return all_states, coordinates

    def _block_rows(self) -> int:
        n_states = 0 if self.state_model is None else sum(self.state_model.counts)
        return max(_BLOCK_CELLS // (self.points.shape[1] + n_states // 10 + 20), len(self.points))

    def _states_log_prob(self, rows: EncodedRows) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Everything but the flow's term, and the flow's condition if it has one."""
        if self.state_model is None:
            return rows.offset, ()
        one_hot = self.state_model.one_hot(rows.states)
        return rows.offset + (torch.cat(self.state_model(one_hot), 1) * one_hot).sum(1), (one_hot,)

    def _block_log_prob(self, rows: EncodedRows) -> Tensor:
        total, condition = self._states_log_prob(rows)
        if self.flow is None or not len(total):
            return total
        points = self.points[: 1 if (rows.width == 0).all() else None]
        z, log_proposal = _place(rows, points[:, None])
        log_densities = self.flow.log_prob(z, *condition) - log_proposal
        return total + log_densities.logsumexp(0) - math.log(len(points))


def _place(rows: EncodedRows, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Coordinates, (..., N, D), from numbers in [0, 1), and the log-density of the made-up ones."""
    z, is_absent = torch.addcmul(rows.low, rows.width, uniform), rows.low.isnan()
    noise = torch.special.ndtri(uniform.clamp(min=1e-7))
    log_proposal = (noise.square() + math.log(2 * math.pi)) * is_absent
    return torch.where(is_absent, noise, z), -0.5 * log_proposal.sum(-1)
