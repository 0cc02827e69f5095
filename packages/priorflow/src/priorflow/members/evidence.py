"""A generalised linear model's posterior, under the prior that its evidence favours."""

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from scipy.special import expit, logit

from priorflow.members.task import Examples
from priorflow.outcome.censoring import normal_moments
from priorflow.plain import Floats, Indices

_N_ROUNDS, _MOST_HALVINGS = 12, 8


def posterior(
    design: Floats, y: Floats, groups: Indices, families: Indices, tie: float, examples: Examples
) -> tuple[Floats, Floats]:
    """The weights' mean and a root of their covariance. The last weight is the intercept.

    Each round takes a Newton step, and then moves each group's prior variance to what its
    well-determined weights suggest. `tie` holds the groups of one family together.
    """
    weights, has_link = examples.weights, examples.n_classes > 0 or examples.is_rate
    n_rows, n_terms = weights.sum(), design.shape[1]
    mean, average = np.zeros(n_terms), (weights @ y + 0.5 * has_link) / (n_rows + has_link)
    mean[-1] = np.log(average) if examples.is_rate else logit(average) if has_link else average
    noise = 1.0 if has_link else float(weights @ (y - average) ** 2 / n_rows) + 1e-12
    noise = max(noise, 0.3 * examples.is_censored)
    start = noise / n_terms**0.5 / 2
    variances = np.full(len(families), start)
    gram, is_curved = np.empty(0), has_link or examples.is_censored
    errors, information = _errors(design @ mean, y, noise, examples)
    for _ in range(_N_ROUNDS):
        if is_curved or not gram.size:
            rooted = design * np.sqrt(weights * information)[:, None]
            gram = rooted.T @ rooted
        precisions = np.append(1 / variances[groups], 0.01)
        precisions = np.maximum(precisions, 1e-10 * gram.diagonal() / noise)
        root = dtrtri(cholesky(gram / noise + np.diag(precisions), check_finite=False))[0]
        slope = design.T @ (weights * errors) / noise - precisions * mean
        step = root @ (root.T @ slope)
        if is_curved:  # a whole step overshoots where a class is rare, or a rate is high
            moves = design @ step
            step /= max(1.0, np.sqrt(np.mean(moves**2)) / 2, examples.is_rate * moves.max() / 3)
        if has_link:
            step = _descending(step, mean, design, y, precisions, examples)
        mean = mean + step
        errors, information = _errors(design @ mean, y, noise, examples)

        determined = (1 - precisions * (root**2).sum(1)).clip(1e-9)
        counts = np.bincount(groups, determined[:-1], len(families))
        squares = np.bincount(groups, mean[:-1] ** 2, len(families))
        shared = (np.bincount(families, squares) + 0.1 * start) / (
            np.bincount(families, counts) + 0.1
        )
        own = (squares + 1e-12 * start) / (counts + 1e-9)
        variances = np.exp((counts * np.log(own) + tie * np.log(shared[families])) / (counts + tie))
        if not has_link:
            noise = (
                float(weights @ errors**2) / max(weights @ information - determined.sum(), 1.0)
                + 1e-12
            )
            if is_curved:
                errors, information = _errors(design @ mean, y, noise, examples)
    return mean, root


def _descending(
    step: Floats, mean: Floats, design: Floats, y: Floats, precisions: Floats, examples: Examples
) -> Floats:
    """`step`, halved until it lowers the loss. Newton's whole steps can swing for ever."""

    def loss(point: Floats) -> float:
        fitted = design @ point
        cumulant = np.exp(fitted) if examples.is_rate else np.logaddexp(0, fitted)
        return float(examples.weights @ (cumulant - y * fitted) + precisions @ point**2 / 2)

    before = loss(mean)
    for _ in range(_MOST_HALVINGS):
        if loss(mean + step) <= before:
            break
        step = step / 2
    return step


def _errors(fitted: Floats, y: Floats, noise: float, examples: Examples) -> tuple[Floats, Floats]:
    """The log-likelihood's slope in `fitted`, and minus its curvature, both times the `noise`."""
    if examples.n_classes:
        chances = expit(fitted)
        return y - chances, chances * (1 - chances)
    if examples.is_rate:
        return y - np.exp(fitted), np.exp(fitted)
    if not examples.is_censored:
        return y - fitted, np.ones(len(y))
    sd = np.sqrt(noise)
    means, variances = normal_moments(*((end - fitted) / sd for end in examples.observed[:2]))
    return sd * means, 1 - variances
