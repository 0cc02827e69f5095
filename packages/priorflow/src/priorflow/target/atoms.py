"""Values of an otherwise continuous target that hold a share of the rows, such as zero or a cap."""

import numpy as np

from priorflow.plain import Floats
from priorflow.target.target import detect_grid_step

_SMALLEST_SHARE, _FEWEST_ROWS = 0.02, 8
_MOST_ATOMS = 5
_NEIGHBOURS = 5  # on each side
# How many other values there must be, and how many times its neighbours' rows an atom must hold.
# A grid's values repeat anyway, and a plain count has no atoms.
_OFF_A_GRID, _ON_A_GRID = (5, 3.0), (30, 4.0)


def detect_atoms(values: Floats) -> list[float]:
    """The atoms among `values`, (N,), in order.

    >>> detect_atoms(np.append(np.zeros(40), np.random.default_rng(0).lognormal(size=60)))
    [0.0]
    """
    distinct, counts = np.unique(values, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_ATOMS]
    commonest = commonest[counts[commonest] >= max(_FEWEST_ROWS, _SMALLEST_SHARE * len(values))]
    if not len(commonest):
        return []
    fewest_others, height = _OFF_A_GRID if detect_grid_step(values) is None else _ON_A_GRID
    if len(distinct) - len(commonest) < fewest_others:
        return []
    atoms = []
    for position in np.sort(commonest):
        start = max(0, position - _NEIGHBOURS)
        around = np.sort(counts[start : position + _NEIGHBOURS + 1])
        # The third highest, so that a second atom nearby does not hide this one.
        if counts[position] >= height * max(around[-3], around[-2] / 2) + 2:
            atoms.append(float(distinct[position]))
    # Where most other rows repeat as well, the target is a list of values, such as prices.
    others = counts[~np.isin(distinct, atoms)]
    return atoms if others.max() < counts.max() / 2 else []
