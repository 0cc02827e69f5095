"""The kinds of column by name, and the door at which users' cells become their values."""

from collections.abc import Mapping

import pandas as pd

from priorflow.plain import UnknownClass
from priorflow.table.columns import CategoryColumn, Column, NumberColumn
from priorflow.table.dates import DateColumn
from priorflow.table.schema import are_gaps, read_levels, refuse
from priorflow.table.text import TextColumn

KINDS: dict[str, type[Column]] = {
    "numeric": NumberColumn,
    "categorical": CategoryColumn,
    "date": DateColumn,
    "text": TextColumn,
}


def base_kinds(kinds: Mapping[str, str]) -> dict[str, str]:
    """For each column, the built-in kind that it is learned as."""
    return {name: _kind(name, kind).base for name, kind in kinds.items()}


def read_columns(frame: pd.DataFrame, kinds: Mapping[str, str]) -> pd.DataFrame:
    """`frame` as its columns' kinds `read` it. A cell that is lost on the way is refused."""
    own = [name for name, kind in kinds.items() if _kind(name, kind).read is not Column.read]
    frame = frame.copy(deep=False) if own else frame
    for name in (name for name in own if name in frame):
        cells = frame[name]
        frame[name] = KINDS[kinds[name]].read(cells.astype(object) if _is_coded(cells) else cells)
        is_lost = frame[name].isna().to_numpy()
        if is_lost.any() and (is_lost := is_lost & ~are_gaps(*read_levels(cells))).any():
            refuse(cells, is_lost, f"a value of the kind {kinds[name]!r}")
    return frame


def _is_coded(cells: pd.Series) -> bool:
    """What is mapped from pandas' categories stays one, though it may hold numbers."""
    return isinstance(cells.dtype, pd.CategoricalDtype)


def _kind(name: str, kind: str) -> type[Column]:
    if not isinstance(kind, str) or kind not in KINDS:
        raise UnknownClass(
            f"the kind of column {name!r} must be one of {tuple(KINDS)}, got {kind!r}; "
            "add a kind of your own to priorflow.table.kinds.KINDS first"
        )
    return KINDS[kind]
