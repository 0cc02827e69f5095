"""The distribution of the training targets alone: the baseline that ignores the features."""

import numpy as np

from priorflow.plain import Floats

_MOST_SLICES = 24


def summarise(z: Floats) -> list[list[float]]:
    """The (share, centre, sd) of Gaussians, one for each slice of the sorted `z` and one for all.

    A slice's Gaussian is wider than its values, so that neighbours overlap smoothly.
    """
    n_slices = min(_MOST_SLICES, max(1, round(len(z) ** 0.4)))
    slices = np.array_split(np.sort(z), n_slices)
    overall_share = 1 / (n_slices + 1) ** 1.5
    share = (1 - overall_share) / n_slices
    parts = [[share, float(s.mean()), 1.5 * float(s.std()) + 0.05] for s in slices]
    return [*parts, [overall_share, float(z.mean()), 1.5 * float(z.std()) + 0.05]]
