"""Values that a user has declared to mean a gap, such as -999."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from priorflow.table.levels import level_key
from priorflow.table.schema import read_levels, without_arrow
from priorflow.table.values import to_number


def without_marks(frame: pd.DataFrame, marks: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """`frame`, with a gap for each of a column's `marks`.

    >>> without_marks(pd.DataFrame({"age": [-999.0, 40.0]}), {"age": ["-999"]})["age"].tolist()
    [nan, 40.0]
    """
    frame = frame.copy(deep=False) if marks else frame
    for name in (name for name in marks if name in frame):
        column = without_arrow(frame[name])
        if column.dtype.kind == "f":
            is_marked = column.isin([to_number(mark) for mark in marks[name]]).to_numpy(bool)
        else:
            codes, levels = read_levels(column)
            is_marked = np.isin(levels, [level_key(mark) or "" for mark in marks[name]])[codes]
        if is_marked.any():
            exact = column.convert_dtypes() if column.dtype.kind in "iub" else column
            frame[name] = exact.mask(is_marked)
    return frame
