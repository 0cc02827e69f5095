"""When a `Regressor` takes its table as a panel of series, and how it then learns."""

import warnings
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorflow.estimators import targets
from priorflow.estimators.hints import GROUP_NAME, wanders
from priorflow.members import Networks
from priorflow.panels.backtest import Backtest, backtest
from priorflow.panels.design import Design
from priorflow.panels.encoder import PanelEncoder
from priorflow.panels.fitting import Outcome, fit_forecast
from priorflow.panels.forecast import PanelForecast
from priorflow.panels.history import History
from priorflow.panels.keys import check_keys, find_keys, named_keys, series_codes
from priorflow.panels.seasons import find_period
from priorflow.plain import Floats, Indices
from priorflow.recipe import Recipe
from priorflow.table.kinds import base_kinds
from priorflow.table.relations import Relations
from priorflow.table.schema import read_numbers
from priorflow.target.atoms import detect_atoms

_OF_THE_STACK = ("members", "cv", "validation_fraction", "time_budget", "n_jobs", "device")
IDLE = (
    (*_OF_THE_STACK, *(each.name for each in fields(Networks))),
    "a panel is fitted by state-space models, and has no stack",
)


class Panel(NamedTuple):
    encoder: PanelEncoder
    forecast: PanelForecast
    backtest: Backtest


def series_keys(
    estimator: Any, frame: pd.DataFrame, ends: Floats, weights: Floats, has_groups: bool
) -> list[str] | None:
    """The columns that name a row's series: none for a single one, and None if it is no panel."""
    recipe: Recipe = estimator.recipe_
    relations: Relations = estimator._relations
    given, kinds, atoms = recipe.columns.series_by, estimator.column_kinds_, recipe.shape.atoms
    if given is False:
        return None
    model = estimator.model
    conflicts = {
        "needs order_by, the column of the rows' time": relations.order_by is None,
        "cannot go with groups, whose new rows are all of new series": has_groups,
        "needs a single target": ends.shape[1] > 1,
        "needs exact outcomes": bool((ends[..., 0] < ends[..., 1]).any()),
        f"fits a state-space model, and not model={model!r}": model != "ensemble",
        "knows no atom but zero": not isinstance(atoms, str) and any(atoms or ()),
    }
    conflict = next((reason for reason, holds in conflicts.items() if holds), None)
    if conflict and given is not None:
        raise ValueError(f"series_by {conflict}")
    if conflict or relations.order_by is None:
        return None
    frame = frame[weights > 0]
    times = relations.times(frame, kinds)
    assert times is not None
    if given is not None:
        keys = named_keys(given, kinds, [relations.order_by, relations.exposure])
        check_keys(frame, keys, times)
        return keys
    features = base_kinds(relations.features(kinds))
    y, directions = ends[weights > 0, 0, 0], estimator._directions()
    candidates = {name: kind for name, kind in features.items() if name not in directions}
    found = find_keys(frame, candidates, relations.order_by, times)
    if found is None or any(features[n] == "numeric" and _is_a_measure(frame[n], y) for n in found):
        return None
    if isinstance(atoms, str) and _has_a_shared_atom(frame, found, y):
        return None
    if found:
        return found
    # The stack makes more of a single series' inputs, but knows nothing of its last level.
    inputs = {name: kind for name, kind in features.items() if name != relations.order_by}
    suits = not inputs or wanders(frame, inputs, times, y)
    return [] if suits and recipe.stack.are_optional else None


def _is_a_measure(column: pd.Series, y: Floats) -> bool:
    """Whether the outcome follows the size of a number, such as a dose, that counts nothing off."""
    means = pd.Series(y).groupby(read_numbers(column)).mean()
    if len(means) < 3 or (np.diff(means.index) == 1).all() or GROUP_NAME.search(str(column.name)):
        return False
    ranks = means.rank().to_numpy()
    # Neighbours in a random order lie a third of the way apart.
    return bool(np.abs(np.diff(ranks)).mean() <= max(1, len(ranks) / 8))


def _has_a_shared_atom(frame: pd.DataFrame, keys: list[str], y: Floats) -> bool:
    """Such as a cap, which only the stack can give a probability. A constant series is none."""
    series = series_codes(frame, keys)
    shares = (pd.Series(y == atom).groupby(series).mean() for atom in detect_atoms(y) if atom)
    return any(((own > 0) & (own < 1)).mean() >= 0.5 for own in shares)


def without_short_series(
    estimator: Any, keys: list[str], frame: pd.DataFrame, weights: Floats
) -> Floats:
    """`weights`, (N,), with zeros for each series whose state would give its rows away.

    No part of the fit may see those rows: a mean over all the series, less the stored means of the
    others, would tell them too.
    """
    fewest, used = estimator.recipe_.smoothing.fewest_rows, np.flatnonzero(weights)
    series = series_codes(frame.iloc[used], keys)
    times = estimator._relations.times(frame.iloc[used], estimator.column_kinds_)
    is_short = pd.Series(times).groupby(series).nunique().to_numpy() < fewest
    if is_short.all():
        raise ValueError(
            f"a panel needs a series with rows at {fewest} times or more: pass series_by=False to "
            "fit the table as any other"
        )
    if is_short.any():
        warnings.warn(
            f"{is_short.sum():,} of the {len(is_short):,} series have fewer than {fewest} rows, "
            "which the model would give away: they are left out, and forecast as new series",
            stacklevel=3,
        )
    weights = weights.copy()
    weights[used[is_short[series]]] = 0
    return weights


def learn_panel(
    estimator: Any,
    keys: list[str],
    frame: pd.DataFrame,
    ends: Floats,
    weights: Floats,
    support: tuple[float, float],
) -> Panel:
    recipe: Recipe = estimator.recipe_
    relations: Relations = estimator._relations
    kinds, directions = estimator.column_kinds_, estimator._directions()
    if directions.keys() & {relations.order_by, *keys}:
        raise ValueError(
            "in a panel, monotonic cannot name the column of the time or of the series: pass "
            "series_by=False to fit the table as any other"
        )
    assert relations.order_by is not None
    y, exposure, settings = ends[:, 0, 0], relations.exposures(frame), recipe.smoothing
    if recipe.preset == "fast":
        settings = replace(settings, backtests=min(settings.backtests, 2))
    features, signal = relations.features(kinds), targets.signal(ends, exposure)
    encoder, rows = PanelEncoder.fit(frame, features, relations.order_by, keys, signal)
    rows, step = replace(rows, exposure=exposure), recipe.shape.grid
    if isinstance(step, str):
        step = 1.0 if (y % 1 == 0).all() and np.abs(y).max() < 1e12 else None
    is_whole = step == 1 and support[0] <= 0 and bool((y % 1 == 0).all())
    outcome = Outcome(step, support, recipe.shape.atoms is not None)
    if not encoder.clock.is_dated:
        period = find_period(History.of(rows, y, weights, 1, is_whole), settings)
        encoder = replace(encoder, clock=replace(encoder.clock, period=period))
    clock = encoder.clock

    def fit(used: Indices) -> PanelForecast:
        own = rows.take(used)
        design = Design.fit(encoder.inputs, clock, own, directions)
        history = History.of(own, y[used], weights[used], clock.period, is_whole)
        return fit_forecast(history, design, outcome, settings)

    tried = backtest(fit, rows, y, frame[relations.order_by], clock, settings)
    return Panel(encoder, fit(np.arange(len(y))), tried)
