"""A generalised linear model's posterior, under the prior that its evidence favours."""

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri

from priorflow.likelihoods.examples import Examples
from priorflow.plain import Floats, Indices

_N_ROUNDS, _MOST_HALVINGS = 12, 8


def posterior(
    design: Floats, y: Floats, groups: Indices, families: Indices, tie: float, examples: Examples
) -> tuple[Floats, Floats]:
    """The weights' mean and a root of their covariance. The last weight is the intercept.

    Each round takes a Newton step, and then moves each group's prior variance to what its
    well-determined weights suggest. `tie` holds the groups of one family together.
    """
    likelihood, observed, weights = examples.likelihood, examples.observed, examples.weights
    mean, gram = np.zeros(design.shape[1]), np.empty(0)
    mean[-1], noise = likelihood.start(y, weights)
    start = noise / len(mean) ** 0.5 / 2
    variances = np.full(len(families), start)
    errors, information = likelihood.derivatives(design @ mean, y, noise, observed)
    for _ in range(_N_ROUNDS):
        if likelihood.is_weak or not gram.size:  # an exact number's information never changes
            rooted = design * np.sqrt(weights * information)[:, None]
            gram = rooted.T @ rooted
        precisions = np.append(1 / variances[groups], 0.01)
        precisions = np.maximum(precisions, 1e-10 * gram.diagonal() / noise)
        root = dtrtri(cholesky(gram / noise + np.diag(precisions), check_finite=False))[0]
        gradient = design.T @ (weights * errors) / noise - precisions * mean
        mean = mean + _descending(root @ (root.T @ gradient), mean, design, y, precisions, examples)
        scores = design @ mean
        errors, information = likelihood.derivatives(scores, y, noise, observed)

        determined = (1 - precisions * (root**2).sum(1)).clip(1e-9)
        counts = np.bincount(groups, determined[:-1], len(families))
        squares = np.bincount(groups, mean[:-1] ** 2, len(families))
        family_squares, family_counts = (np.bincount(families, own) for own in (squares, counts))
        shared = (family_squares + 0.1 * start) / (family_counts + 0.1)
        own = (squares + 1e-12 * start) / (counts + 1e-9)
        variances = np.exp((counts * np.log(own) + tie * np.log(shared[families])) / (counts + tie))
        if likelihood.has_noise:
            n_free = max(weights @ information - determined.sum(), 1.0)
            noise = float(weights @ errors**2) / n_free + 1e-12
            errors, information = likelihood.derivatives(scores, y, noise, observed)
    return mean, root


def _descending(
    step: Floats, mean: Floats, design: Floats, y: Floats, precisions: Floats, examples: Examples
) -> Floats:
    """`step`, shortened until it lowers the loss. Newton's whole steps can swing for ever."""

    def loss(point: Floats) -> float:
        losses = examples.likelihood.losses(design @ point, y)
        return (
            0.0 if losses is None else float(examples.weights @ losses + precisions @ point**2 / 2)
        )

    before, step = loss(mean), step * examples.likelihood.largest_step(design @ step)
    for _ in range(_MOST_HALVINGS):
        if loss(mean + step) <= before:
            break
        step = step / 2
    return step
