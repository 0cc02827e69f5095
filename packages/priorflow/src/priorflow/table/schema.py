"""What kind of values each column holds, and reading a column as that kind.

A value is read the same whatever the type of its column, and whatever the other rows hold.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types

from priorflow.table.levels import level_key
from priorflow.table.values import MOMENT_TYPES, NO_MOMENT, NUMBER_TYPES, to_moment, to_number

_FEWEST_TEXTS, _MANY_TEXTS, _FEWEST_WORDS = 20, 100, 3

_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?\s*")


def infer_column_kinds(
    frame: pd.DataFrame, declared: Mapping[Any, str] | None = None
) -> dict[str, str]:
    """The kind of each column, by name, unless it is `declared`.

    An empty column is categorical, the kind that takes whatever comes later.

    >>> infer_column_kinds(pd.DataFrame({"age": [3.5], "zip": ["007"], "day": ["2021-03-01"]}))
    {'age': 'numeric', 'zip': 'categorical', 'day': 'date'}
    """
    declared = {str(name): kind for name, kind in (declared or {}).items()}
    for name in declared:
        if name not in map(str, frame.columns):
            raise ValueError(f"column_kinds names {name!r}, which is not a column of X")
    return {str(name): declared.get(str(name)) or _kind(column) for name, column in frame.items()}


def is_free_text(column: pd.Series) -> bool:
    """Whether a column of levels holds phrases, too many to be learned one by one."""
    if column.dtype == "category" or types.is_numeric_dtype(column):
        return False
    codes, texts = read_levels(column.iloc[:: len(column) // 20_000 + 1])
    n_given = np.count_nonzero(~are_gaps(codes, texts))
    if len(texts) < max(_FEWEST_TEXTS, min(_MANY_TEXTS, n_given / 2)):
        return False
    # Some scripts put no spaces between their words.
    n_words = [max(len(text.split()), 0 if text.isascii() else len(text) // 8) for text in texts]
    return bool(np.median(n_words) >= _FEWEST_WORDS)


def _kind(column: pd.Series) -> str:
    column = without_arrow(column).dropna()
    if column.empty or types.is_bool_dtype(column) or column.dtype == "category":
        return "categorical"
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return "numeric"
    if types.is_datetime64_any_dtype(column):
        return "date"
    kinds = set()
    for value in _distinct(column)[1].tolist():
        if _is_iso_date(value) or isinstance(value, MOMENT_TYPES):
            kinds.add("date")
        elif isinstance(value, NUMBER_TYPES) and not isinstance(value, bool):
            kinds.add("numeric")
        elif level_key(value) is not None:
            return "categorical"
    return kinds.pop() if len(kinds) == 1 else "categorical"


def _is_iso_date(value: Any) -> bool:
    is_alike = isinstance(value, str) and _ISO_DATE.fullmatch(value)
    return bool(is_alike) and to_moment(value) is not NO_MOMENT


def read_numbers(column: pd.Series) -> NDArray[np.float64]:
    """The column as a new float64 array, with NaN where it is missing. Durations are seconds."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":  # the usual case, quickly
        numbers = column.to_numpy().astype(np.float64)
        if not np.isinf(numbers).any():
            return numbers
    column = without_arrow(column)
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported: column {column.name!r}")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if types.is_numeric_dtype(column):
        numbers = np.array(column.to_numpy(dtype=np.float64, na_value=np.nan))
    else:
        numbers = _read_each(column, to_number, np.nan, "a number")
    if np.isinf(numbers).any():
        refuse(column, np.isinf(numbers), "a finite number")
    return numbers


def read_moments(column: pd.Series) -> NDArray[np.datetime64]:
    """Dates as microseconds in UTC, with NaT where they are missing."""
    column = without_arrow(column)
    if not types.is_datetime64_any_dtype(column):
        return _read_each(column, to_moment, NO_MOMENT, "a date such as 2021-03-31")
    naive = column if column.dt.tz is None else column.dt.tz_convert(None)
    return naive.to_numpy().astype("datetime64[us]")


def read_days(column: pd.Series) -> NDArray[np.float64]:
    """Dates as days since 1970 in UTC, with NaN where they are missing."""
    return (read_moments(column) - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def read_levels(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's position in a list of the column's `level_key`s. Missing is the level `""`."""
    codes, values = _distinct(without_arrow(column))
    positions: dict[str, int] = {}
    merged = [positions.setdefault(level_key(value) or "", len(positions)) for value in values]
    return np.array(merged, np.intp)[codes], list(positions)


def are_gaps(codes: NDArray[np.intp], levels: list[str]) -> NDArray[np.bool_]:
    """Which rows are missing, from what `read_levels` gives."""
    return codes == (levels.index("") if "" in levels else -1)


def without_arrow(column: pd.Series) -> pd.Series:
    """A column of an Arrow type in pandas' own. Integers beside a gap keep all their digits."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    values = pa.array(column.array)
    if pa.types.is_integer(values.type) and values.null_count:
        return column.astype("UInt64" if values.type == pa.uint64() else "Int64")
    if pa.types.is_time(values.type):  # Python's times have no nanoseconds
        values = values.cast(pa.time64("us"), safe=False)
    if pa.types.is_nested(values.type):
        return pd.Series(values.to_pylist(), column.index, object, column.name)
    return values.to_pandas(date_as_object=False).set_axis(column.index).rename(column.name)


def _distinct(column: pd.Series) -> tuple[NDArray[np.intp], Any]:
    try:
        return pd.factorize(column, use_na_sentinel=False)
    except TypeError as error:
        raise TypeError(
            f"column {column.name!r}: each argument must be a string, a number or a date ({error})"
        ) from error


def _read_each(column: pd.Series, read: Callable[[Any], Any], gap: Any, expected: str) -> NDArray:
    codes, distinct = _distinct(column)
    dtype = np.array(gap).dtype
    values = np.array([gap if pd.isna(each) else read(each) for each in distinct], dtype)
    is_lost = pd.isna(values)
    is_lost[is_lost] = [level_key(each) is not None for each in distinct[is_lost]]
    if is_lost.any():
        refuse(column, is_lost[codes], expected)
    return values[codes]


def refuse(column: pd.Series, is_bad: NDArray[np.bool_], expected: str) -> NoReturn:
    position = int(is_bad.argmax())
    raise ValueError(
        f"column {column.name!r}, row {column.index[position]}: "
        f"expected {expected}, got {str(column.iloc[position])!r}"
    )
