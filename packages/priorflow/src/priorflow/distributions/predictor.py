"""Fitted models as plain data that turn rows into components, and pools of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from priorflow.distributions.components import Components, Gaussians, Logits
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows
from priorflow.target.target import Target

# Blocks of rows are sized so that a layer's output for every draw stays near the CPU's cache.
_MOST_ROWS_IN_A_BLOCK = 256
_VALUES_IN_A_BLOCK = 10_000


class Predictor(Plain):
    def components(self, rows: Rows) -> Components:
        """The answer for one block of rows."""
        raise NotImplementedError

    def blocks(self, rows: Rows) -> Iterator[tuple[slice, Any]]:
        return ((block, self.components(part)) for block, part in row_blocks(rows))

    def joined(self, rows: Rows) -> Any:
        """The answer for any number of rows."""
        return Components.join([answer for _, answer in self.blocks(rows)], 1)


@dataclass(frozen=True)
class Pooling(Plain, tag="stack.weights"):
    """How M members are joined: their `weights`, (M,), and a recalibration of the mixture.

    `spread` multiplies their disagreement, or with `moves_draws` that of all their draws, and
    `width` each one's own uncertainty. For classes, `bias`, (classes,), is added to all logits.
    """

    weights: Floats
    spread: float = 1.0
    width: float = 1.0
    bias: Floats | None = None
    moves_draws: bool = True

    def apply(self, components: Components, owners: Indices) -> Components:
        """`owners`, (J,), are the components' members."""
        groups = components.draw if self.moves_draws else owners
        pooled = components.pooled(self.weights[owners], groups, self.spread, self.width)
        return pooled if self.bias is None else replace(pooled, loc=pooled.loc + self.bias)


@dataclass(frozen=True)
class Pool(Predictor, tag="stack"):
    parts: list[Predictor]
    pooling: Pooling

    def components(self, rows: Rows) -> Components:
        components, owners = side_by_side([part.components(rows) for part in self.parts])
        return self.pooling.apply(components, owners)


@dataclass(frozen=True)
class Constant(Predictor, tag="marginal.mixture"):
    """One mixture for every row. `summary` holds each Gaussian's share, centre and sd."""

    summary: list[list[float]]

    def components(self, rows: Rows) -> Gaussians:
        shares, centres, sds = np.array(self.summary).T[..., None].repeat(len(rows), -1)
        draw = np.zeros(len(shares), np.intp)
        return Gaussians(np.log(shares), centres, draw, sds, np.zeros_like(sds))


@dataclass(frozen=True)
class ConstantShares(Predictor, tag="marginal.shares"):
    shares: Floats

    def components(self, rows: Rows) -> Logits:
        return Logits.of(np.log(self.shares)[None].repeat(len(rows), 0))


@dataclass(frozen=True)
class Shifted(Predictor, tag="shift"):
    """Adds `shift` to the centres, logits or log-rates. It is itself uncertain by `variance`.

    With `in_sds` it tilts each row by so many of its own sds, so one that is well known stays put.
    So does one that hardly adds to the total's error: on the `target`'s scale, only a row with the
    `full_sd` or more takes the whole shift.
    """

    predictor: Predictor
    shift: float | Floats
    variance: float = 0.0
    in_sds: bool = False
    target: Target | None = None
    full_sd: float = 1.0
    reach: float = 4.0  # as in `Gaussians.tilted`

    def components(self, rows: Rows) -> Components:
        components = self.predictor.components(rows)
        if self.variance:
            components = components.drifted(np.zeros(len(rows)), np.full(len(rows), self.variance))
        return self.moved(components)

    def moved(self, components: Components) -> Components:
        if not self.in_sds:
            return replace(components, loc=components.loc + self.shift)
        shifts = self.shift
        if self.target is not None:
            sds = cast(Gaussians, components).sds_in_units(self.target)
            shifts = shifts * np.minimum(sds / self.full_sd, 1)
        return components.tilted(shifts, self.reach)


def side_by_side(members: Sequence[Components]) -> tuple[Components, Indices]:
    """The members' components together, and the member that each came from."""
    members = [member.as_one_member() for member in members]
    owners = np.repeat(np.arange(len(members)), [len(member.draw) for member in members])
    return Components.join(members, 0), owners


def block_size(n_columns: int) -> int:
    return max(16, min(_MOST_ROWS_IN_A_BLOCK, _VALUES_IN_A_BLOCK // n_columns))


def row_blocks(rows: Rows) -> Iterator[tuple[slice, Rows]]:
    size = block_size(rows.numbers.shape[1] + rows.codes.shape[1])
    for start in range(0, len(rows), size):
        block = slice(start, start + size)
        yield block, rows.take(block)


def by_blocks(answer: Callable[[Rows], Floats], rows: Rows) -> Floats:
    """The `answer`, (..., B), for any number of rows above zero."""
    return np.concatenate([answer(part) for _, part in row_blocks(rows)], -1)
