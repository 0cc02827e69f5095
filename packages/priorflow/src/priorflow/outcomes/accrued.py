"""An amount that builds up over an exposure, such as the cost of a policy's claims."""

from dataclasses import replace

import numpy as np

from priorflow.distributions.forecasts import Accrued
from priorflow.distributions.pooling import most_probable
from priorflow.distributions.predictor import by_blocks
from priorflow.outcomes.amounts import PlainAmounts, with_total
from priorflow.outcomes.atoms import SHARE_OF_TIME_FOR_EVENTS
from priorflow.outcomes.balance import Ledger
from priorflow.outcomes.base import Observations, Outcome
from priorflow.outcomes.counts import learn_counts
from priorflow.plain import Floats
from priorflow.stack.learner import Learner

_FEWEST_ZEROS = 5


class AccruedAmounts(Outcome):
    """Zero if there is no event, and else the expected number of events times their size."""

    name = "accrued"

    def suits(self, seen: Observations) -> bool:
        return seen.sample.rows.exposure is not None

    def learn(self, learner: Learner, seen: Observations) -> Accrued:
        sample, y = seen.sample, seen.low
        events, units, is_some = None, np.asarray(sample.rows.exposure), np.ones(len(y), bool)
        if np.count_nonzero(y[sample.training] == 0) >= _FEWEST_ZEROS and seen.atoms is not None:
            is_some, hurried = y > 0, sample.sharing_time(SHARE_OF_TIME_FOR_EVENTS)
            fewest, most = is_some.astype(float), np.where(is_some, np.inf, 0)
            events = learn_counts(learner, hurried, fewest, most)
            counts, with_events = events.distribution, sample.rows.take(is_some)
            units = by_blocks(lambda rows: counts(rows).means_given_some(), with_events)
        some, sizes = sample.only(is_some), y[is_some] / units
        # The mean of more units says more.
        weights = some.weights * units
        weighted = replace(some, weights=weights / weights[some.training].mean())
        of_sizes = Observations(weighted, sizes, sizes, (0.0, np.inf), None, None)
        each, ledger = PlainAmounts().unbalanced(learner, of_sizes), Ledger.of(sample, y)
        expected = ledger.rows.exposure
        if events is not None:
            expected = by_blocks(lambda rows: counts(rows).moments().mean, ledger.rows)
        each = with_total(each, learner.last_fit, ledger, y, expected)
        usual = float(np.exp(np.average(np.log(units), weights=weights)))
        if (fit := learner.last_fit) is None:
            return Accrued(events, each, usual, 1.0, 0.0)
        learner.change_units(float(np.average(np.log(units[fit.held]), weights=weights[fit.held])))
        relative, row_weights = units[fit.held] / usual, some.weights[fit.held]

        def log_likelihood(point: Floats) -> float:
            answers = fit.answers.stretched(relative ** -point[0]).finished(each.target)
            return float(answers.log_likelihood(fit.held_out.observed) @ row_weights)

        prior = np.array([0.3]), np.array([0.25])
        (steadying,) = most_probable(log_likelihood, *prior, row_weights.sum())
        return Accrued(events, each, usual, 1.0, float(steadying.clip(0, 0.5)))
