"""A count of events over an exposure."""

from typing import Any

import numpy as np

from priorflow.distributions.counts import CountDistribution
from priorflow.distributions.forecasts import CountForecast, SteadyCounts
from priorflow.likelihoods.counts import Counts
from priorflow.outcomes.atoms import FEWEST_OTHER_ROWS
from priorflow.outcomes.balance import Ledger, balanced
from priorflow.outcomes.base import Observations, Outcome
from priorflow.outcomes.steadiness import fit_steadiness
from priorflow.plain import Floats
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Sample
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed
from priorflow.target.target import detect_grid_step

_SMALL_COUNT = 10
_ROUNDS_FOR_OPEN_COUNTS = 30


class CountsOverExposure(Outcome):
    name = "counts"

    def suits(self, seen: Observations) -> bool:
        """Whole numbers, unless they are sums of money that start far above their zeros."""
        if seen.sample.rows.exposure is None:
            return False
        y = seen.low[seen.sample.training]
        if np.count_nonzero(y) < FEWEST_OTHER_ROWS:
            raise ValueError(f"exposure needs at least {FEWEST_OTHER_ROWS} rows above zero")
        if seen.grid not in ("auto", 1) or (y != np.round(y)).any():
            return False
        starts_low = np.quantile(y[y > 0], 0.1) <= _SMALL_COUNT
        return bool(seen.grid == 1 or starts_low or (y.all() and detect_grid_step(y) == 1))

    def learn(self, learner: Learner, seen: Observations) -> CountForecast:
        if (seen.low != np.round(seen.low)).any():
            raise ValueError("the training targets are counts, but a validation target is not")
        return learn_counts(learner, seen.sample, seen.low, seen.low)


def learn_counts(learner: Learner, sample: Sample, low: Floats, high: Floats) -> CountForecast:
    """A `high` of inf stands for one event or more. Such counts are the events of an amount."""
    exposure, weights, own = sample.rows.exposure, sample.weights, sample.training
    assert exposure is not None
    is_open, counts, rate = np.isinf(high), low, 0.0
    of_events = bool(is_open.any())
    for _ in range(_ROUNDS_FOR_OPEN_COUNTS if of_events else 1):
        rate = float(weights[own] @ counts[own] / (weights[own] @ exposure[own]))
        counts = np.where(is_open, rate * exposure / -np.expm1(-rate * exposure), low)
    observed = Observed(low, high, np.zeros(len(low)), counts / (rate * exposure), rate * exposure)
    predictor = learner.learn(sample, sample.examples(observed, Counts()), of_events=of_events)
    fit = learner.last_fit
    steadiness = fit_steadiness(fit, low, exposure) if fit and not of_events else None

    def means(rates: Any, rows: Rows) -> Floats:
        assert rows.exposure is not None
        if steadiness is not None:
            return steadiness.distribution(rates, rate * rows.exposure, rows.exposure).means
        dist = CountDistribution(rates, rate * rows.exposure)
        return rates.mean_of(dist.chances_of_some() if of_events else dist.means)

    ledger = Ledger.of(sample, low)
    shifted = balanced(predictor, ledger, means, low, 1 / ledger.mean_of(counts))
    return SteadyCounts(shifted, rate, steadiness) if steadiness else CountForecast(shifted, rate)
