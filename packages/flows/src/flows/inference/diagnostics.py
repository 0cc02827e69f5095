"""How far a set of importance weights can be trusted."""

import math

import torch
from torch import Tensor


class InferenceWarning(UserWarning):
    """The answer failed one of its own checks, and may be wrong."""


def log_mean_exp(values: Tensor) -> float:
    return float(values.logsumexp(0)) - math.log(len(values))


def effective_size(log_weights: Tensor) -> float:
    """Kish's effective sample size; 0 if no draw has any weight."""
    return float(log_weights.softmax(0).square().sum().reciprocal().nan_to_num(0.0))


def log_evidence_error(log_weights: Tensor) -> float:
    """The standard error of `log_mean_exp(log_weights)`."""
    size = effective_size(log_weights)
    return math.sqrt(max(1 / size - 1 / len(log_weights), 0.0)) if size else math.inf


def bridge(at_posterior: Tensor, worth: float, at_proposal: Tensor) -> tuple[float, float]:
    """The log evidence and its standard error, by Meng and Wong's 1996 bridge sampling.

    It takes the log importance weights of posterior draws, which are `worth` so many independent
    ones, and of the proposal's draws. The two need only overlap: no weight can dominate.
    """
    log_odds, estimate = math.log(worth / len(at_proposal)), float(at_posterior.median())
    for _ in range(50):
        # The chance that each draw came from the other distribution.
        crossed = (at_proposal + log_odds - estimate).sigmoid()
        returned = (estimate - log_odds - at_posterior).sigmoid()
        estimate += float((crossed.mean() / returned.mean()).log()) - log_odds
    overlap = float(crossed.sum().nan_to_num(0.0))
    variance = 1 / overlap - 1 / worth - 1 / len(at_proposal) if overlap else math.inf
    return estimate, math.sqrt(max(variance, 0.0))


def pareto_khat(log_weights: Tensor) -> float:
    """The shape of a generalised Pareto fitted to the largest weights. Above 0.7, distrust them.

    As in Vehtari et al. 2024, "Pareto Smoothed Importance Sampling", with the estimator of Zhang
    and Stephens 2009.
    """
    n = math.ceil(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    largest = log_weights.topk(n + 1).values.flip(0)
    weights = (largest - largest[-1]).exp()
    excess = weights[1:] - weights[0]
    quartile = excess[int(n / 4 + 0.5) - 1]
    if not quartile > 0:  # Ties: either the top is flat, or a few draws hold all the weight.
        return 0.0 if weights[0] > 0 else math.inf
    count = 30 + int(math.sqrt(n))
    ranks = torch.arange(count, dtype=excess.dtype) + 0.5
    rates = 1 / excess[-1] + (1 - (count / ranks).sqrt()) / (3 * quartile)
    shapes = (-rates[:, None] * excess).log1p().mean(1)
    rate = rates @ (n * ((-rates / shapes).log() - shapes - 1)).softmax(0)
    shape = float((-rate * excess).log1p().mean().nan_to_num(math.inf))
    return (n * shape + 10 * 0.5) / (n + 10)
