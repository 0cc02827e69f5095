"""The model that ignores the features."""

from dataclasses import dataclass

import numpy as np

from priorflow.distributions.components import Rates
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Constant, ConstantShares, Predictor
from priorflow.members.noise import Dispersion
from priorflow.members.task import Examples
from priorflow.outcome.censoring import self_consistent
from priorflow.outcome.marginal import summarise
from priorflow.outcome.target import open_ended
from priorflow.plain import Floats
from priorflow.table.rows import Rows

_MOST_ROWS = 50_000


@dataclass(frozen=True)
class ConstantRate(Predictor):
    dispersion: Dispersion

    def components(self, rows: Rows) -> Rates:
        return self.dispersion.components(np.ones(len(rows)), None)


def marginal_of(examples: Examples) -> Predictor:
    if examples.n_classes:
        return ConstantShares(examples.shares)
    if examples.is_rate:
        everyone = HeldOut(examples.observed, examples.weights, None)
        some = everyone.take(slice(None, None, len(examples) // _MOST_ROWS + 1))
        return ConstantRate(Dispersion.fit(np.ones(len(some.weights)), some))
    if examples.is_censored:
        return Constant(summarise(*spread_over_ranges(examples)[:2]))
    return Constant(summarise(examples.y, examples.weights))


def spread_over_ranges(examples: Examples) -> tuple[Floats, Floats, Floats]:
    """`self_consistent` of censored examples."""
    return self_consistent(*open_ended(examples.observed), examples.weights)
