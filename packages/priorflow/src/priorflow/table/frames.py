"""Any library's table, or an array, as a pandas DataFrame."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from sklearn.utils.validation import check_array

from priorflow.table.values import LARGEST_EXACT_FLOAT


def as_pandas(table: Any) -> Any:
    """A data frame or series of any library, a list of dicts or a dict of columns, as pandas'.

    Anything else is left as it is. No value is changed to suit its neighbours.

    >>> as_pandas([{"store": 123456789012345678}, {"store": None}])["store"].tolist()
    [123456789012345678, None]
    """
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    if isinstance(table, list | tuple) and table and all(isinstance(r, Mapping) for r in table):
        names = dict.fromkeys(name for record in table for name in record)
        table = {name: [record.get(name) for record in table] for name in names}
    if isinstance(table, Mapping) and not hasattr(table, "shape"):  # as a sparse matrix has
        return _of_columns(table)
    wrapped = narwhals.from_native(table, pass_through=True, allow_series=True)
    if wrapped is table and hasattr(table, "__arrow_c_stream__"):
        wrapped = narwhals.from_native(pa.table(table))
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.Series):
        return _whole(wrapped, wrapped.to_pandas())
    if not isinstance(wrapped, narwhals.DataFrame):
        return table
    frame = wrapped.to_pandas()
    for position, column in enumerate(wrapped.iter_columns()):
        if column.dtype.is_integer() and column.null_count():
            frame.isetitem(position, _whole(column, frame.iloc[:, position]))
    return frame


def in_order(table: Any, names: Sequence[str]) -> Any:
    """A `table` whose columns have just these `names`, in their order. Any other stays as it is."""
    table = as_pandas(table)
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        return table
    named = table.rename(columns=str)
    return named[list(names)] if sorted(named.columns) == sorted(names) else table


def _whole(column: narwhals.Series, converted: pd.Series) -> pd.Series:
    """One gap makes floats of a column of integers, and the long ones lose their last digits."""
    if not column.dtype.is_integer() or not (converted.abs() >= LARGEST_EXACT_FLOAT).any():
        return converted
    return pd.Series(column.to_list(), converted.index, object, converted.name)


def _of_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """A dict of single values is one row."""

    def series(values: Any) -> pd.Series:
        if isinstance(found := as_pandas(values), pd.Series):
            return found.reset_index(drop=True)
        if isinstance(values, np.ndarray):
            return pd.Series(np.atleast_1d(values))
        cells = pd.Series(values if is_list_like(values) else [values], dtype=object)
        inferred = cells.infer_objects()
        is_rounded = inferred.dtype.kind == "f" and (inferred.abs() >= LARGEST_EXACT_FLOAT).any()
        return cells if is_rounded else inferred

    found = {name: series(values) for name, values in columns.items()}
    if len({len(column) for column in found.values()}) > 1:
        raise ValueError("the columns of X must all have the same length")
    return pd.DataFrame(found)


def with_text_names(X: Any) -> pd.DataFrame:
    """`X` with unique text names, sharing its memory: nothing downstream writes to it."""
    if not isinstance(X, pd.DataFrame):
        # Without `object`, one text cell in a list of rows would turn every number into text.
        array = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
        X = pd.DataFrame(check_array(array, dtype=None, ensure_all_finite=False), copy=False)
    elif X.columns.is_unique and all(type(name) is str for name in X.columns.tolist()):
        return X
    names = pd.Index([str(name) for name in X.columns], dtype=object)
    if names.has_duplicates:
        raise ValueError(f"X has more than one column named {names[names.duplicated()][0]!r}")
    frame = X.copy(deep=False)
    frame.columns = names
    return frame
