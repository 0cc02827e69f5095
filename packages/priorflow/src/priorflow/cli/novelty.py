"""Which columns make rows unlike the training rows. The estimators only say which rows."""

from typing import Any

import numpy as np
import pandas as pd

from priorflow.io.errors import quoted
from priorflow.io.reader import TypedTable
from priorflow.table.levels import level_key

_MOST_LEVELS = 100
_NAMED_COLUMNS = 3


def extents(table: TypedTable) -> dict[str, dict[str, Any]]:
    """What each column holds, for JSON: whether it has gaps, and its range or its few levels."""
    found: dict[str, dict[str, Any]] = {}
    for name, column in table.features.items():
        present = column.dropna()
        found[name] = {"has_gaps": len(present) < len(column)}
        if table.kinds[name] != "categorical" and len(present):
            found[name]["range"] = [float(_numbers(present).min()), float(_numbers(present).max())]
        elif present.nunique() <= _MOST_LEVELS:
            found[name]["levels"] = [level_key(level) for level in present.unique()]
    return found


def describe_unfamiliar(table: TypedTable, is_unfamiliar: np.ndarray) -> str:
    """A sentence that counts the unfamiliar rows, and names the columns most often to blame."""
    rows, counts = table.features[is_unfamiliar], {}
    for name, extent in table.memory.get("extents", {}).items():
        present = rows[name].dropna()
        if not extent["has_gaps"]:
            counts[f"{quoted(name)} has a gap"] = len(rows) - len(present)
        if "range" in extent:
            is_inside = _numbers(present).between(*extent["range"])
            counts[f"{quoted(name)} is outside the training range"] = (~is_inside).sum()
        elif "levels" in extent:
            is_known = present.astype(str).map(level_key).isin(map(level_key, extent["levels"]))
            counts[f"{quoted(name)} has a new value"] = (~is_known).sum()
    commonest = sorted(counts.items(), key=lambda item: -item[1])[:_NAMED_COLUMNS]
    causes = ", ".join(f"{cause} in {count:,}" for cause, count in commonest if count)
    sentence = f"{len(rows):,} of {len(table.features):,} rows are unlike the training rows"
    return f"{sentence}: {causes}" if causes else sentence


def _numbers(column: pd.Series) -> pd.Series:
    is_dated = column.dtype.kind == "M"
    return (column - pd.Timestamp(0, unit="s")).dt.total_seconds() if is_dated else column
