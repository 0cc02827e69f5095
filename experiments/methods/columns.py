"""The types in which methods get their columns, in training and in serving alike."""

import pandas as pd


def conform(frame: pd.DataFrame, column_kinds: dict[str, str]) -> pd.DataFrame:
    """The feature columns, in order, each in the one type that methods may expect of its kind."""
    columns = {}
    for name, kind in column_kinds.items():
        column = frame[name]
        if kind == "categorical":
            columns[name] = column.astype("string").astype(object).where(column.notna(), None)
        elif kind == "date":
            dates = pd.to_datetime(column, utc=True, format="ISO8601")
            columns[name] = dates.dt.tz_localize(None).dt.as_unit("us")
        else:
            columns[name] = pd.to_numeric(column).astype(float)
    return pd.DataFrame(columns)
