"""Trained networks as arrays of weight draws, and their forward pass in NumPy."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import ndtri

from priorflow.distributions.components import Components
from priorflow.distributions.predictor import Pooling, Predictor
from priorflow.members.networks.blueprint import Blueprint
from priorflow.members.networks.outputs import Outputs
from priorflow.optional import needing_torch
from priorflow.plain import Arrays, Floats, Indices, Plain
from priorflow.table.rows import Rows

_FEW_ROWS = 32


@dataclass(frozen=True)
class DrawnMlps(Plain, tag="networks.draws"):
    """The `EnsembleWeights` of a `bayes.BayesianEnsemble`: S draws of M members."""

    layers: list[Floats]  # (S, M, inputs + 1, outputs), with the bias last
    waves: tuple[Floats, Floats, Floats] | None  # rates and phases, (M, F, waves, 1), and their mix
    lines: tuple[Floats, Floats] | None  # knots, (F, G), and heights, (S, M, F, G, width)
    levels: Floats | None  # (S, M, ·, width): each column's unseen level, then all known ones

    def outputs(self, rows: Rows) -> Floats:
        """(S, M, B, P), in float64, where rounding no longer ties a row to its batch."""
        shape, inputs = self.layers[0].shape[:2], self._inputs(rows)
        outputs = np.empty((*shape, self.layers[-1].shape[-1], len(rows)))
        # Many rows go a draw and a member at a time, so that they stay in the cache.
        is_batched = len(rows) <= _FEW_ROWS
        first, *hidden = (
            np.ones((*shape * is_batched, layer.shape[-1], len(rows))) for layer in self._layers
        )
        with np.errstate(over="ignore"):
            for own in [(...,)] if is_batched else np.ndindex(shape):
                x = first
                np.concatenate([part[own] for part in inputs], -2, x[..., :-1, :])
                for layer, following in zip(self._layers, hidden, strict=False):
                    units = np.matmul(layer[own], x, following[..., :-1, :])
                    decay = np.exp(units)
                    decay += 1
                    units /= decay
                    x = following
                np.matmul(self._layers[-1][own], x, outputs[own])
        return outputs.swapaxes(2, 3)

    def _inputs(self, rows: Rows) -> list[Floats]:
        """The first layer's inputs in parts, (S, M, ·, B) each."""
        n_draws, n_members = self.layers[0].shape[:2]
        numbers = np.ascontiguousarray(_fill_gaps(rows.numbers, n_members).swapaxes(1, 2))
        parts = [numbers]
        if self.waves is not None:
            rates, phases, mix = self.waves
            # No sum is taken here, so the weights' own precision gives a row the same in any batch.
            angles = rates * numbers[:, :, None].astype(rates.dtype)
            angles += phases
            waves = np.sin(angles, out=angles).astype(np.float64, copy=False)
            parts.append((mix.astype(np.float64) @ waves).reshape(n_members, -1, len(rows)))
        if self.lines is not None:
            heights = _along_lines(numbers, *self.lines)
            parts.append(heights.reshape(n_draws, n_members, -1, len(rows)))
        if self.levels is not None:
            n_columns = len(rows.n_levels)
            starts = n_columns - 1 + np.cumsum([0, *rows.n_levels[:-1]])
            ids = np.where(rows.codes > 0, rows.codes + starts, np.arange(n_columns))
            embedded = self.levels.take(ids, 2).reshape(n_draws, n_members, len(rows), -1)
            parts.append(embedded.swapaxes(2, 3))
        return [np.broadcast_to(part, (n_draws, n_members, *part.shape[-2:])) for part in parts]

    @cached_property
    def _layers(self) -> list[Floats]:
        """(S, M, outputs, inputs + 1). Hidden units are negated, which saves SiLU a pass."""
        layers = [np.array(layer.swapaxes(2, 3), np.float64, order="C") for layer in self.layers]
        for before, after in pairwise(layers):
            before *= -1
            after[..., :-1] *= -1
        return layers


@dataclass(frozen=True)
class TorchNetwork(Plain, tag="networks.module"):
    """One of the libraries' single models, with `n_draws` draws from `seed`, or None: the means.

    `draws`, (n_draws, ...) by a parameter's name, replace those of the variational posterior.
    If `is_linearised`, they act through the network's first-order expansion around `state`.
    """

    blueprint: Blueprint
    state: Arrays
    knots: Floats
    n_draws: int | None
    seed: int
    draws: Arrays = field(default_factory=dict)
    is_linearised: bool = False

    def outputs(self, rows: Rows) -> Floats:
        return self._thawed(_fill_gaps(rows.numbers, 1), rows.codes)

    @cached_property
    def _thawed(self) -> Any:
        with needing_torch("this kind of model"):
            from priorflow.members.networks.bodies import Thawed

        return Thawed(**self.contents())


@dataclass(frozen=True)
class FrozenNetworks(Predictor, tag="networks"):
    """The members of all `bodies`, in their order, with the same number of draws each."""

    bodies: list[DrawnMlps | TorchNetwork]
    outputs: Outputs
    pooling: Pooling

    def components(self, rows: Rows) -> Components:
        params = np.concatenate([body.outputs(rows) for body in self.bodies], 1)
        components, owners = drawn_components(self.outputs, params)
        return self.pooling.apply(components, owners)


def drawn_components(outputs: Outputs, params: Floats) -> tuple[Components, Indices]:
    """The components of `params`, (S, M, B, P), each member's weighing one, and their members."""
    n_draws, n_members = params.shape[:2]
    components = outputs.components(params.reshape(-1, *params.shape[2:]))
    components = replace(components, log_weight=components.log_weight - np.log(n_draws))
    if outputs.smoothing:
        components = _smoothed(components, outputs.smoothing)
    return components, components.draw % n_members


def _smoothed(draws: Components, share: float) -> Components:
    """One model's `draws`, pulled together and widened, which keeps their variance."""
    departures = draws.departures(draws.draw)
    between = draws.mean_of(departures**2)
    return draws.drifted((np.sqrt(1 - share) - 1) * departures, share * between)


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
    """(S, M, F, width, B): the broken lines' heights at `numbers`, (1 or M, F, B).

    They are flat beyond the outer knots.
    """
    if len(numbers) > 1:
        each = (_along_lines(own[None], knots, heights[:, [m]]) for m, own in enumerate(numbers))
        return np.concatenate(list(each), 1)
    numbers = np.minimum(numbers[0], knots[:, -1:])
    above = np.stack([own.searchsorted(x) for own, x in zip(knots, numbers, strict=True)])
    starts, width = np.arange(len(knots))[:, None] * knots.shape[1], heights.shape[-1]
    below, above = np.maximum(above - 1, 0) + starts, above + starts
    low, high = (knots.take(at).astype(np.float64) for at in (below, above))
    along = (numbers - low) / np.maximum(high - low, 1e-30) * (high > low)
    table, offsets = heights.reshape(*heights.shape[:2], -1), np.arange(width)[:, None]
    left, right = (table.take(at[:, None] * width + offsets, 2) for at in (below, above))
    right -= left
    right *= along[:, None].astype(right.dtype)
    return np.add(left, right, out=left)
