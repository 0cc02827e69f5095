"""What a model remembers of its training file, in order to judge later ones."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from priorflow.io.dates import in_utc
from priorflow.io.reader import TypedTable
from priorflow.report.overlap import is_among, packed, row_memory
from priorflow.table.checksums import level_checksums


def memory_of(table: TypedTable) -> dict[str, Any]:
    """For JSON. `read_for_model` hands it back as the later table's `memory`."""
    learned: dict[str, Any] = {"sha256": _digest(table), "rows": row_memory(table)}
    if name := table.roles.get("order_by"):
        times = _times(table.features[name])
        learned["extents"] = {name: {"range": [float(times.min()), float(times.max())]}}
    if name := table.roles.get("group_by"):
        learned["groups"] = packed(np.unique(level_checksums(table.features[name].dropna())))
    return table.memory | learned


def is_the_training_table(table: TypedTable) -> bool:
    """Also where rows repeat too often to be told apart, or a file has no checksums of them."""
    return table.memory.get("sha256") == _digest(table)


def rows_of_known_groups(table: TypedTable) -> int:
    groups = table.features.get(table.roles.get("group_by"))
    if groups is None or "groups" not in table.memory:
        return 0
    return int(is_among(level_checksums(groups.dropna()), table.memory["groups"]).sum())


def rows_before_the_end(table: TypedTable) -> int:
    name = table.roles.get("order_by")
    extent = table.memory.get("extents", {}).get(name)
    return int((_times(table.features[name]) <= extent["range"][1]).sum()) if extent else 0


def _times(column: pd.Series) -> pd.Series:
    is_dated = column.dtype.kind == "M"
    return (in_utc(column) - pd.Timestamp(0, unit="s")).dt.total_seconds() if is_dated else column


def _digest(table: TypedTable) -> str:
    """Of the first rows as they were read, so that it is the same in every file format."""
    head = table.features[:100][table.needed].to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(f"{len(table.features)}\n{head}".encode()).hexdigest()
