"""Trained networks as arrays of weight draws, and their forward pass in NumPy."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from priorflow.distributions.components import Components
from priorflow.distributions.predictor import Pooling, Predictor
from priorflow.members.networks.outputs import Outputs
from priorflow.plain import Arrays, Floats, Indices, Plain
from priorflow.table.rows import Rows

_FEW_ROWS = 32


@dataclass(frozen=True, kw_only=True)
class Blueprint(Plain):
    """A network that maps `numbers` and `codes`, ([M,] B, ·), to (M, B, n_outputs)."""

    kind: str  # "ensemble", "bayesian_mlp" or "wide"
    n_numbers: int
    n_levels: list[int]
    n_outputs: int
    hidden_dims: list[int]
    prior: tuple[float, float, float]
    members: list[dict[str, float]] = field(default_factory=lambda: [{}])
    # Pairs of positions among the numbers, followed by the codes.
    crosses: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class DrawnMlps(Plain):
    """S draws of the M members of a `bayes.BayesianEnsemble`. An embedding may be None."""

    layers: list[Floats]  # (S, M, inputs + 1, outputs), with the bias last
    waves: tuple[Floats, Floats, Floats] | None  # rates and phases, (M, F, waves, 1), and their mix
    lines: tuple[Floats, Floats] | None  # knots, (F, G), and heights, (S, M, F, G, width)
    levels: Floats | None  # (S, M, ·, width): each column's unseen level, then all known ones

    def outputs(self, rows: Rows) -> Floats:
        """(S, M, B, P), in float64, where rounding no longer ties a row to its batch."""
        n_draws, n_members = self.layers[0].shape[:2]
        numbers = _fill_gaps(rows.numbers, n_members)
        parts = [numbers]
        if self.waves is not None:
            rates, phases, mix = self.waves
            mixed = mix @ np.sin(phases + rates * numbers.swapaxes(1, 2)[:, :, None])
            parts.append(mixed.reshape(n_members, -1, len(rows)).swapaxes(1, 2))
        if self.lines is not None:
            parts.append(
                _along_lines(numbers, *self.lines).reshape(n_draws, n_members, len(rows), -1)
            )
        if self.levels is not None:
            n_columns = len(rows.n_levels)
            starts = n_columns - 1 + np.cumsum([0, *rows.n_levels[:-1]])
            ids = np.where(rows.codes > 0, rows.codes + starts, np.arange(n_columns))
            parts.append(self.levels[:, :, ids].reshape(n_draws, n_members, len(rows), -1))
        shape = (n_draws, n_members, len(rows))
        parts = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts]
        outputs = np.empty((*shape, self.layers[-1].shape[-1]))
        # Many rows go a draw and a member at a time, so that they stay in the cache.
        for own in np.ndindex(shape[:2]) if len(rows) > _FEW_ROWS else [(...,)]:
            x = np.concatenate([part[own] for part in parts], -1)
            for depth, layer in enumerate(self._layers):
                if depth:
                    decay = np.negative(x)
                    x /= np.add(np.exp(np.minimum(decay, 700, out=decay), out=decay), 1, out=decay)
                x = x @ layer[own][..., :-1, :]
                x += layer[own][..., -1:, :]
            outputs[own] = x
        return outputs

    @cached_property
    def _layers(self) -> list[Floats]:
        return [layer.astype(np.float64, copy=False) for layer in self.layers]


@dataclass(frozen=True)
class TorchNetwork(Plain):
    """One of the libraries' single models, with `n_draws` draws from `seed`, or None: the means."""

    blueprint: Blueprint
    state: Arrays
    knots: Floats
    n_draws: int | None
    seed: int

    def outputs(self, rows: Rows) -> Floats:
        return self._thawed(_fill_gaps(rows.numbers, 1), rows.codes)

    @cached_property
    def _thawed(self) -> Any:
        from priorflow.members.networks.freezing import Thawed

        return Thawed(self)


@dataclass(frozen=True)
class FrozenNetworks(Predictor):
    """The members of all `bodies`, in their order, with the same number of draws each."""

    bodies: list[DrawnMlps | TorchNetwork]
    outputs: Outputs
    pooling: Pooling

    def components(self, rows: Rows) -> Components:
        params = np.concatenate([body.outputs(rows) for body in self.bodies], 1)
        components, owners = drawn_components(self.outputs, params)
        return self.pooling.apply(components, owners, components.draw)


def drawn_components(outputs: Outputs, params: Floats) -> tuple[Components, Indices]:
    """The components of `params`, (S, M, B, P), each member's weighing one, and their members."""
    n_draws, n_members = params.shape[:2]
    components = outputs.components(params.reshape(-1, *params.shape[2:]))
    log_weight = components.log_weight - np.log(n_draws)
    return replace(components, log_weight=log_weight), components.draw % n_members


def _fill_gaps(numbers: Any, n_members: int) -> Floats:
    """(1 or M, B, F). Each member guesses its own value for a gap that training never showed.

    The members then disagree as far as the missing value matters.
    """
    numbers = numbers.astype(np.float64)[None]
    if not np.isnan(numbers).any():
        return numbers
    ranks = np.arange(n_members)[:, None, None] + 3 * np.arange(numbers.shape[-1])
    return np.where(np.isnan(numbers), ndtri((ranks % n_members + 0.5) / n_members), numbers)


def _along_lines(numbers: Floats, knots: Floats, heights: Floats) -> Floats:
    """(S, M, B, F, width): the broken lines' heights at `numbers`; flat beyond the outer knots."""
    numbers, columns = np.minimum(numbers, knots[:, -1]), np.arange(len(knots))
    above = np.stack([own.searchsorted(numbers[..., i]) for i, own in enumerate(knots)], -1)
    below = np.maximum(above - 1, 0)
    low, high = (knots[columns, at].astype(np.float64) for at in (below, above))
    along = ((numbers - low) / np.maximum(high - low, 1e-30) * (high > low))[..., None]
    members = np.arange(heights.shape[1])[:, None, None]
    left, right = (heights[:, members, columns, at] for at in (below, above))
    return left * (1 - along) + right * along
