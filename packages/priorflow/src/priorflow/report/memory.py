"""What a model remembers of its training file, in order to judge later ones.

It knows its rows and groups by the checksums of a bounded number of them.
"""

import base64
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from priorflow.io.dates import in_utc
from priorflow.io.reader import TypedTable
from priorflow.table.checksums import BYTES, Checksums, level_checksums, row_checksums
from priorflow.table.kinds import read_columns

_MOST_CHECKSUMS = 20_000
_CHANCE = 0.01


@dataclass(frozen=True)
class Overlap:
    """Which rows could be checked, and which of those equal a training row, (N,) each.

    `repeat_share` of the training rows equal another one, so that share of new rows would too.
    """

    is_checked: NDArray[np.bool_]
    is_seen: NDArray[np.bool_]
    repeat_share: float

    @property
    def exceeds_chance(self) -> bool:
        n_seen, n_checked = self.is_seen.sum(), self.is_checked.sum()
        return bool(bdtrc(n_seen - 1, n_checked, self.repeat_share) < _CHANCE)

    def __str__(self) -> str:
        n_seen, n_checked = self.is_seen.sum(), self.is_checked.sum()
        sample = "" if self.is_checked.all() else " that could be checked"
        return (
            f"{n_seen:,} of the {n_checked:,} rows{sample} ({n_seen / n_checked:.1%}) "
            f"{'is' if n_seen == 1 else 'are'} also among the training rows"
        )


def memory_of(table: TypedTable) -> dict[str, Any]:
    """For JSON. `read_for_model` hands it back as the later table's `memory`."""
    checksums, counts = np.unique(_row_checksums(table), return_counts=True)
    rows = {
        "checksums": _packed(checksums),
        "is_complete": len(checksums) <= _MOST_CHECKSUMS,
        "repeat_share": float(counts[counts > 1].sum() / counts.sum()),
    }
    learned: dict[str, Any] = {"sha256": _digest(table), "rows": rows}
    if name := table.roles.get("order_by"):
        times = _times(table.features[name])
        learned["extents"] = {name: {"range": [float(times.min()), float(times.max())]}}
    if name := table.roles.get("group_by"):
        learned["groups"] = _packed(np.unique(level_checksums(table.features[name].dropna())))
    return table.memory | learned


def find_overlap(table: TypedTable) -> Overlap | None:
    """None for a model that has no checksums of its training rows."""
    if not (rows := table.memory.get("rows")):
        return None
    known, checksums = _unpacked(rows["checksums"]), _row_checksums(table)
    is_checked = (checksums <= known.max()) | rows["is_complete"]
    return Overlap(is_checked, np.isin(checksums, known), rows["repeat_share"])


def is_the_training_table(table: TypedTable) -> bool:
    """Also where rows repeat too often to be told apart, or a file has no checksums of them."""
    return table.memory.get("sha256") == _digest(table)


def rows_of_known_groups(table: TypedTable) -> int:
    groups = table.features.get(table.roles.get("group_by"))
    if groups is None or "groups" not in table.memory:
        return 0
    return int(np.isin(level_checksums(groups.dropna()), _unpacked(table.memory["groups"])).sum())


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


def _packed(checksums: Checksums) -> str:
    """The first of the sorted `checksums`, as text. The smallest sample every table alike."""
    kept = checksums[:_MOST_CHECKSUMS].astype("<u8").view(np.uint8).reshape(-1, 8)[:, :BYTES]
    return base64.b64encode(kept.tobytes()).decode()


def _unpacked(text: str) -> Checksums:
    kept = np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, BYTES)
    return np.pad(kept, [(0, 0), (0, 8 - BYTES)]).view("<u8").ravel()


def _row_checksums(table: TypedTable) -> Checksums:
    """Of the values that the model reads, so the same in every file format and spelling."""
    features = read_columns(table.features, table.kinds)
    columns = [(features[name], table.kinds[name]) for name in table.needed]
    if table.target is not None:
        columns.append((table.target, "numeric" if table.task == "regression" else "categorical"))
    return row_checksums(columns)
