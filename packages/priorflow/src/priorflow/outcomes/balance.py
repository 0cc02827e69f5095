"""The last step of a fit: a shift that makes its means add up to the training rows' total.

The likelihood does not ensure that. It hardly feels a long tail, and the stack is calibrated on
held-out rows, before its members learn again from all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from priorflow.distributions.pooling import base_rate_bias
from priorflow.distributions.predictor import Predictor, Shifted, row_blocks
from priorflow.likelihoods.weights import effective_rows, trimmed
from priorflow.plain import Floats, Indices
from priorflow.stack.fitting import Fit
from priorflow.stack.sample import Sample
from priorflow.table.rows import Rows
from priorflow.target.target import Target

_MOST_ROWS, _MOST_ROWS_IN_HASTE = 30_000, 3000
_LARGEST_SHIFT, _TOLERANCE = 2.0, 1e-3
_DEAREST_SHIFT = 0.08  # in nats a row: for a normal, 0.4 sds, at which 90% ranges still hold 87%


@dataclass(frozen=True)
class Ledger:
    """Some of a sample's own `rows`, at `positions`, whose `weights` let them stand for all."""

    rows: Rows
    positions: Indices
    weights: Floats
    all_weights: Floats

    @classmethod
    def of(cls, sample: Sample, y: np.ndarray) -> "Ledger":
        """A large table's rows are drawn evenly along the sorted `y`, (N,), by their weights."""
        weights = sample.own_weights / sample.own_weights.sum()
        most_rows = _MOST_ROWS if sample.budget.left else _MOST_ROWS_IN_HASTE
        positions, shares = np.arange(len(weights)), weights
        if len(weights) > most_rows:
            order = np.argsort(y[: len(weights)], kind="stable")
            levels = (np.arange(most_rows) + 0.5) / most_rows
            drawn = order[np.searchsorted(weights[order].cumsum(), levels)]
            positions, counts = np.unique(drawn, return_counts=True)
            shares = counts / most_rows
        return cls(sample.rows.take(positions), positions, shares, weights)

    def mean_of(self, y: Floats) -> float:
        """Over all the sample's own rows."""
        return float(self.all_weights @ y[: len(self.all_weights)])

    @property
    def excess_variance(self) -> float:
        """What heavy rows add to the variance of the mean, beyond what the members felt."""
        given, felt = effective_rows(self.all_weights), effective_rows(trimmed(self.all_weights))
        return 0.0 if np.isclose(given, felt) else 1 / given - 1 / felt


def with_base_rates(predictor: Predictor, ledger: Ledger, labels: Indices) -> Predictor:
    """`predictor` of classes, shifted so that its mean probabilities are the `labels`' shares."""
    logits = predictor.joined(ledger.rows)
    own = labels[: len(ledger.all_weights)]
    shares = np.bincount(own, ledger.all_weights, logits.loc.shape[-1])
    return Shifted(predictor, base_rate_bias(logits, ledger.weights, shares, 0.01 / len(own)))


def balanced(
    predictor: Predictor,
    ledger: Ledger,
    means: Callable[[Any, Rows], Floats],
    y: Floats,
    noise: float,
    factors: Floats | float = 1.0,
    target: Target | None = None,
) -> Shifted:
    """`predictor`, shifted so that its `means`, times the rows' `factors`, match `y`, (N,).

    `noise` is the variance of a shift that one row alone would give.
    """
    unshifted = Shifted(predictor, 0.0, noise * ledger.excess_variance, in_sds=True)
    answers: Any = [(rows, unshifted.components(rows)) for _, rows in row_blocks(ledger.rows)]
    weights = ledger.weights * factors
    if target is not None and target.is_transformed and target.end_bins is None:
        # A total that spans decades rests on its few largest rows, so it says little of the rest.
        sds = np.concatenate([answer.sds_in_units(target) for _, answer in answers]) + 1e-300
        full_sd = float(np.average(sds, weights=weights * sds / sds.max()))
        unshifted = replace(unshifted, target=target, full_sd=full_sd)

    def excess(shift: float) -> float:
        moved = replace(unshifted, shift=shift).moved
        each = [means(moved(components), rows) for rows, components in answers]
        return float(weights @ np.concatenate(each)) - ledger.mean_of(y)

    return replace(unshifted, shift=_root(excess))


def held_back(shifted: Shifted, fit: Fit) -> Shifted:
    """`shifted`, with only as much of its shift as the `fit`'s held-out rows can bear.

    Where amounts are known far better than the total is, ranges that hold matter more than it.
    """
    bearable = fit.held_out.nll(fit.answers) + _DEAREST_SHIFT
    while fit.held_out.nll(shifted.moved(fit.answers)) > bearable:
        shifted = replace(shifted, shift=0.7 * shifted.shift)
    return shifted


def _root(rising: Callable[[float], float]) -> float:
    """Where a function crosses zero, or else comes nearest to it."""
    known: dict[float, float] = {}

    def excess(shift: float) -> float:
        if shift not in known:
            known[shift] = rising(shift)
        return known[shift]

    # A pass over all rows is dear, and the shift is small: secant steps mostly need three.
    last, shift = 0.0, -np.sign(excess(0.0)) * 0.01
    while np.sign(excess(shift)) * np.sign(excess(last)) > 0:
        slope = (excess(shift) - excess(last)) / (shift - last)
        if slope <= 0 or abs(shift) >= _LARGEST_SHIFT:
            return min(known, key=lambda each: abs(known[each]))
        last, shift = shift, shift - excess(shift) / slope
        shift = float(np.clip(shift, -_LARGEST_SHIFT, _LARGEST_SHIFT))
        if abs(shift - last) < _TOLERANCE:
            return shift
    return float(brentq(excess, last, shift, xtol=_TOLERANCE / 10)) if shift else 0.0
