"""The types in which methods get their columns, in training and in serving alike."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from priorflow.table.schema import read_moments, read_numbers


def conform(frame: pd.DataFrame, column_kinds: dict[str, str]) -> pd.DataFrame:
    """The feature columns, in order, each in the one type that methods may expect of its kind.

    Dates are in UTC, with no zone: `zones_of` tells the zones that they had.
    """
    readers = {"categorical": _read_text, "date": read_moments, "numeric": read_numbers}
    readers["text"] = _read_text
    columns = {name: readers[kind](frame[name]) for name, kind in column_kinds.items()}
    return pd.DataFrame(columns, frame.index)


def zones_of(frame: pd.DataFrame) -> dict[str, str]:
    """The time zone, or offset, of each column that has one other than UTC.

    >>> times = pd.date_range("2024-01-01", periods=1)
    >>> zones_of(pd.DataFrame({"at": times.tz_localize("Europe/Oslo"), "day": times}))
    {'at': 'Europe/Oslo'}
    """
    zoned = frame.select_dtypes("datetimetz")
    zones = {str(name): pa.lib.tzinfo_to_string(column.dt.tz) for name, column in zoned.items()}
    return {name: zone for name, zone in zones.items() if zone != "UTC"}


def _read_text(column: pd.Series) -> pd.Series:
    codes, values = pd.factorize(column)
    texts = np.array([*map(_as_text, values), None], object)
    return pd.Series(texts[codes], column.index, object)


def _as_text(value: Any) -> str:
    """One gap among integer codes makes floats of them all, and 30.0 must still be "30"."""
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if is_whole else value)
