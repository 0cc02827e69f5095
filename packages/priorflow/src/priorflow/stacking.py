"""Choosing how to pool members, by the likelihood of rows that they were not trained on."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from priorflow.heads.base import Head

# The priors keep a handful of held-out rows from deciding everything.
_PRIOR_ROWS_A_SETTING = 1.0
_PRIOR_SD_OF_LOGS = 0.3
_SPREAD_RANGE = (0.3, 1.5)
_WIDTH_RANGE = (0.4, 4.0)
_MOST_EVALUATIONS = 15
# A few outliers can rule the likelihood, and widen every interval. So the coverage of the 90%
# interval counts too, as this many measurements, with an edge made soft enough to have a gradient.
_COVERAGE_WEIGHT = 3.0
_EDGE, _SOFTNESS = 1.645, 0.2


class Pooling(NamedTuple):
    weights: Tensor  # (M,)
    spread: Tensor
    width: Tensor


def member_log_probs(head: Head, outputs: Tensor, cells: Tensor) -> Tensor:
    """Each member's log-likelihood of each row, (M, N), from its draws' `outputs`, (S, M, N, P)."""
    return head.log_prob(outputs, cells).logsumexp(0) - np.log(len(outputs))


def stacking_weights(log_probs: Tensor, row_weights: Tensor) -> tuple[Tensor, Tensor]:
    """The members' most probable weights, (M,), by EM, and the mixture's log-likelihoods, (N,)."""
    best = log_probs.max(0).values
    likelihoods = (log_probs - best).exp()
    weights = likelihoods.new_full((len(likelihoods),), 1 / len(likelihoods))
    for _ in range(50):
        counts = weights * (likelihoods @ (row_weights / (weights @ likelihoods)))
        weights = counts + _PRIOR_ROWS_A_SETTING
        weights = weights / weights.sum()
    return weights, (weights @ likelihoods).log() + best


def fit_pooling(
    head: Head, outputs: Tensor, cells: Tensor, row_weights: Tensor
) -> tuple[Pooling, Tensor]:
    """The pooling that best predicts held-out `cells`, and their log-likelihoods under it.

    This judges a member by what it adds to the rest (stacking: Yao et al. 2018), not by its own
    score: one that is too sure of itself alone is often the most useful in company.
    """
    weights, _ = stacking_weights(member_log_probs(head, outputs, cells), row_weights)
    draw_weights = weights.repeat(len(outputs)) / len(outputs)

    def pooled(spread: Tensor, width: Tensor) -> Tensor:
        return head.pool(outputs.flatten(0, 1), draw_weights, spread, width).view_as(outputs)

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = outputs.new_tensor(point).requires_grad_()
        with torch.enable_grad():
            params = pooled(*logs.exp())
            each = member_log_probs(head, params, cells)
            log_likelihood = (each + weights.log().unsqueeze(1)).logsumexp(0) @ row_weights
            penalty = (logs / _PRIOR_SD_OF_LOGS).square().sum() / 2
            if (cdfs := head.cdf(params, cells)) is not None:
                penalty = penalty + _miscoverage(weights @ cdfs.mean(0), row_weights)
            loss = (penalty - log_likelihood) / row_weights.sum()
            (gradient,) = torch.autograd.grad(loss, logs)
        return float(loss.detach()), gradient.double().cpu().numpy()

    optimum = minimize(
        loss_and_gradient,
        np.zeros(2),
        jac=True,
        method="L-BFGS-B",
        bounds=np.log([_SPREAD_RANGE, _WIDTH_RANGE]),
        options={"maxfun": _MOST_EVALUATIONS, "gtol": 5e-4, "ftol": 1e-6},
    )
    spread, width = outputs.new_tensor(optimum.x).exp()
    each = member_log_probs(head, pooled(spread, width), cells)
    weights, log_probs = stacking_weights(each, row_weights)
    return Pooling(weights, spread.clone(), width.clone()), log_probs


def _miscoverage(cdf_values: Tensor, row_weights: Tensor) -> Tensor:
    """How unlikely, in nats, the rows' share inside the 90% interval is for a calibrated model."""

    def is_inside(levels: Tensor) -> Tensor:
        scores = torch.special.ndtri(levels.clamp(1e-6, 1 - 1e-6))
        return ((_EDGE - scores.abs()) / _SOFTNESS).sigmoid()

    ideal = is_inside(torch.linspace(0.0005, 0.9995, 1000).to(cdf_values))
    excess = (is_inside(cdf_values) - ideal.mean()) @ row_weights
    return _COVERAGE_WEIGHT * excess.square() / (2 * ideal.var() * row_weights.sum())
