"""The known inputs and the calendar, as the terms of a regression."""

from dataclasses import dataclass, replace

import numpy as np

from priorflow.panels.clock import Clock
from priorflow.panels.encoder import PanelRows
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.columns import NumberColumn
from priorflow.table.encoder import Encoder
from priorflow.table.rows import Rows

_ROWS_FOR_THE_KNOTS, _PIECES = 20_000, 7
_SKEWED = 3.0  # the largest value over the smallest, from which a logarithm is no straight line


@dataclass(frozen=True)
class Design(Plain, tag="panel.design"):
    """Each number as a line, a logarithm and a broken line; each level's flag; the calendar; and
    the products of pairs among the `most_paired` first numbers and small sets of levels.

    A number is held within its `limits`, (2, F), and a gap takes its value in `fills`. Adding its
    one of the `zeros` gives a multiple of the user's value, if that is to have a logarithm, which
    is otherwise infinite. The terms are standardised by `centres` and `sds`. Each rises with
    its number, so its slope keeps to that number's one of the `signs`, unless that is zero.
    """

    clock: Clock
    limits: Floats
    fills: Floats
    zeros: Floats
    knots: list[Floats]
    signs: Floats
    centres: Floats
    sds: Floats
    most_paired: int = 10

    @classmethod
    def fit(
        cls, encoder: Encoder, clock: Clock, rows: Rows, directions: dict[str, int]
    ) -> "Design":
        inputs, _, steps, _ = PanelRows.of(rows)
        clock = clock.within(int(np.ptp(steps)))
        some = np.random.default_rng(0).permutation(len(inputs))[:_ROWS_FOR_THE_KNOTS]
        numbers = inputs.straight().astype(np.float64)
        low, high, zeros = numbers.min(0), numbers.max(0), np.full(numbers.shape[1], np.inf)
        for column in encoder.columns:
            if type(column) is NumberColumn and column.scalings:
                scaling, slot = column.scalings["value"], encoder.position(column.name)
                zero = scaling.centre / scaling.width
                if 1e-5 < _SKEWED * (low[slot] + zero) < high[slot] + zero:
                    zeros[slot] = zero
        levels = np.linspace(0.01, 0.99, _PIECES + 1)
        knots = [np.unique(np.quantile(own, levels, method="lower")) for own in numbers[some].T]
        # A number with a logarithm stays above a quarter of its least value.
        floors = np.where(np.isinf(zeros), -np.inf, low / 4 - 0.75 * zeros)
        limits = np.stack([np.maximum(2 * low - high, floors), 2 * high - low])
        signs = np.array([directions.get(name or "", 0.0) for name in encoder.sources[: len(low)]])
        fills = np.median(numbers[some], 0)
        raw = cls(clock, limits, fills, zeros, knots, signs, centres=np.zeros(1), sds=np.ones(1))
        terms = raw.terms(inputs.take(some), steps[some])
        # A rare flag keeps a small variance, and so is not taken to have a huge effect.
        return replace(raw, centres=terms.mean(0), sds=np.maximum(terms.std(0), 0.2))

    def terms(self, inputs: Rows, steps: Indices) -> Floats:
        """(N, P)."""
        return (np.hstack([own for own, _ in self.groups(inputs, steps)]) - self.centres) / self.sds

    def groups(self, inputs: Rows, steps: Indices) -> list[tuple[Floats, int]]:
        """Terms that share a prior, (N, k), with their number's slot or -1. Plain ones lead."""
        numbers = inputs.straight().astype(np.float64)
        numbers = np.where(np.isnan(numbers), self.fills, numbers).clip(*self.limits)
        lines, bends = [], []
        for slot, own in enumerate(numbers.T):
            zero, knots = self.zeros[slot], self.knots[slot]
            lines.append((own[:, None], slot))
            if np.isfinite(zero):
                lines.append((np.log(own + zero)[:, None], slot))
            if len(knots) > 2:
                bends.append((((own[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1), slot))
        flags, columns = inputs.flags()
        levels = [(flags[:, columns == column], -1) for column in np.unique(columns)]
        calendar = [(group, -1) for group in self.clock.features(steps)]
        few = [group for group in levels if group[0].shape[1] <= 4]
        many = [group for group in levels if group[0].shape[1] > 4]
        plain = [*numbers.T[self.signs == 0], *(own[:, -1] - 0.5 for own, _ in few)]
        paired = np.array(plain[: self.most_paired]).T
        products = [(paired[:, [i]] * paired[:, :i], -1) for i in range(1, paired.shape[-1])]
        # A number's slope may also depend on a level, where there are not too many.
        several = [own for own, _ in levels if 2 < own.shape[1] <= self.most_paired + 2]
        free = numbers.T[self.signs == 0][: self.most_paired // 2]
        products += [(own * number[:, None], -1) for own in several[:3] for number in free]
        return [*lines, *few, *calendar, *many, *bends, *products]
