"""Telling from held-out rows whether counts are steadier than a negative binomial allows."""

from dataclasses import replace

import numpy as np

from priorflow.distributions.components import Rates
from priorflow.distributions.pooling import most_probable
from priorflow.distributions.steady import Steadiness
from priorflow.plain import Floats
from priorflow.stack.fitting import Fit

_MOST_ROWS = 2500
_GAIN_WORTH_A_CHANGE = 4.0  # nats, over all the rows
# The prior on `Steadiness.shape`, in its order.
_PRIOR_MEANS, _PRIOR_SDS = np.array([-0.3, -4.0, 0.0, 0.0]), np.array([1.5, 2.0, 0.3, 0.3])
_STEADIER = 0.9  # of the predicted variance: with more, and no trials, nothing is to be gained


def fit_steadiness(fit: Fit, counts: Floats, exposure: Floats) -> Steadiness | None:
    """`counts` and `exposure`, (N,), are those of all the fit's rows.

    The exposure is taken as the number of trials if it is whole, and no count exceeds it.
    """
    has_trials = bool((exposure == np.round(exposure)).all() and (counts <= exposure).all())
    some = slice(None, None, len(fit.held) // _MOST_ROWS + 1)
    rates, held_out, held = fit.answers.take(some), fit.held_out.take(some), fit.held[some]
    assert isinstance(rates, Rates)
    usual, weights = held_out.observed.exposure, held_out.weights
    counts, exposure = counts[held], exposure[held]
    means = rates.mean_of(rates.means_and_excess(usual)[0])
    dispersion = weights @ (counts - means) ** 2 / (weights @ means)
    if dispersion > _STEADIER and not has_trials:
        return None
    frailty = float(np.quantile(rates.mean_of(rates.frailty), 0.95))
    start = Steadiness(has_trials, _PRIOR_MEANS, frailty)

    def log_likelihood(shape: Floats) -> float:
        distribution = replace(start, shape=shape).distribution(rates, usual, exposure)
        return float(distribution.log_prob(counts).clip(-50) @ weights)

    sds = _PRIOR_SDS if has_trials else _PRIOR_SDS[:2]
    shape = most_probable(log_likelihood, _PRIOR_MEANS, sds, weights.sum())
    gain = log_likelihood(shape) - rates.log_likelihood(held_out.observed) @ weights
    return replace(start, shape=shape) if gain > _GAIN_WORTH_A_CHANGE else None
