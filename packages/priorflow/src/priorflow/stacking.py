"""Choosing how to pool members, by the likelihood of rows that they were not trained on."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from priorflow.heads.base import Head

# The priors keep a handful of held-out rows from deciding everything.
_PRIOR_ROWS_A_SETTING = 1.0
_PRIOR_SD_OF_LOGS = 0.2
_SPREAD_RANGE = (0.3, 1.5)
_WIDTH_RANGE = (0.5, 4.0)
_MOST_EVALUATIONS = 15


class Pooling(NamedTuple):
    weights: Tensor  # (M,)
    spread: Tensor
    width: Tensor


def member_log_probs(head: Head, outputs: Tensor, cells: Tensor, pooling: Pooling | None) -> Tensor:
    """Each member's log-likelihood of each row, (M, N), from its draws' `outputs`, (S, M, N, P)."""
    n_draws, n_members = outputs.shape[:2]
    params = outputs.flatten(0, 1)
    if pooling is not None:
        weights = pooling.weights.repeat(n_draws) / n_draws
        params = head.pool(params, weights, pooling.spread, pooling.width)
    each = head.log_prob(params, cells).unflatten(0, (n_draws, n_members))
    return each.logsumexp(0) - np.log(n_draws)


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
    weights, _ = stacking_weights(member_log_probs(head, outputs, cells, None), row_weights)

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = outputs.new_tensor(point).requires_grad_()
        with torch.enable_grad():
            each = member_log_probs(head, outputs, cells, Pooling(weights, *logs.exp()))
            log_likelihood = (each + weights.log().unsqueeze(1)).logsumexp(0) @ row_weights
            penalty = (logs / _PRIOR_SD_OF_LOGS).square().sum() / 2
            loss = (penalty - log_likelihood) / row_weights.sum()
            (gradient,) = torch.autograd.grad(loss, logs)
        return float(loss.detach()), gradient.double().cpu().numpy()

    optimum = minimize(
        loss_and_gradient,
        np.zeros(2),
        jac=True,
        method="SLSQP",
        bounds=np.log([_SPREAD_RANGE, _WIDTH_RANGE]),
        options={"maxiter": _MOST_EVALUATIONS, "ftol": 2e-4},
    )
    spread, width = outputs.new_tensor(optimum.x).exp()
    each = member_log_probs(head, outputs, cells, Pooling(weights, spread, width))
    weights, log_probs = stacking_weights(each, row_weights)
    return Pooling(weights, spread.clone(), width.clone()), log_probs
