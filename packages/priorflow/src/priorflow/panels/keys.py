"""Which columns tell a table's series apart."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from priorflow.panels.clock import MOST_REPEATS, Clock
from priorflow.plain import Floats, Indices
from priorflow.table.schema import read_levels, read_numbers

_MOST_KEYS, _MOST_CANDIDATES, _ROWS_FOR_A_TRIAL = 3, 12, 20_000
_FEWEST_ROWS_A_SERIES, _FEWEST_ROWS_ALONE = 3, 12
_LEAST_FILL = 0.4  # of the steps between a series' first and last, those that have a row


def named_keys(series_by: Any, kinds: dict[str, str], taken: list[str | None]) -> list[str]:
    names = [str(n) for n in (series_by if isinstance(series_by, list | tuple) else [series_by])]
    for name in names:
        if name not in kinds:
            raise ValueError(f"series_by names {name!r}, which is not a column of X")
        if name in taken:
            raise ValueError(f"series_by names {name!r}, which has another role")
    return list(dict.fromkeys(names))


def series_codes(frame: pd.DataFrame, keys: list[str]) -> Indices:
    """(N,), from 0."""
    return _joined([read_levels(frame[name])[0] for name in keys], len(frame))


def check_keys(frame: pd.DataFrame, keys: list[str], times: Floats) -> None:
    is_repeat = _are_repeats(series_codes(frame, keys), pd.factorize(times)[0])
    if is_repeat.mean() > MOST_REPEATS:
        raise ValueError(
            f"series_by needs one row for each series and time, but {is_repeat.sum():,} rows "
            f"repeat an earlier row's, as row {frame.index[is_repeat.argmax()]} does: name all "
            "the columns that tell the series apart, or add up such rows first"
        )


def find_keys(
    frame: pd.DataFrame, kinds: dict[str, str], order_by: str, times: Floats
) -> list[str] | None:
    """Among the columns of `kinds`: none for a single series, and None if it is no panel.

    A series has one row at a time, and a row at a good share of its steps. Labels come before
    numbers, and few columns before many.
    """
    moments = np.unique(times, return_inverse=True)[1]

    def fill(codes: list[Indices]) -> float:
        series = _joined(codes, len(frame))
        if _are_repeats(series, moments).mean() > MOST_REPEATS:
            return 0.0
        n_series = series.max() + 1
        if len(frame) < max(_FEWEST_ROWS_A_SERIES * n_series, _FEWEST_ROWS_ALONE):
            return 0.0
        clock = Clock.fit(frame[order_by], kinds[order_by] == "date", series)
        steps = pd.Series(clock.steps(frame[order_by]))
        if _are_repeats(series, pd.factorize(steps)[0]).mean() > MOST_REPEATS:
            return 0.0
        by_series = steps.groupby(series)
        return float(len(frame) / (by_series.max() - by_series.min() + 1).sum())

    if fill([]) >= _LEAST_FILL:
        return []
    labels = [name for name, kind in kinds.items() if kind in ("categorical", "text")]
    numbers = [n for n, kind in kinds.items() if kind == "numeric" and _are_whole(frame[n])]
    codes = {name: read_levels(frame[name])[0] for name in labels + numbers if name != order_by}
    n_levels = {name: own.max() + 1 for name, own in codes.items()}
    useful = [name for name in codes if 1 < n_levels[name] <= len(frame) / _FEWEST_ROWS_A_SERIES]
    latest = np.argsort(moments, kind="stable")[-_ROWS_FOR_A_TRIAL:]
    for n_keys in range(1, _MOST_KEYS + 1):
        fills = {
            keys: fill([codes[name] for name in keys])
            for keys in combinations(useful if n_keys == 1 else useful[:_MOST_CANDIDATES], n_keys)
            if _may_be_keys([codes[name][latest] for name in keys], moments[latest])
        }
        best = max(fills, key=lambda keys: round(fills[keys], 2), default=None)
        if best is not None and fills[best] >= _LEAST_FILL:
            return list(best)
    return None


def _may_be_keys(codes: list[Indices], moments: Indices) -> bool:
    return bool(_are_repeats(_joined(codes, len(moments)), moments).mean() <= 5 * MOST_REPEATS)


def _are_whole(column: pd.Series) -> bool:
    numbers = read_numbers(column)
    return bool((numbers == np.round(numbers)).all())


def _joined(codes: list[Indices], n_rows: int) -> Indices:
    series = np.zeros(n_rows, np.intp)
    for own in codes:
        series = pd.factorize(series * (own.max() + 1) + own)[0]
    return series


def _are_repeats(series: Indices, moments: Indices) -> Any:
    return pd.Index(series * (moments.max() + 1) + moments).duplicated()
