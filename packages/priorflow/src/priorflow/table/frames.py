"""Any library's table, or an array, as a pandas DataFrame."""

from typing import Any

import narwhals
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array


def as_pandas(table: Any) -> Any:
    """A data frame or series of any library as pandas'. Anything else is left as it is."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    wrapped = narwhals.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    is_frame = isinstance(wrapped, narwhals.DataFrame | narwhals.Series)
    return wrapped.to_pandas() if is_frame else table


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
