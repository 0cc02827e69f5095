"""Empty places among the training rows: holes in one column, and between clusters of rows."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from priorflow.plain import Floats, Indices, Plain

# A hole is this many times as wide as so many values on each side of it are, together.
_CONTRAST, _NEIGHBOURS = 1.2, 8
_NARROWEST_HOLE = 0.1  # sds
_REGULAR_STEP = 1.5  # a step that is at most so much wider than the next one belongs to a grid
_SHARE_IN_HOLES, _SHARE_BETWEEN_CLUSTERS = 0.005, 0.01  # of new rows that are like the old
_MOST_AXES, _MOST_CLUSTERS = 8, 16
_ROWS_A_CLUSTER, _FEWEST_ROWS_A_CLUSTER = 25, 10  # the centre of fewer would be close to a row
_RIDGE, _MARGIN = 0.02, 1.15


@dataclass(frozen=True)
class Holes(Plain, tag="training_region.holes"):
    """H open intervals, `ends`, (2, H), in which the numbers at `slots`, (H,), have no value."""

    slots: Indices
    ends: Floats

    @classmethod
    def fit(cls, numbers: Floats) -> "Holes":
        """The clearest holes of `numbers`, (N, F), for as long as new rows will seldom meet one."""
        each = [_candidates(column) for column in numbers.T]
        slots = np.repeat(np.arange(len(each)), [own.shape[1] for own in each])
        low, high, clarity, n_expected = np.hstack(each)
        order = np.argsort(-clarity, kind="stable")
        kept = order[n_expected[order].cumsum() <= max(1.0, _SHARE_IN_HOLES * len(numbers))]
        return cls(slots[kept], np.stack([low, high])[:, kept])

    def depths(self, numbers: NDArray[np.floating]) -> Floats:
        """(N, H): how far inside each hole a row is, in sds. It is negative outside."""
        values = numbers[:, self.slots]
        return np.minimum(values - self.ends[0], self.ends[1] - values)


def _candidates(column: Floats) -> Floats:
    """(4, ·): each hole's ends and clarity, and how many of N new rows should fall into it."""
    values, counts = np.unique(column, return_counts=True)
    steps = np.diff(values)
    padded = np.pad(np.sort(column), _NEIGHBOURS, constant_values=(-np.inf, np.inf))
    last_copies = counts.cumsum()[:-1] - 1
    beside = padded[last_copies + 2 * _NEIGHBOURS + 1] - padded[last_copies] - steps
    adjacent = sliding_window_view(np.pad(steps, 2, constant_values=np.inf), 3)[1:-1, ::2].min(1)
    is_regular = (steps < _REGULAR_STEP * adjacent) & np.isfinite(adjacent)
    is_hole = (steps > np.maximum(_CONTRAST * beside, _NARROWEST_HOLE)) & ~is_regular
    # A step between single values holds one of N new rows. Between repeated ones it holds fewer,
    # but still its share of the new values, which are as common as the single ones (Good 1953).
    new_values_a_step = np.count_nonzero(counts == 1) / len(counts)
    n_expected = np.maximum(1 / np.minimum(counts[:-1], counts[1:]) ** 2, new_values_a_step)
    clarity = steps / (beside + _NARROWEST_HOLE)
    return np.stack([values[:-1], values[1:], clarity, n_expected])[:, is_hole]


@dataclass(frozen=True)
class Clusters(Plain, tag="training_region.clusters"):
    """K ellipsoids that cover the rows, on their main `axes`, (F, A).

    `centres` is (K, A), and `whitenings`, (K, A, A), map each ellipsoid onto the unit ball.
    """

    axes: Floats
    centres: Floats
    whitenings: Floats

    @classmethod
    def fit(cls, numbers: Floats, axes: Floats) -> "Clusters | None":
        """Half of the rows, (N, F), place the ellipsoids, and the other half set their size.

        `axes`, (F, F), are the principal ones, with the main one last.
        """
        from scipy.cluster.vq import kmeans2  # a loaded model does not need it

        rng, axes = np.random.default_rng(0), axes[:, -_MOST_AXES:]
        first, second = np.array_split(rng.permutation(numbers), 2)
        points, n_clusters = first @ axes, min(len(first) // _ROWS_A_CLUSTER, _MOST_CLUSTERS)
        if n_clusters < 2 or points.shape[1] < 2:
            return None
        with warnings.catch_warnings(action="ignore"):  # of a cluster that has emptied
            labels = kmeans2(points, points[:n_clusters], minit="matrix")[1]
        members = [points[labels == label] for label in range(n_clusters)]
        members = [own for own in members if len(own) >= _FEWEST_ROWS_A_CLUSTER]
        centres = np.stack([own.mean(0) for own in members])
        unsized = cls(axes, centres, np.stack([_whitening(own) for own in members]))
        distances = unsized.distances(second)
        radius = _MARGIN * np.quantile(distances, 1 - _SHARE_BETWEEN_CLUSTERS, method="higher")
        return cls(axes, centres, unsized.whitenings / (radius or 1.0))

    def distances(self, numbers: NDArray[np.floating]) -> Floats:
        """(N,): to the nearest ellipsoid's centre, where 1 is its surface."""
        offsets = numbers @ self.axes - self.centres[:, None]
        return np.sqrt(((offsets @ self.whitenings) ** 2).sum(2).min(0))


def _whitening(points: Floats) -> Floats:
    variances, axes = np.linalg.eigh(np.cov(points.T))
    # With few points for each axis, the directions that they miss are chance, not structure.
    ridge = _RIDGE + variances.mean() * len(variances) / len(points) / 2
    return axes / np.sqrt(variances + ridge)
