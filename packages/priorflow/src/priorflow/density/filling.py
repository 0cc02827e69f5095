"""Finding the gaps in a user's table, and writing into them without changing anything else."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from priorflow.density.layout import Mask
from priorflow.table.frames import with_text_names
from priorflow.table.schema import are_gaps, read_levels


def gaps(frame: pd.DataFrame) -> Mask:
    """(N, D): the missing cells, blank text among them."""
    each = [
        cells.isna().to_numpy() if types.is_numeric_dtype(cells) else are_gaps(*read_levels(cells))
        for _, cells in frame.items()
    ]
    return np.column_stack(each)


def filled(X: Any, is_gap: Mask, fillings: pd.DataFrame) -> Any:
    """A copy of `X`, whose gaps, (N, D), get the cells of `fillings`, its rows with any."""
    table = with_text_names(X).copy()
    is_named = isinstance(X, pd.DataFrame) and fillings.columns.isin(table.columns).all()
    positions = table.columns.get_indexer(fillings.columns) if is_named else range(table.shape[1])
    for at, own, (_, values) in zip(positions, is_gap.T, fillings.items(), strict=True):
        if own.any():
            table.isetitem(at, with_fillings(table.iloc[:, at], own, values[own[is_gap.any(1)]]))
    return table.set_axis(X.columns, axis=1) if isinstance(X, pd.DataFrame) else table.to_numpy()


def with_fillings(cells: pd.Series, is_gap: Mask, fillings: pd.Series) -> pd.Series:
    """`cells` with `fillings`, one for each gap, and in their own type if that can hold them."""
    if types.is_datetime64_any_dtype(fillings) and not types.is_datetime64_any_dtype(cells):
        fillings = _dates_like(fillings, cells[~is_gap])
    if isinstance(cells.dtype, pd.CategoricalDtype):
        known = cells.cat.categories
        cells = cells.cat.add_categories([v for v in fillings.dropna().unique() if v not in known])
    elif isinstance(cells.dtype, pd.DatetimeTZDtype) and fillings.dt.tz is None:
        fillings = fillings.dt.tz_localize("UTC")
    merged = cells.astype(object)
    merged.iloc[np.flatnonzero(is_gap)] = fillings.astype(object).to_numpy()
    are_floats = types.is_float_dtype(cells) and types.is_float_dtype(fillings)
    if is_gap.all() and not are_floats and not isinstance(cells.dtype, pd.CategoricalDtype):
        return merged.infer_objects()  # an empty column's type says nothing
    try:
        typed = merged.astype(cells.dtype)
    except (TypeError, ValueError):
        return merged.infer_objects()
    is_cut = types.is_integer_dtype(typed) and (typed != merged).any()
    return merged.infer_objects() if is_cut else typed


def _dates_like(dates: pd.Series, others: pd.Series) -> pd.Series:
    """Beside dates that are written as text, they are text too."""
    if len(others) and type(others.iloc[0]) is datetime.date:
        return dates.dt.date
    if not len(others) or not isinstance(others.iloc[0], str):
        return dates
    return dates.astype(str).mask(dates.isna())
