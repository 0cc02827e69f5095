"""How a panel's noise follows its known inputs."""

import numpy as np

from priorflow.plain import Floats

_STEPS, _PENALTY, _GAIN_A_TERM, _LEAST_GAIN = 12, 20.0, 4.0, 20.0


def noise_slopes(terms: Floats, errors: Floats) -> Floats:
    """(P,), of the logarithm of the variance of `errors`, (N,), on standardised `terms`, (N, P).

    It is a gamma regression of their squares, and zero unless it gains clearly.
    """
    squares = errors**2 / ((errors**2).mean() + 1e-300) + 1e-9
    design = np.column_stack([terms - terms.mean(0), np.ones(len(errors))])
    penalties = np.append(np.full(terms.shape[1], _PENALTY), 1e-9)
    curvature, slopes = design.T @ design + np.diag(penalties), np.zeros(len(penalties))
    for _ in range(_STEPS):
        excess = squares * np.exp(-design @ slopes) - 1
        step = np.linalg.solve(curvature, design.T @ excess - penalties * slopes)
        slopes += step / max(np.abs(design @ step).max(), 1)
    logs = design @ slopes
    ratios = squares * np.exp(-logs)
    # Heavy tails make squares vary more than a normal's, whose variance is 2.
    gain = (len(logs) - (logs + ratios).sum()) / max(ratios.var(), 2)
    return slopes[:-1] * (gain > _LEAST_GAIN + _GAIN_A_TERM * terms.shape[1])
