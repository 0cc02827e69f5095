"""Bounds that nobody declared but the rows keep, such as zero for an amount, or 1 for a share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from priorflow.plain import Floats
from priorflow.target.target import Target
from priorflow.target.warp import Warp

_FLOORS, _CEILINGS = (0.0, -1.0), (0.0, 1.0, 100.0)
_ROWS_OF_A_HEAP, _ROWS_OF_ANY_END = 10, 30
_LEAK_PAST_A_HEAP = 1e-6  # not zero: a count that was only ever 0 or 1 may yet be 2
_END_BIN_WIDTH = 4.0  # in sds of the target, or in steps if those are larger


def with_wide_end_bins(target: Target, y: Floats) -> Target:
    """A grid target whose first or last bin is made wide, if many of `y`, (N,), pile up in it.

    As in an ordered probit, a bell curve may then reach past a count of zero, or the best rating,
    without putting mass on values that never occur. That keeps its mean right.
    """
    if target.grid_step is None or target.warp or y.min() == y.max():
        return target
    values, counts = np.unique(target.snap(y), return_counts=True)
    natural, step = natural_bounds(y), target.grid_step
    knots, bounds, leaks = [], [-np.inf, np.inf], [0.0, 0.0]
    for end, side in ((0, -1), (-1, 1)):
        is_known = values[end] in (natural[end], target.extremes()[end])
        is_abrupt = counts[end] >= max(_ROWS_OF_ANY_END, counts[end - side] / 5)
        inner, edge, outer = target.to_z(values[end] + side * step * np.array([0.25, 0.5, 1.5]))
        is_heaped = is_abrupt or (is_known and counts[end] >= _ROWS_OF_A_HEAP)
        stretch = side * _END_BIN_WIDTH * max(1.0, abs(outer - edge)) * is_heaped
        knots += [(inner, inner), (edge, edge + stretch), (outer, outer + stretch)]
        if is_heaped and np.isinf(target.support[end]):
            bounds[end], leaks[end] = float(values[end] + side * step / 2), _LEAK_PAST_A_HEAP
    inputs, outputs = (tuple(map(float, own)) for own in zip(*sorted(knots), strict=True))
    if inputs == outputs:
        return target
    soft: dict[str, Any] = {"soft_bounds": tuple(bounds), "leaks": tuple(leaks)}
    return replace(target, end_bins=Warp(inputs, outputs), **soft)


def with_soft_bounds(target: Target, y: Floats, mass_below: Callable[[float], float]) -> Target:
    """`target`, with about 1/N of the mass left beyond each natural bound of `y`, (N,).

    That is the chance that one more row lies beyond N others. `mass_below` gives the model's mean
    mass under a value of z. A side that has a bound already, or less mass than that, is left alone.
    """
    bounds, leaks = list(target.soft_bounds), list(target.leaks)
    for end, side in ((0, -1), (1, 1)):
        bound = natural_bounds(y)[end]
        if np.isinf(bound) or np.isfinite(target.support[end]) or leaks[end]:
            continue
        edge = np.array(bound + side * (target.grid_step or 0.0) / 2)
        beyond = abs(end - mass_below(float(target.to_z(edge))))
        if beyond > 1 / len(y):
            bounds[end], leaks[end] = float(edge), min(1.0, (1 - beyond) / beyond / (len(y) - 1))
    return replace(target, soft_bounds=(bounds[0], bounds[1]), leaks=(leaks[0], leaks[1]))


def natural_bounds(y: Floats) -> tuple[float, float]:
    """The nearest of the usual bounds that no value of `y`, (N,), crosses, or infinities.

    >>> natural_bounds(np.array([0.02, 0.97])), natural_bounds(np.array([3.0, 250.0]))
    ((0.0, 1.0), (0.0, inf))
    """
    floor = next((bound for bound in _FLOORS if y.min() >= bound), -np.inf)
    return floor, next((bound for bound in _CEILINGS if y.max() <= bound), np.inf)
