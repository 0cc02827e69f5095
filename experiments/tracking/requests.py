"""A request to a served model, as the columns that its method was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments.methods.columns import conform
from priorflow.io.errors import listed
from priorflow.io.text import match_names
from priorflow.table.frames import as_pandas
from priorflow.table.levels import level_key

# For each categorical column, how the training rows spell each `level_key`.
Spellings = dict[str, dict[str, str]]


def spellings_of(X: pd.DataFrame, column_kinds: dict[str, str]) -> Spellings:
    """A value that was seen once is not kept: it may be long, or private."""
    spellings = {}
    for name in (name for name, kind in column_kinds.items() if kind == "categorical"):
        counts = X[name].value_counts(ascending=True)
        spellings[name] = {level_key(text) or "": text for text in counts.index[counts > 1]}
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
    X = conform(frame.reindex(columns=list(column_kinds)), column_kinds)
    for name, known in spellings.items():
        # MLflow reads the code 01234 in a CSV request as a number.
        known = {_key_as_number(text): text for text in known.values()} | known
        keys = {text: level_key(text) for text in X[name].dropna().unique()}
        spelled = {text: known.get(key, text) for text, key in keys.items() if key is not None}
        X[name] = pd.Series([spelled.get(text) for text in X[name]], X.index, object)
    return X


def _key_as_number(text: str) -> str:
    try:
        return level_key(int(text) if text.isdecimal() else float(text)) or ""
    except ValueError:
        return level_key(text) or ""


def _as_frame(request: Any) -> pd.DataFrame:
    """A table, a list of records, a dict of columns, or one record."""
    request = as_pandas(request)
    if isinstance(request, Mapping | pd.Series):
        request = {name: np.atleast_1d(np.array(each, object)) for name, each in request.items()}
    frame = pd.DataFrame(request).reset_index(drop=True)
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        frame[name] = pd.Series([_unwrapped(value) for value in frame[name]], dtype=object)
    return frame


def _unwrapped(value: Any) -> Any:
    """MLflow makes an array of each value of `instances` and `inputs`."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
