"""The distribution of the training targets alone: the baseline that ignores the features."""

import numpy as np

from priorflow.plain import Floats

_MOST_SLICES, _POINTS_A_SLICE = 24, 200


def summarise(z: Floats, weights: Floats) -> list[list[float]]:
    """The (share, centre, sd) of Gaussians, one for each slice of the sorted `z` and one for all.

    An inner slice's Gaussian is wider than its values, so that neighbours overlap smoothly.
    """
    n_slices = min(_MOST_SLICES, max(1, round(len(z) ** 0.4)))
    levels = (np.arange(n_slices * _POINTS_A_SLICE) + 0.5) / (n_slices * _POINTS_A_SLICE)
    even = np.quantile(z, levels, weights=weights, method="inverted_cdf")
    slices = even.reshape(n_slices, -1)
    overall_share = 1 / (n_slices + 1) ** 1.5
    sds = slices.std(1) * np.pad(np.full(n_slices, 1.5)[1:-1], 1, constant_values=1)[:n_slices]
    share = (1 - overall_share) / n_slices
    parts = [[share, float(s.mean()), float(sd) + 0.05] for s, sd in zip(slices, sds, strict=True)]
    return [*parts, [overall_share, float(even.mean()), 1.5 * float(even.std()) + 0.05]]
