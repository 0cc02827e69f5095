"""The masked model of whole rows: its density, draws, filled gaps and odd cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import expit, logit

from bayes.seeding import SeededBuilding
from priorflow.density.cells import Cells, Sheet
from priorflow.density.layout import Layout, Mask
from priorflow.density.masked import Answer, MaskedNetwork
from priorflow.density.variables import Labels, Numbers
from priorflow.plain import Arrays, Floats, Indices, Plain

_BLOCK_CELLS = 2**17


@dataclass(frozen=True)
class Chain(Plain, tag="density.chain"):
    """A row's probability is the product of its cells', each given those before it in the chain.

    Throughout, `values` and the masks are (N, D). A cell that is not known is left out.
    """

    layout: Layout
    sizes: dict[str, int]
    weights: Arrays
    most_redraws: int = 30

    def log_prob(self, values: Floats, is_known: Mask) -> Floats:
        """(N,): of each row's values, which for a number means its step of the lattice."""
        log_probs, leak = np.zeros(len(values)), 1 / (self.layout.n_rows + 1)
        for block, sheet in self._sheets(values):
            cells, is_seen = sheet.cells, np.zeros_like(is_known[block])
            for column in self.layout.chain:
                answer = self._answer(cells, is_seen, column)
                # The rules held in every training row, so one more row in as many may break them.
                kept = (1 - leak) * answer.allows(cells).double() / answer.total()
                leaked = leak / self.network.without_rules(answer).total()
                own = (answer.log_weight_of(cells) + (kept + leaked).log())[:, 0].numpy()
                log_probs[block] += np.where(is_known[block, column], own, 0.0)
                is_seen[:, column] = is_known[block, column]
        return log_probs

    def draw(
        self, values: Floats, is_known: Mask, rng: np.random.Generator, *, as_fillings: bool = False
    ) -> Floats:
        """`values` with the other cells drawn. Fillings are no gaps, and no made-up labels."""

        def choose(cell: _CellDistribution) -> Floats:
            return (cell.as_filling() if as_fillings else cell).draw(rng)

        drawn, rows = values.copy(), np.arange(len(values))
        allowed = self.layout.n_breaches(values, is_known)
        # A cell can leave a later one no value that keeps all the rules.
        for _ in range(self.most_redraws):
            drawn[rows] = self._fill(values[rows], is_known[rows], choose)
            n_breaches = self.layout.n_breaches(drawn[rows], np.ones_like(is_known[rows]))
            if not len(rows := rows[n_breaches > allowed[rows]]):
                break
        return drawn

    def typical(self, values: Floats, is_known: Mask) -> Floats:
        """`values` with each other cell's median or likeliest label, given the known cells."""
        return self._fill(values, is_known, lambda c: c.as_filling().typical(), sees_fillings=False)

    def surprises(self, values: Floats, is_known: Mask) -> Floats:
        """(N, D): −log₁₀ of the chance of a cell as extreme, alone or given the rest of its row."""
        tails, leak = np.ones(values.shape), 1 / (self.layout.n_rows + 1)
        for block, sheet in self._sheets(values):
            rows = np.arange(len(sheet.values))
            for column in range(values.shape[1]):
                others = is_known[block] & (np.arange(values.shape[1]) != column)
                for is_seen in (others, np.zeros_like(others)):
                    answer = self._answer(sheet.cells, is_seen, column)
                    kept, leaked = (
                        _CellDistribution(self, sheet, rows, column, own).tail()
                        for own in (answer, self.network.without_rules(answer))
                    )
                    tail = (1 - leak) * kept + leak * leaked
                    tails[block, column] = np.minimum(tails[block, column], tail)
        return -np.log10(np.where(is_known, tails, leak).clip(1e-300)) + 0.0

    @cached_property
    def network(self) -> MaskedNetwork:
        """In float64, in which rounding does not tie a row's answer to its block."""
        with SeededBuilding():
            network = MaskedNetwork(self.layout, **self.sizes).double()
        network.load_state_dict({name: torch.tensor(a) for name, a in self.weights.items()})
        return network.eval().requires_grad_(False)

    def _fill(
        self,
        values: Floats,
        is_known: Mask,
        choose: Callable[["_CellDistribution"], Floats],
        sees_fillings: bool = True,
    ) -> Floats:
        filled = values.copy()
        for block, sheet in self._sheets(np.where(is_known, values, np.nan)):
            is_settled = is_known[block].copy()
            is_seen = is_settled if sees_fillings else is_known[block]
            for column in self.layout.chain:
                if len(rows := np.flatnonzero(~is_settled[:, column])):
                    cells = sheet.cells.take(rows)
                    answer = self._answer(cells, is_seen[rows], column, is_settled[rows])
                    cell = _CellDistribution(self, sheet, rows, column, answer)
                    sheet.write(rows, column, choose(cell))
                    is_settled[rows, column] = True
            filled[block] = sheet.values
        return filled

    def _answer(
        self, cells: Cells, is_seen: Mask, column: int, is_settled: Mask | None = None
    ) -> Answer:
        settled = None if is_settled is None else torch.from_numpy(is_settled)
        return self.network(cells, torch.from_numpy(is_seen), slice(column, column + 1), settled)

    def _sheets(self, values: Floats) -> Iterator[tuple[slice, Sheet]]:
        size = max(_BLOCK_CELLS // (values.shape[1] + 50), 1)
        for start in range(0, len(values), size):
            block = slice(start, start + size)
            yield block, Sheet(self.layout, values[block])


class _CellDistribution:
    """One column's distribution in some `rows` of a sheet."""

    def __init__(
        self, chain: Chain, sheet: Sheet, rows: Indices, column: int, answer: Answer
    ) -> None:
        layout, network = chain.layout, chain.network
        self.variable, self.answer = layout.variables[column], answer
        self.own_score = sheet.cells.score.numpy()[rows, column]
        self.own_low = sheet.cells.low.numpy()[rows, column]
        self.own_high = self.own_low + sheet.cells.width.numpy()[rows, column]
        curves, points = answer.masses()
        self.curves, self.points = curves[:, 0].numpy(), points.numpy()
        self.loc, self.scale = answer.loc[:, 0].numpy(), answer.scale[:, 0].numpy()
        self.floor, self.ceiling = answer.floor.numpy(), answer.ceiling.numpy()
        self.scores = answer.point_scores.numpy()
        levels = layout.level_values[slice(*layout.level_starts[column : column + 2])]
        guesses = sheet.guesses[rows, slice(*network.guess_starts[column : column + 2])]
        if isinstance(self.variable, Numbers):
            guesses = self.variable.margin.snap(guesses)
        self.values = np.hstack([np.broadcast_to(levels, (len(rows), len(levels))), guesses])

    def as_filling(self) -> "_CellDistribution":
        """Without the gap and the rare labels, unless the column has nothing else."""
        self.points = self.points * np.where(np.isnan(self.values), 1e-200, 1.0)
        if isinstance(self.variable, Labels) and self.variable.has_pool:
            self.points = self.points * np.where(self.values == self.variable.levels[-1], 1e-100, 1)
        return self

    def draw(self, rng: np.random.Generator) -> Floats:
        ends = np.hstack([self.points, self.curves]).cumsum(1)
        picks = (ends < rng.random((len(ends), 1)) * ends[:, -1:]).sum(1)
        drawn, is_point = np.empty(len(ends)), picks < self.points.shape[1]
        drawn[is_point] = self.values[is_point, picks[is_point]]
        if isinstance(self.variable, Numbers):
            picked = ~is_point, picks[~is_point] - self.points.shape[1]
            low, high = (self._below(limit)[picked] for limit in (self.floor, self.ceiling))
            scores = self.loc[picked] + self.scale[picked] * logit(rng.uniform(low, high))
            inside = scores.clip(self.floor[~is_point, 0] + 1e-12, self.ceiling[~is_point, 0])
            drawn[~is_point] = self.variable.margin.value(inside, rng)
        return drawn

    def typical(self) -> Floats:
        rows = np.arange(len(self.points))
        if isinstance(self.variable, Labels):
            return self.values[rows, self._of_each_value().argmax(1)]
        half = (self.curves.sum(1) + (self.points * ~np.isnan(self.scores)).sum(1)) / 2
        low, high = np.full((2, len(rows), 1), [[[-40.0]], [[40.0]]])
        for _ in range(40):
            middle = (low + high) / 2
            is_above = (self._up_to(middle) >= half)[:, None]
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        medians = self.variable.margin.value(high[:, 0])
        # A point has a value of its own, which need not be on the lattice.
        is_met = (self.scores > low) & (self.scores <= high) & (self.points > 0)
        medians[is_met.any(1)] = self.values[is_met & (is_met.cumsum(1) == 1)]
        return medians

    def tail(self) -> Floats:
        """Twice the lesser tail of a number; for a label or a gap, all that is no likelier."""
        total = self.curves.sum(1) + self.points.sum(1)
        own = (self.points * self.answer.is_hit.numpy()).sum(1)
        if isinstance(self.variable, Labels):
            is_rarer = self._of_each_value() <= own[:, None] * (1 + 1e-9)
            return (self.points * is_rarer).sum(1) / total
        of_numbers = total - (self.points * np.isnan(self.scores)).sum(1)
        below = self._up_to(np.nan_to_num(self.own_high)[:, None])
        above = self._from(np.nan_to_num(self.own_low)[:, None])
        two_sided = np.minimum(2 * np.minimum(below, above) / np.maximum(of_numbers, 1e-300), 1)
        return np.where(np.isnan(self.own_score), np.minimum(2 * own / total, 1), two_sided)

    def _of_each_value(self) -> Floats:
        """Each point's weight, with that of the guesses of the same value."""
        n_levels = len(self.variable.levels) + self.variable.has_gaps
        sums = self.points.copy()
        for guess in range(n_levels, self.points.shape[1]):
            is_same = self.values == self.values[:, [guess]]
            sums += is_same * (np.arange(sums.shape[1]) != guess) * self.points[:, [guess]]
        return sums

    def _below(self, scores: Floats) -> Floats:
        return expit((scores - self.loc) / self.scale)

    def _up_to(self, scores: Floats) -> Floats:
        inside = self._below(scores.clip(self.floor, self.ceiling)) - self._below(self.floor)
        return self._weight_of(inside, self.scores <= scores)

    def _from(self, scores: Floats) -> Floats:
        start, end = scores.clip(self.floor, self.ceiling), self.ceiling
        inside = expit((self.loc - start) / self.scale) - expit((self.loc - end) / self.scale)
        return self._weight_of(inside, self.scores >= scores)

    def _weight_of(self, shares_of_curves: Floats, points: Mask) -> Floats:
        weights = self.answer.log_weight[:, 0].exp().numpy()
        return (weights * shares_of_curves).sum(1) + (self.points * points).sum(1)
