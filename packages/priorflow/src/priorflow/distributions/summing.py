"""How a model adds up rows, and draws them together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorflow.distributions.distribution import Distribution
from priorflow.distributions.sharing import (
    SharedDraws,
    SharedMoments,
    Sharing,
    Structured,
    in_order_of,
)
from priorflow.distributions.total import Curve, Outcomes, Simulated, Total
from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows


class Addends(NamedTuple):
    """Rows, their distributions in `blocks`, and what outcomes they can have."""

    rows: Rows
    blocks: Callable[[], Iterable[tuple[slice, Distribution]]]
    sharing: Sharing | Structured | None
    extremes: Floats
    grid_step: float | None


@dataclass(frozen=True)
class Summing(Plain, tag="totals"):
    """A total is a curve with its four moments, or is simulated where they say too little.

    A simulation takes about `n_values` values, in a number of draws within `draws_of_a_total`.
    """

    n_values: int = 2_000_000
    draws_of_a_total: tuple[int, int] = (1000, 3000)
    fewest_joint_draws: int = 400
    draws_in_a_tail: int = 30
    share_in_a_tail: float = 0.01
    # For the rows' skews and kurtoses.
    draws_a_row: tuple[int, int] = (32, 400)
    fewest_values: int = 20_000
    # Beyond these, there is no curve.
    fewest_rows: int = 6
    largest_skew: float = 2.5
    largest_kurtosis: float = 15.0
    share_at_a_bound: float = 0.02

    def total(self, addends: Addends, factors: Floats, rng: np.random.Generator) -> Total:
        """Of the rows times their `factors`, (N,)."""
        rows = addends.rows
        n_draws = np.clip(self.n_values // max(1, len(rows)), *self.draws_a_row)
        n_draws = max(n_draws, self.fewest_values // max(len(rows), 10))
        sharing, correlations = addends.sharing, None
        if isinstance(sharing, Structured):
            correlations = sharing.correlations(rows) if len(rows) else None
            sharing = None
        moments = SharedMoments(sharing, rows.groups, factors, n_draws)
        for block, distribution in addends.blocks():
            moments.add(distribution, rows.take(block), block)
        std, skew, kurtosis, n_rows = moments.result(correlations)
        outcomes = _outcomes(addends, factors, moments.totals)
        is_mild = abs(skew) < self.largest_skew and kurtosis < self.largest_kurtosis
        is_piled_up = np.isin(moments.totals, outcomes[:2]).mean() > self.share_at_a_bound
        if is_mild and not is_piled_up and n_rows >= self.fewest_rows:
            return Total(moments.mean, std, Curve(moments.mean, std, skew, kurtosis), outcomes)
        totals = self.drawn_totals(addends, factors, rng)
        n_outer = max(self.draws_in_a_tail, int(self.share_in_a_tail * len(totals)))
        return Total(moments.mean, std, Simulated(totals, outcomes.step, n_outer), outcomes)

    def drawn_totals(self, addends: Addends, factors: Floats, rng: np.random.Generator) -> Floats:
        n_draws = int(np.clip(self.n_values // max(1, len(factors)), *self.draws_of_a_total))
        draws = self.joint_draws(addends, n_draws, rng)
        return sum((values @ factors[block] for block, values in draws), np.zeros(n_draws))

    def joint_draws(
        self, addends: Addends, n: int, rng: np.random.Generator
    ) -> Iterator[tuple[slice, Floats]]:
        """(n, B) for each block."""
        rows = addends.rows
        sharing, n_draws = addends.sharing, max(n, self.fewest_joint_draws)
        if not isinstance(sharing, Structured):
            draws = SharedDraws(sharing, rows.groups, n_draws, rng)
            for block, distribution in addends.blocks():
                yield block, draws.of(distribution, rows.take(block), block)[:n]
        elif len(rows):
            scores = sharing.correlations(rows).draws(n_draws, rng)
            for block, distribution in addends.blocks():
                yield block, in_order_of(distribution.sample(n_draws, rng), scores[:, block])[:n]


def _outcomes(addends: Addends, factors: Floats, examples: Floats) -> Outcomes:
    factors = factors[factors != 0]
    step = (addends.grid_step or 0.0) * float(np.abs(factors).min(initial=np.inf))
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = (examples - examples[0]) / step
    is_on_a_grid = 0 < step < np.inf and np.allclose(steps, steps.round(), 0, 1e-6)
    low, high = np.sort(np.outer(factors, addends.extremes)).sum(0)
    return Outcomes(low, high, step if is_on_a_grid else 0.0, examples[0])
