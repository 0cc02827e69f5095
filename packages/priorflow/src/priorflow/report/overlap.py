"""Telling which rows a model was trained on, from checksums of a bounded number of them."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom

from priorflow.io.reader import TypedTable
from priorflow.table.schema import read_days, read_levels, read_numbers

Checksums = NDArray[np.uint64]

_MOST_CHECKSUMS = 20_000
_BYTES = 6
_DROPPED_BITS = 12  # of a float's 52: file formats differ in the last digits that they keep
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
        return bool(binom.sf(n_seen - 1, n_checked, self.repeat_share) < _CHANCE)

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
    kept = checksums[:_MOST_CHECKSUMS].astype("<u8").view(np.uint8).reshape(-1, 8)[:, :_BYTES]
    return {
        "checksums": base64.b64encode(kept.tobytes()).decode(),
        "is_complete": len(checksums) <= _MOST_CHECKSUMS,
        "repeat_share": float(counts[counts > 1].sum() / counts.sum()),
    }


def find_overlap(table: TypedTable, memory: Mapping[str, Any]) -> Overlap:
    packed = np.frombuffer(base64.b64decode(memory["checksums"]), np.uint8).reshape(-1, _BYTES)
    known = np.pad(packed, [(0, 0), (0, 8 - _BYTES)]).view("<u8").ravel()
    checksums = _row_checksums(table)
    is_checked = (checksums <= known.max()) | memory["is_complete"]
    return Overlap(is_checked, np.isin(checksums, known), memory["repeat_share"])


def text_checksums(texts: Iterable[str]) -> Checksums:
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    digests = (hashlib.blake2b(each, digest_size=_BYTES).digest() for each in encoded)
    return np.array([int.from_bytes(each, "little") for each in digests], np.uint64)


def _row_checksums(table: TypedTable) -> Checksums:
    """Of the values that the model reads, so the same in every file format and spelling."""
    columns = [(table.features[name], kind) for name, kind in table.kinds.items()]
    if table.target is not None:
        columns.append((table.target, "numeric" if table.task == "regression" else "categorical"))
    state = np.ones(len(table.features), np.uint64)
    for column, kind in columns:
        state = _scrambled(state + _cell_checksums(column, kind))
    return state >> np.uint64(64 - 8 * _BYTES)


def _cell_checksums(column: pd.Series, kind: str) -> Checksums:
    if kind == "categorical":
        codes, levels = read_levels(column)
        return text_checksums(levels)[codes]
    numbers = read_days(column) if kind == "date" else read_numbers(column)
    # There are many NaNs and two zeros, each with bits of its own.
    bits = np.where(np.isnan(numbers), np.inf, numbers + 0.0).view(np.uint64)
    return (bits + np.uint64(1 << _DROPPED_BITS - 1)) >> np.uint64(_DROPPED_BITS)


def _scrambled(state: Checksums) -> Checksums:
    """SplitMix64. Model files outlive a version of pandas, whose own hashes may change."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)
