"""Checksums of cells and rows, which are the same in every file format and spelling."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.table.kinds import KINDS
from priorflow.table.levels import key_checksums
from priorflow.table.schema import read_levels

Checksums = NDArray[np.uint64]

BYTES = 6
_DROPPED_BITS = 12  # of a float's 52: file formats differ in the last digits that they keep


def level_checksums(column: pd.Series) -> Checksums:
    codes, levels = read_levels(column)
    return key_checksums(levels, BYTES)[codes]


def row_checksums(columns: Iterable[tuple[pd.Series, str]]) -> Checksums:
    """(N,), of at least one pair of a column and its kind."""
    state = np.ones(1, np.uint64)
    for column, kind in columns:
        state = scrambled(state + cell_checksums(column, kind))
    return state >> np.uint64(64 - 8 * BYTES)


def cell_checksums(column: pd.Series, kind: str) -> Checksums:
    if (numbers := KINDS[kind].numbers(column)) is None:
        return level_checksums(column)
    # There are many NaNs and two zeros, each with bits of its own.
    bits = np.where(np.isnan(numbers), np.inf, numbers + 0.0).view(np.uint64)
    return (bits + np.uint64(1 << _DROPPED_BITS - 1)) >> np.uint64(_DROPPED_BITS)


def in_single_precision(column: pd.Series) -> pd.Series:
    """A column of floats rounded to the digits of a float32, whatever their size."""
    if column.dtype != float:
        return column
    mantissas, exponents = np.frexp(column.to_numpy())
    return pd.Series(np.ldexp(mantissas.astype(np.float32).astype(float), exponents))


def scrambled(state: Checksums) -> Checksums:
    """SplitMix64. Model files outlive a version of pandas, whose own hashes may change."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)
