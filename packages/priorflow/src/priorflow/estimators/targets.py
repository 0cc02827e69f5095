"""A regressor's `y`, read as the ends of each outcome's range: (N, T, 2)."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from priorflow.plain import Floats
from priorflow.recipe import Recipe
from priorflow.table.schema import read_numbers
from priorflow.target.censoring import has_ranges, known_values, read_ranges, self_consistent
from priorflow.target.screening import screen

MAX_TARGETS = 100


def bounds(support: Any, is_positive: bool) -> tuple[float, float]:
    low, high = support if support and len(support) == 2 else (None, None)
    ends = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    if not ends[0] < ends[1] or (support is not None and len(support) != 2):
        raise ValueError(f"support must be (low, high) with low < high, got {support!r}")
    return (max(ends[0], 0.0), ends[1]) if is_positive else ends


def read_ends(y: Any, support: tuple[float, float]) -> Floats:
    if has_ranges(y):
        ranges = read_ranges(y)
        ends = np.stack([ranges["low"], ranges["high"]], 1)[:, None]
        y = pd.DataFrame({"y": ranges["low"]})
    else:
        if isinstance(y, pd.Series):
            y = y.to_frame("y" if y.name is None else y.name)
        elif not isinstance(y, pd.DataFrame):
            y = pd.DataFrame(np.asarray(y))
            y.columns = ["y"] if y.shape[1] == 1 else [f"y{column}" for column in y.columns]
        if not 0 < y.shape[1] <= MAX_TARGETS:
            raise ValueError(f"y must have from 1 to {MAX_TARGETS} columns, got {y.shape[1]}")
        values = np.stack([read_numbers(column) for _, column in y.items()], 1)
        ends = np.stack([values, values], -1)
    (low, high), (floor, ceiling) = np.moveaxis(ends, -1, 0), support
    only_touches = (low < high) & ((high == floor) | (low == ceiling))
    is_outside = (high < floor) | (low > ceiling) | only_touches
    for is_bad, problem in (
        (np.isnan(low), "is missing (NaN)"),
        (is_outside, f"is outside the support ({floor:g}, {ceiling:g})"),
    ):
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0]
            raise ValueError(f"the target {y.columns[column]!r} {problem} in row {y.index[row]}")
    return ends.clip(floor, ceiling)


def refuse_conflicts(recipe: Recipe, ends: Floats) -> None:
    """Refuse what cannot work with these outcomes."""
    low, high = ends[..., 0], ends[..., 1]
    has_exposure, is_censored = recipe.columns.exposure is not None, (low < high).any()
    shape, is_conformal = recipe.shape, recipe.validation.conformal
    atoms = () if isinstance(shape.atoms, str) else shape.atoms or ()
    floor, ceiling = bounds(shape.support, False)
    conflicts = {
        "conformal and support need a single target": ends.shape[1] > 1
        and (is_conformal or shape.support is not None),
        "exposure and atoms need a single target": ends.shape[1] > 1 and (has_exposure or atoms),
        "conformal needs exact outcomes: whether an interval holds a censored one is unknown": (
            is_censored and is_conformal
        ),
        "exposure cannot be combined with censored outcomes: a time is its own exposure": (
            is_censored and has_exposure
        ),
        "every outcome is censored on the same side, so nothing bounds the target on the other": (
            np.isinf(low).all() or np.isinf(high).all()
        ),
        "with exposure the support is (0, None): other bounds and atoms would not scale with it": (
            has_exposure and (floor > 0 or ceiling < math.inf or any(atoms))
        ),
        "with exposure, grid is 1 for counts, None for amounts, or 'auto'": (
            has_exposure and shape.grid not in ("auto", None, 1)
        ),
        "grid=1 with exposure is for counts, but a target is no whole number": (
            has_exposure and shape.grid == 1 and (low != np.round(low)).any()
        ),
        "atoms must be finite numbers inside the support": not all(
            math.isfinite(atom) and floor <= atom <= ceiling for atom in atoms
        ),
    }
    if reason := next((reason for reason, holds in conflicts.items() if holds), None):
        raise ValueError(reason)


def refuse_mismatch(held: Floats, ends: Floats, recipe: Recipe) -> None:
    """Refuse validation outcomes, `held`, that a model of the training `ends` cannot score."""
    if held.shape[1] != ends.shape[1]:
        raise ValueError(f"y has {ends.shape[1]} target(s), but validation_data {held.shape[1]}")
    if recipe.columns.exposure is not None and (held[..., 0] < held[..., 1]).any():
        raise ValueError("exposure cannot be combined with censored outcomes in validation_data")


def screened(ends: Floats, weights: Floats, name: str | None, labels: pd.Index) -> Floats:
    """`ends`, with each target's few wild values drawn in. See `screen`."""
    ends, used = ends.copy(), np.flatnonzero(weights)
    for position in range(ends.shape[1]):
        own = ends[used, position]
        known = known_values(*own.T)
        tame = screen(known, name or ("y" if ends.shape[1] == 1 else f"y{position}"), labels[used])
        is_wild = (tame != known)[:, None] & np.isfinite(own)
        ends[used, position] = np.where(is_wild, tame[:, None], own)
    return ends


def signal(ends: Floats, exposure: Floats | None) -> Floats:
    """Each target's normal score, (N, T), less what the exposure alone accounts for."""
    low, high = ends[..., 0], ends[..., 1]
    if (low < high).any():
        low = self_consistent(low[:, 0], high[:, 0], np.ones(len(low)))[2][:, None]
    scores = ndtri((rankdata(low, axis=0) - 0.5) / len(low))
    if exposure is not None and np.ptp(exposure):
        logs = np.log(exposure) - np.log(exposure).mean()
        scores -= np.outer(logs, logs @ scores / (logs @ logs))
    return scores
