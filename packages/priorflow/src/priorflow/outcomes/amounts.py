"""A plain number: continuous or on a grid, exact or censored."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.distribution import AmountDistribution
from priorflow.distributions.forecasts import AmountForecast
from priorflow.distributions.predictor import Constant
from priorflow.likelihoods.amounts import Amounts, CensoredAmounts
from priorflow.outcomes.balance import Ledger, balanced, held_back
from priorflow.outcomes.base import Observations, Outcome
from priorflow.plain import Floats
from priorflow.stack.fitting import Fit
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Sample
from priorflow.table.rows import Rows
from priorflow.target.bounds import with_soft_bounds, with_wide_end_bins
from priorflow.target.censoring import known_values, self_consistent
from priorflow.target.target import Target, open_ended

_ROWS_FOR_THE_NOISE = 64
_MOST_LINEAR_ROWS, _ROWS_A_LINEAR_INPUT = 2000, 8


class PlainAmounts(Outcome):
    name = "amounts"
    likelihood: ClassVar[type[Amounts]] = Amounts

    def suits(self, seen: Observations) -> bool:
        return seen.sample.rows.exposure is None

    def learn(self, learner: Learner, seen: Observations) -> AmountForecast:
        amounts = self.unbalanced(learner, seen)
        if seen.is_censored:
            return amounts
        return with_total(amounts, learner.last_fit, Ledger.of(seen.sample, seen.low), seen.low)

    def unbalanced(self, learner: Learner, seen: Observations) -> AmountForecast:
        """As a part of another outcome, which then sees to the total."""
        if seen.is_censored:
            return _from_ranges(learner, seen)
        sample, y = seen.sample, seen.low[seen.sample.training]
        target = Target.fit(y, seen.step_of(y), seen.support, inputs=_linear_inputs(sample))
        target = with_wide_end_bins(target, y)
        examples = sample.examples(target.observe(seen.low), self.likelihood(target))
        predictor, fit = learner.learn(sample, examples), learner.last_fit
        answers: Any = fit.answers if fit else predictor.components(sample.rows.take([0]))
        finished = answers.finished(target)
        target = with_soft_bounds(target, seen.low, lambda z: float(finished.mass_below(z).mean()))
        return AmountForecast(predictor, target)


def with_total(
    amounts: AmountForecast, fit: Fit | None, ledger: Ledger, y: Floats, factors: Any = 1.0
) -> AmountForecast:
    """`amounts`, shifted so that its means, times the ledger's rows' `factors`, match `y`, (N,)."""

    def means(components: Components, rows: Rows) -> Floats:
        # Every node costs a flow's inverse, and a total over many rows needs few.
        nodes = 1024 if getattr(components, "flow", None) is None else 32
        return AmountDistribution(components, amounts.target).moments(nodes).mean

    if isinstance(amounts.predictor, Constant):  # one row then stands for all
        weight = np.sum(ledger.weights * factors, keepdims=True)
        ledger, factors = replace(ledger, rows=ledger.rows.take([0]), weights=weight), 1.0
    some: Any = amounts.predictor.components(ledger.rows.take(slice(_ROWS_FOR_THE_NOISE)))
    noise = float(some.mean_of(some.scale**2).mean())
    shifted = balanced(amounts.predictor, ledger, means, y, noise, factors, amounts.target)
    return replace(amounts, predictor=shifted if fit is None else held_back(shifted, fit))


def _from_ranges(learner: Learner, seen: Observations) -> AmountForecast:
    sample = seen.sample
    low, high = seen.low[sample.training], seen.high[sample.training]
    step = seen.step_of(known_values(low, high)) if (low == high).any() else None
    target = Target.fit(low, step, seen.support, high)
    examples = sample.examples(target.observe(seen.low, seen.high), CensoredAmounts(target))
    middles = self_consistent(*open_ended(examples.observed), examples.weights)[2]
    examples = replace(examples, observed=examples.observed._replace(middle=middles))
    return AmountForecast(learner.learn(sample, examples), target)


def _linear_inputs(sample: Sample) -> Floats | None:
    """The first training rows as a matrix, if they are enough for a plain linear fit."""
    rows = sample.rows.take(slice(min(sample.n_training, _MOST_LINEAR_ROWS)))
    inputs = np.nan_to_num(np.hstack([rows.straight(), rows.flags()[0]]))
    return inputs if len(inputs) >= _ROWS_A_LINEAR_INPUT * inputs.shape[1] else None
