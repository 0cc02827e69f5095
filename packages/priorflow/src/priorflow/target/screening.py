"""Targets that are more likely a slip or a code than a measurement."""

import warnings
from typing import Any

import numpy as np

from priorflow.plain import Floats

_MOST_WILD_ROWS, _MOST_WILD_SHARE = 5, 0.05
_WILD_GAP = 10.0  # times as far from the median as any other row
_CODE_GAP = 2.0  # times the range of all other values
_FEWEST_OTHER_VALUES = 10


def screen(y: Floats, name: str, labels: Any) -> Floats:
    """`y`, with its few wild values drawn in to the others'. Warns of them, and of a likely code.

    `labels`, (N,), name the rows. Left alone, one wild value would set the scale for every row.
    """
    _warn_of_a_code(y, name)
    centre = np.median(y)
    distances = np.abs(y - centre)
    n_suspects = min(_MOST_WILD_ROWS, int(_MOST_WILD_SHARE * len(y)))
    farthest = np.argsort(-distances, kind="stable")[: n_suspects + 1]
    for n_wild in range(n_suspects, 0, -1):
        reach = distances[farthest[n_wild]]
        if 0 < _WILD_GAP * reach < distances[farthest[n_wild - 1]]:
            wild, others = np.sort(farthest[:n_wild]), y[distances <= reach]
            cases = ", ".join(f"{y[row]:g} in row {labels[row]}" for row in wild)
            warnings.warn(
                f"the target {name!r} is {cases}, while all other rows lie from {others.min():g} "
                f"to {others.max():g}. The fit takes the nearest of those values in its place: "
                "correct it if it is an error, and if it is real, expect the tail to be too light",
                stacklevel=2,
            )
            return y.clip(others.min(), others.max())
    return y


def _warn_of_a_code(y: Floats, name: str) -> None:
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= _FEWEST_OTHER_VALUES:
        return
    for end, others in ((0, values[1:]), (-1, values[:-1])):
        gap = np.abs(others - values[end]).min()
        if counts[end] > 1 and values[end] != 0 and gap > _CODE_GAP * (others[-1] - others[0]):
            warnings.warn(
                f"the target {name!r} is exactly {values[end]:g} in {counts[end]:,} rows, and "
                f"otherwise from {others[0]:g} to {others[-1]:g}. If {values[end]:g} stands for a "
                f"missing value, drop those rows (at the command line: --missing={values[end]:g})",
                stacklevel=2,
            )
