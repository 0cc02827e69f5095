"""Telling which rows a model was trained on, from checksums of a bounded number of them."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from priorflow.io.reader import TypedTable
from priorflow.table.checksums import BYTES, Checksums, row_checksums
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


def row_memory(table: TypedTable) -> dict[str, Any]:
    """For JSON. Keeping the smallest checksums samples every table alike."""
    checksums, counts = np.unique(_row_checksums(table), return_counts=True)
    return {
        "checksums": packed(checksums),
        "is_complete": len(checksums) <= _MOST_CHECKSUMS,
        "repeat_share": float(counts[counts > 1].sum() / counts.sum()),
    }


def find_overlap(table: TypedTable, memory: Mapping[str, Any]) -> Overlap:
    known = _unpacked(memory["checksums"])
    checksums = _row_checksums(table)
    is_checked = (checksums <= known.max()) | memory["is_complete"]
    return Overlap(is_checked, np.isin(checksums, known), memory["repeat_share"])


def packed(checksums: Checksums) -> str:
    """The first of the sorted `checksums`, as text."""
    kept = checksums[:_MOST_CHECKSUMS].astype("<u8").view(np.uint8).reshape(-1, 8)[:, :BYTES]
    return base64.b64encode(kept.tobytes()).decode()


def is_among(checksums: Checksums, text: str) -> NDArray[np.bool_]:
    return np.isin(checksums, _unpacked(text))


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
