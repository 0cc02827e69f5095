"""What kind of values each column holds, and reading a column as that kind."""

import unicodedata
from collections.abc import Mapping
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

KINDS = ("numeric", "categorical", "date")

_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_ISO_DATE = r"\s*\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?\s*"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def infer_column_kinds(
    frame: pd.DataFrame, declared: Mapping[Any, str] | None = None
) -> dict[str, str]:
    """The kind of each column, by name, unless it is `declared`.

    >>> infer_column_kinds(pd.DataFrame({"age": [3.5], "zip": ["007"], "day": ["2021-03-01"]}))
    {'age': 'numeric', 'zip': 'categorical', 'day': 'date'}
    """
    declared = {str(name): kind for name, kind in (declared or {}).items()}
    for name, kind in declared.items():
        if name not in map(str, frame.columns):
            raise ValueError(f"column_kinds names {name!r}, which is not a column of X")
        if kind not in KINDS:
            raise ValueError(f"the kind of column {name!r} must be one of {KINDS}, got {kind!r}")
    return {str(name): declared.get(str(name)) or _kind(column) for name, column in frame.items()}


def _kind(column: pd.Series) -> str:
    if types.is_bool_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return "categorical"
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return "numeric"
    present = column.dropna()
    content = types.infer_dtype(present)
    if content in _NUMBER_TYPES:
        return "numeric"
    if content in ("datetime64", "datetime", "date", "period"):
        return "date"
    looks_dated = content == "string" and present.str.fullmatch(_ISO_DATE).all()
    return "date" if looks_dated and _parse_dates(present).notna().all() else "categorical"


def read_numbers(column: pd.Series) -> NDArray[np.float64]:
    """The column as a new float64 array, with NaN where it is missing."""
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported: column {column.name!r}")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if not types.is_numeric_dtype(column):
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        _check_all_read(column, parsed, "a number")
        column = parsed
    numbers = np.array(column.to_numpy(dtype=np.float64, na_value=np.nan))
    if np.isinf(numbers).any():
        _refuse(column, np.isinf(numbers), "a finite number")
    return numbers


def read_days(column: pd.Series) -> NDArray[np.float64]:
    """Dates as days since 1970 in UTC, with NaN where they are missing."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    dates = _parse_dates(column)
    _check_all_read(column, dates, "a date such as 2021-03-31")
    return np.array((dates - _EPOCH) / pd.Timedelta(days=1), dtype=np.float64)


def read_levels(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's position in a list of the column's levels. Missing is the level `""`.

    Letter case, spacing and Unicode form do not count, and 7 is the same level as 7.0 and "7".
    """
    try:
        codes, values = pd.factorize(column, use_na_sentinel=False)
    except TypeError as error:
        raise TypeError(
            f"column {column.name!r}: each argument must be a string, a number or a date ({error})"
        ) from error
    merged, levels = pd.factorize(np.array([_level(value) for value in values], dtype=object))
    return merged[codes], list(levels)


def _level(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())


def _parse_dates(column: pd.Series) -> pd.Series:
    if not types.is_datetime64_any_dtype(column):
        column = column.astype("string").str.strip()
    return pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")


def _check_all_read(column: pd.Series, parsed: pd.Series, expected: str) -> None:
    lost = np.array(parsed.isna() & column.notna())
    lost[lost] = [bool(str(value).strip()) for value in column[lost]]
    if lost.any():
        _refuse(column, lost, expected)


def _refuse(column: pd.Series, is_bad: NDArray[np.bool_], expected: str) -> NoReturn:
    position = int(is_bad.argmax())
    raise ValueError(
        f"column {column.name!r}, row {column.index[position]}: "
        f"expected {expected}, got {str(column.iloc[position])!r}"
    )
