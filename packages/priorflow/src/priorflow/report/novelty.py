"""Which columns make rows unlike the training rows. The estimators only say which rows."""

from typing import Any

import numpy as np
import pandas as pd

from priorflow.io.dates import in_utc
from priorflow.io.errors import quoted
from priorflow.io.reader import TypedTable
from priorflow.table.checksums import BYTES, level_checksums
from priorflow.table.encoder import are_usual
from priorflow.table.levels import key_checksums, level_key

_MOST_LEVELS = 100
_NAMED_COLUMNS = 3


def extents(table: TypedTable) -> dict[str, dict[str, Any]]:
    """What each column holds, for JSON: whether gaps are usual, and its range or its few levels.

    Levels are kept as checksums, since a text may be long, or private. They are sorted, so that
    those of different columns do not line up as rows.
    """
    found: dict[str, dict[str, Any]] = {}
    for name, column in table.features.items():
        is_feature = name not in (table.roles.get("group_by"), table.roles.get("exposure"))
        if not is_feature or table.written_as(name) == "text":
            continue
        present = column.dropna()
        found[name] = {"has_gaps": bool(are_usual(len(column) - len(present), len(column)))}
        if table.written_as(name) != "categorical" and len(present):
            found[name]["range"] = [
                float(as_numbers(present).min()),
                float(as_numbers(present).max()),
            ]
        elif present.nunique() <= _MOST_LEVELS:
            found[name]["level_checksums"] = np.unique(level_checksums(present)).tolist()
    return found


def describe_unfamiliar(table: TypedTable, is_unfamiliar: np.ndarray) -> str:
    """A sentence that counts the unfamiliar rows, and names the columns most often to blame."""
    rows, counts = table.features[is_unfamiliar], {}
    for name, extent in table.memory.get("extents", {}).items():
        present = rows[name].dropna()
        if not extent["has_gaps"]:
            counts[f"{quoted(name)} has a gap"] = len(rows) - len(present)
        if "range" in extent:
            is_inside = as_numbers(present).between(*extent["range"])
            counts[f"{quoted(name)} is outside the training range"] = (~is_inside).sum()
        elif known := _known_levels(extent):
            is_known = np.isin(level_checksums(present), np.array(known, np.uint64))
            counts[f"{quoted(name)} has a new value"] = (~is_known).sum()
    commonest = sorted(counts.items(), key=lambda item: -item[1])[:_NAMED_COLUMNS]
    causes = ", ".join(f"{cause} in {count:,}" for cause, count in commonest if count)
    sentence = f"{len(rows):,} of {len(table.features):,} rows are unlike the training rows"
    return f"{sentence}: {causes}" if causes else sentence


def _known_levels(extent: dict[str, Any]) -> list[int]:
    spelled_out = (level_key(level) or "" for level in extent.get("levels", ()))  # in older files
    return extent.get("level_checksums") or key_checksums(spelled_out, BYTES).tolist()


def as_numbers(column: pd.Series) -> pd.Series:
    is_dated = column.dtype.kind == "M"
    return (in_utc(column) - pd.Timestamp(0, unit="s")).dt.total_seconds() if is_dated else column
