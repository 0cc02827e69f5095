"""Shares of an answer by column: Shapley values, at a bounded number of predictions a row.

Paths from a few reference rows find how columns act together. So few rows are a rough sample of
each column, which its own effect over all its typical values then corrects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows
from priorflow.table.typical import Typical

Answer = Callable[[Rows], Floats]

_STEPS_A_ROW, _FEWEST_REFERENCES, _MOST_REFERENCES = 128, 8, 32
_POINTS_IN_ALL, _FEWEST_POINTS, _MOST_POINTS = 4096, 8, 64
_CELLS_AT_ONCE = 1_000_000


class Effects(NamedTuple):
    """What each column does on its own, as a mean over reference rows."""

    curves: list[Floats]  # at its typical points, around their mean
    unsteadiness: Floats  # (columns,): the sd of that from one reference row to the next


@dataclass(frozen=True)
class Background(Plain, tag="explanation"):
    """What answers are explained against: typical values, and each output's training mean.

    `picks`, (R, columns), are the typical values of the reference rows. In a table of more than
    `most_steps` columns, a row's strongest take a step each, and the rest go in `n_groups`.
    """

    typical: Typical
    means: Floats
    picks: Indices
    most_steps: int = 24
    n_groups: int = 8
    rows_for_effects: int = 8192
    sampling_error: float = 1 / _MOST_POINTS

    @classmethod
    def fit(cls, rows: Rows, owners: Indices, weights: Floats, outputs: Floats) -> "Background":
        """`outputs`, (N, outputs), are the model's answers for the training `rows`."""
        n_points = np.clip(_POINTS_IN_ALL // (owners.max() + 1), _FEWEST_POINTS, _MOST_POINTS)
        typical = Typical.fit(rows, owners, weights, n_points)
        n_pairs = _STEPS_A_ROW // len(typical.points) // 2
        picks = typical.picks(int(np.clip(2 * n_pairs, _FEWEST_REFERENCES, _MOST_REFERENCES)))
        return cls(typical, np.average(outputs, 0, weights), picks)

    @cached_property
    def references(self) -> Rows:
        return self.typical.layout.with_table(self.typical.table(self.picks))

    def shares(self, answer: Answer, output: int, rows: Rows) -> tuple[float, Floats]:
        """The training mean of `answer`, which gives that `output`, and what each column adds."""
        if output not in self._effects:
            self._effects[output] = _effects(answer, self)
        baseline, shares = float(self.means[output]), np.empty((len(rows), self.picks.shape[1]))
        size = _CELLS_AT_ONCE // (len(self.typical.owners) + self.picks.size) + 1
        for start in range(0, len(rows), size):
            block = slice(start, start + size)
            shares[block] = self._shares(answer, self._effects[output], baseline, rows.take(block))
        return baseline, shares

    @cached_property
    def _effects(self) -> dict[int, Effects]:
        return {}

    def _shares(self, answer: Answer, effects: Effects, baseline: float, rows: Rows) -> Floats:
        typical, ends = self.typical, answer(rows)
        alone = _effects_at(rows, typical, effects)
        steps = _steps(alone, effects.unsteadiness, self.most_steps, self.n_groups)
        is_in = steps[..., None] == np.arange(min(steps.shape[1], self.most_steps))

        # An estimate from each reference row, (N, R, steps). They agree if effects just add up.
        at_references = np.stack([c[p] for c, p in zip(effects.curves, self.picks.T, strict=True)])
        estimates = path_gains(answer, rows, ends, self.references, steps[:, typical.owners])
        estimates += at_references.T @ is_in
        of_steps = estimates.mean(1)

        # The training mean also knows how columns go together. What that leaves open is shared by
        # the steps whose estimates are the least sure.
        variances = estimates.var(1) + self._roughness(effects) @ is_in + 1e-300
        left_open = ends - baseline - of_steps.sum(1)
        of_steps += left_open[:, None] * (variances / variances.sum(1, keepdims=True))

        def over_own_step(values: Floats) -> Floats:
            return np.take_along_axis(np.einsum("nc,ncs->ns", values, is_in), steps, 1)

        sizes = np.abs(alone) + effects.unsteadiness + 1e-300
        surplus = np.take_along_axis(of_steps, steps, 1) - over_own_step(alone)
        return alone + surplus * (sizes / over_own_step(sizes))

    def _roughness(self, effects: Effects) -> Floats:
        """The variance of each column's mean effect: its points are only a sample of a date's."""
        typical = self.typical
        is_sampled = np.bincount(typical.owners, typical.layout.are_numbers()) > 1
        variances = [s @ curve**2 for s, curve in zip(typical.shares, effects.curves, strict=True)]
        return np.array(variances) * np.where(is_sampled, self.sampling_error, 1e-6)


def path_gains(
    answer: Answer, rows: Rows, ends: Floats, references: Rows, steps: Indices
) -> Floats:
    """(N, R, steps): what each step adds, on a way from each reference to the row's answer.

    `steps`, (N, slots), say which slots change together. Half the orders are the others reversed,
    which makes an interaction of two columns come out even.
    """
    n_steps, rng = steps.max(initial=0) + 1, np.random.default_rng(0)
    orders = [rng.permutation(n_steps) for _ in range(len(references) // 2)]
    turns = np.argsort([way for order in orders for way in (order, order[::-1])], 1)
    table, starts = rows.table(), references.table()

    def on_the_way(row: Indices, reference: Indices, turn: Indices) -> Rows:
        has_changed = turns[reference[:, None], steps[row]] <= turn[:, None]
        return rows.with_table(np.where(has_changed, table[row], starts[reference]))

    stops = np.empty((len(rows), len(references), n_steps + 1))
    stops[..., 0], stops[..., -1] = answer(references), ends[:, None]
    stops[..., 1:-1] = _answers(answer, on_the_way, stops[..., 1:-1].shape, table.shape[1])
    return np.take_along_axis(np.diff(stops), turns[None], 2)


def _effects(answer: Answer, background: Background) -> Effects:
    typical, references = background.typical, background.references
    sizes = [len(points) for points in typical.points]
    columns = np.repeat(np.arange(len(sizes)), sizes)
    points = np.concatenate([np.arange(size) for size in sizes])
    starts = references.table()[: max(2, background.rows_for_effects // len(points))]

    def with_one_changed(point: Indices, reference: Indices) -> Rows:
        table = starts[reference]
        for column in np.unique(columns[point]):
            own = np.flatnonzero(columns[point] == column)
            table[own[:, None], typical.slots[column]] = typical.points[column][points[point[own]]]
        return references.with_table(table)

    answers = _answers(answer, with_one_changed, (len(points), len(starts)), starts.shape[1])
    curves, unsteadiness = [], []
    for own, shares in zip(np.split(answers, np.cumsum(sizes)[:-1]), typical.shares, strict=True):
        centred = own - shares @ own
        curves.append(centred.mean(1))
        unsteadiness.append(np.sqrt(shares @ centred.var(1)))
    return Effects(curves, np.array(unsteadiness))


def _answers(
    answer: Answer, rows_at: Callable[..., Rows], shape: tuple[int, ...], n_slots: int
) -> Floats:
    """The answers for a grid of rows, which `rows_at` makes from their indices, some at a time."""
    answers, size = np.empty(np.prod(shape)), min(4096, _CELLS_AT_ONCE // n_slots + 1)
    for start in range(0, len(answers), size):
        cells = np.arange(start, min(start + size, len(answers)))
        answers[cells] = answer(rows_at(*np.unravel_index(cells, shape)))
    return answers.reshape(shape)


def _effects_at(rows: Rows, typical: Typical, effects: Effects) -> Floats:
    """(N, columns): each column's own effect, read off its curve. It only divides up a group."""
    table, are_numbers = np.nan_to_num(rows.table()), rows.are_numbers()
    found = []
    for slots, points, curve in zip(typical.slots, typical.points, effects.curves, strict=True):
        values = table[:, slots]
        distances = np.abs(values[:, None] - points) @ np.where(are_numbers[slots], 1.0, 100.0)
        nearest, second = np.argsort(distances, kind="stable")[:, [0, min(1, len(points) - 1)]].T
        line = points[second] - points[nearest]
        along = ((values - points[nearest]) * line).sum(1) / ((line**2).sum(1) + 1e-12)
        is_a_line = are_numbers[slots].sum() == 1
        rise = curve[second] - curve[nearest]
        found.append(curve[nearest] + is_a_line * along.clip(-8, 1) * rise)
    return np.stack(found, 1)


def _steps(alone: Floats, unsteadiness: Floats, most_steps: int, n_groups: int) -> Indices:
    """(N, columns): each column's step. A group's columns have like effects, so few cancel."""
    n_columns, n_single = alone.shape[1], most_steps - n_groups
    if n_columns <= most_steps:
        return np.broadcast_to(np.arange(n_columns), alone.shape)
    by_strength = np.argsort(-np.hypot(alone, 2 * unsteadiness), kind="stable").argsort()
    is_single = by_strength < n_single
    by_effect = np.argsort(np.where(is_single, np.inf, alone), kind="stable").argsort()
    groups = by_effect * n_groups // (n_columns - n_single)
    return np.where(is_single, n_groups + by_strength, groups)
