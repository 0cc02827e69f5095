"""Mixing a flow into the masked model, where the columns are smooth enough for one to help."""

import numpy as np

from priorflow.density.layout import Layout
from priorflow.density.variables import Numbers
from priorflow.plain import Floats

_SHARES = np.array([0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9])
_LEAST_GAIN = 0.01  # in nats a row


def suits_a_flow(layout: Layout) -> bool:
    """Most columns are continuous, and none is computed from others, which a flow would blur."""
    numbers = [variable for variable in layout.variables if isinstance(variable, Numbers)]
    n_smooth = sum(not each.is_discrete for each in numbers)
    is_computed = any(guess.share == 1 for guess in layout.guesses)
    return n_smooth >= max(2, len(layout.variables) / 2) and not is_computed


def mixed(of_chain: Floats, of_flow: Floats, share: float) -> Floats:
    """The log-densities of the mixture in which the flow has this `share`."""
    with np.errstate(divide="ignore"):
        return np.logaddexp(of_chain + np.log1p(-share), of_flow + np.log(share))


def best_share(of_chain: Floats, of_flow: Floats, weights: Floats) -> float:
    """The flow's share under which held-out rows with these log-densities are likeliest."""
    means = np.array([np.average(mixed(of_chain, of_flow, s), weights=weights) for s in _SHARES])
    return float(_SHARES[means.argmax()]) if means.max() - means[0] > _LEAST_GAIN else 0.0
