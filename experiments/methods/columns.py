"""The types in which methods get their columns, in training and in serving alike."""

from typing import Any

import numpy as np
import pandas as pd

from priorflow.table.schema import read_moments, read_numbers


def conform(frame: pd.DataFrame, column_kinds: dict[str, str]) -> pd.DataFrame:
    """The feature columns, in order, each in the one type that methods may expect of its kind.

    Stored MLflow models import this function by name.
    """
    readers = {"categorical": _read_text, "date": read_moments, "numeric": read_numbers}
    columns = {name: readers[kind](frame[name]) for name, kind in column_kinds.items()}
    return pd.DataFrame(columns, frame.index)


def _read_text(column: pd.Series) -> pd.Series:
    codes, values = pd.factorize(column)
    texts = np.array([*map(_as_text, values), None], object)
    return pd.Series(texts[codes], column.index, object)


def _as_text(value: Any) -> str:
    """One gap among integer codes makes floats of them all, and 30.0 must still be "30"."""
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if is_whole else value)
