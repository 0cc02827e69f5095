"""Between users' tables and conditioning: reading a condition, and writing into gaps."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from priorflow.density.codec import TableCodec
from priorflow.density.columns import Category
from priorflow.density.layout import Layout, Mask, middle_scores
from priorflow.density.variables import Numbers, Reading
from priorflow.plain import Floats
from priorflow.table.frames import with_text_names
from priorflow.table.schema import are_gaps, read_levels

_FARTHEST_SCORE = 6.0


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


def without_stand_ins(table: pd.DataFrame, layout: Layout, values: Floats) -> pd.DataFrame:
    """A made-up label would pass for data, so a column with only rare labels keeps its gaps."""
    for name, variable, own in zip(list(table), layout.variables, values.T, strict=True):
        if not isinstance(variable, Numbers) and variable.has_pool:
            table[name] = table[name].astype(object).where(own != variable.levels[-1], None)
    return table


def as_row(given: Mapping[str, Any], names: Sequence[str]) -> pd.DataFrame:
    """A condition as a table of one row, with gaps in the other columns."""
    for name, value in given.items():
        if name not in names:
            raise ValueError(f"given names {name!r}, which is not a column of the training table")
        if types.is_list_like(value):
            raise ValueError(f"given[{name!r}] must be one value, got {value!r}")
    return pd.DataFrame({name: [given.get(name)] for name in names}, ["given"])


def with_rare_labels(drawn: pd.DataFrame, row: pd.DataFrame, codec: TableCodec) -> pd.DataFrame:
    """The model knows a rare label by its hash, so that of a condition comes from its `row`."""
    for name, cell in row.items():
        if isinstance(column := codec.columns[name], Category):
            position = column.levels.positions(cell)
            is_spelled = position[0] < len(column.levels.keys)
            label = column.write(position) if is_spelled else cell
            drawn[name] = label.array.repeat(len(drawn))
    return drawn


def check_condition(
    layout: Layout, names: Sequence[str], given: Mapping[str, Any], row: Reading
) -> None:
    """Refuse a condition, `given` and read as one `row`, that the model cannot meet."""

    def refuse(columns: Sequence[int], reason: str) -> None:
        stated = " and ".join(f"{names[at]}={given[names[at]]!r}" for at in sorted(set(columns)))
        raise ValueError(f"cannot draw rows with {stated}: {reason}")

    is_given = np.isin(names, list(given))
    for column in np.flatnonzero(is_given).tolist():
        variable, value = layout.variables[column], row.values[:, column]
        if not row.is_known[0, column]:
            refuse([column], "no training row has that value")
        if not isinstance(variable, Numbers) or np.isnan(value[0]):
            continue
        margin = variable.margin
        if np.isneginf(row.offset[0, column]):
            refuse([column], "it is outside the column's support")
        if abs(middle_scores(variable, value)[0]) > _FARTHEST_SCORE:
            refuse([column], "it is far outside the training rows' range")
        if variable.is_discrete and abs(margin.snap(value)[0] - value[0]) > margin.step / 100:
            refuse([column], f"the column's values go in steps of {margin.step:g}")
    for columns, is_broken in layout.breaches(row.values, row.is_known & is_given):
        if is_broken[0]:
            reason = "it is beyond the column's bounds, which every training row keeps"
            refuse(
                columns, reason if len(columns) == 1 else "it breaks a rule of the training rows"
            )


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
