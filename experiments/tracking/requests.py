"""A request to a served model, as the columns that its method was trained on."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.methods.columns import conform
from priorflow.io.errors import listed
from priorflow.io.text import match_names
from priorflow.table.frames import as_pandas
from priorflow.table.levels import level_key
from priorflow.table.values import LARGEST_EXACT_FLOAT
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL

# For each categorical column, how the training rows spell each `level_key`.
Spellings = dict[str, dict[str, str]]


def spellings_of(X: pd.DataFrame, column_kinds: dict[str, str]) -> Spellings:
    """A rare label is not kept: it may be private. A repeated code of digits is, as MLflow
    can drop its zeros or its last digits."""
    spellings = {}
    for name in (name for name, kind in column_kinds.items() if kind == "categorical"):
        counts = X[name].value_counts(ascending=True)
        spellings[name] = {
            level_key(text) or "": text
            for text, count in zip(counts.index, counts, strict=True)
            if count >= (2 if text.replace(".", "", 1).isdecimal() else FEWEST_ROWS_FOR_A_LABEL)
        }
    return spellings


def needs_text(spellings: Spellings) -> bool:
    """Whether two levels of a column would be one, if they arrived as numbers."""
    return any(
        len({_key_as_number(text) for text in known.values()}) < len(known)
        for known in spellings.values()
    )


def read_request(request: Any, column_kinds: dict[str, str], spellings: Spellings) -> pd.DataFrame:
    """A column that is left out is a gap, as it is when only some records lack its key.

    >>> kinds, spellings = {"size": "numeric", "zone": "categorical"}, {"zone": {"30": "30"}}
    >>> read_request([{"Zone": 30}, {"Zone": None}], kinds, spellings).to_dict("list")
    {'size': [nan, nan], 'zone': ['30', None]}
    """
    frame = _as_frame(request).rename(columns=str)
    found = match_names(column_kinds, frame.columns)
    if not found:
        raise ValueError(f"the request has none of the model's columns, {listed(column_kinds)}")
    frame = pd.DataFrame({name: frame[found[name]] for name in found})
    for name in spellings.keys() & found:
        frame[name] = _with_lost_digits(frame[name], spellings[name])
    X = conform(frame.reindex(columns=list(column_kinds)), column_kinds)
    for name, known in spellings.items():
        # MLflow reads the code 01234 in a CSV request as a number.
        known = {_key_as_number(text): text for text in known.values()} | known
        keys = {text: level_key(text) for text in X[name].dropna().unique()}
        spelled = {text: known.get(key, text) for text, key in keys.items() if key is not None}
        X[name] = pd.Series([spelled.get(text) for text in X[name]], X.index, object)
    return X


def column_of(request: Any, name: str) -> pd.Series | None:
    """A column that need not be one of the model's, as it was sent."""
    frame = _as_frame(request).rename(columns=str)
    return frame.get(match_names([name], frame.columns).get(name))


def _with_lost_digits(column: pd.Series, known: dict[str, str]) -> pd.Series:
    """Beside a gap, MLflow makes floats of long codes. Each is restored if that is certain."""
    if column.dtype.kind != "f" or not (is_long := column.abs() >= LARGEST_EXACT_FLOAT).any():
        return column
    codes = [key for key in known if key.removeprefix("-").isdecimal()]
    by_float = {float(code): code for code in codes}
    if len(by_float) < len(codes) or not column[is_long].isin(by_float).all():
        raise ValueError(
            f"column {column.name!r} has long codes beside a gap, so they arrived as floats and "
            "lost their last digits: send them as text, in quotes"
        )
    return column.astype(object).mask(is_long, column.map(by_float))


def _key_as_number(text: str) -> str:
    try:
        return level_key(int(text) if text.isdecimal() else float(text)) or ""
    except ValueError:
        return level_key(text) or ""


def _as_frame(request: Any) -> pd.DataFrame:
    """A table, a list of records, a dict of columns, or one record."""
    request = dict(request) if isinstance(request, pd.Series) else request
    frame = pd.DataFrame(as_pandas(request)).reset_index(drop=True)
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        frame[name] = pd.Series([_unwrapped(value) for value in frame[name]], dtype=object)
    return frame


def _unwrapped(value: Any) -> Any:
    """MLflow makes an array of each value of `instances` and `inputs`."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
