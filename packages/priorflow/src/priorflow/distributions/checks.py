"""The arguments that every distribution checks alike."""

import numpy as np
from numpy.typing import ArrayLike

from priorflow.plain import Floats


def checked_generator(n: int, random_state: int | None) -> np.random.Generator:
    if not (isinstance(n, int | np.integer) and n >= 0):
        raise ValueError(f"n must be a whole number from 0 up, got {n!r}")
    return np.random.default_rng(random_state)


def checked_levels(q: ArrayLike) -> Floats:
    levels = np.array(q, dtype=np.float64)
    if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"a level must be from 0 to 1, as 0.9 is for 90%; got {q!r}")
    return levels


def row_positions(n_rows: int, rows: object) -> np.ndarray:
    """The positions that a slice, a mask, one position or a list of them picks."""
    picked = rows if isinstance(rows, slice) else np.asarray(rows)
    if isinstance(picked, np.ndarray) and not picked.size:
        picked = picked.astype(np.intp)
    positions = np.atleast_1d(np.arange(n_rows)[picked])
    if positions.ndim > 1:
        raise IndexError("rows are picked by a slice, a mask or positions, along one axis")
    return positions
