"""Columns that say something of a row or of its outcome, in place of being features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.io.columns import ColumnReader
from priorflow.io.errors import quoted
from priorflow.io.text import as_text
from priorflow.outcome.censoring import censored, read_ranges
from priorflow.table.levels import level_key

# The estimators find the first three among the columns of X. The others never reach X.
RELATIONS = ("group_by", "order_by", "exposure")
CENSORING = ("event", "upper")
ROLES = (*RELATIONS, "weight", *CENSORING)

_SEEN, _NOT_SEEN = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")


def flag_of(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def read_weights(reader: ColumnReader, name: str) -> pd.Series:
    weights = reader.read(name, "numeric")
    for row in weights.index[~(weights >= 0)]:
        cell = quoted(as_text(reader.sheet.cells[name])[row])
        raise reader.sheet.error(name, row, f"a weight must be zero or more, got {cell}")
    return weights


def read_ends(reader: ColumnReader, target: str, upper: str) -> tuple[pd.Series, pd.Series]:
    """The ends of each outcome's range. An open one, which is empty or infinite, is NaN."""
    cells = reader.sheet.cells
    for name, sign in ((target, "-"), (upper, r"\+?")):
        is_open = as_text(cells[name]).str.fullmatch(f"(?i){sign}(inf|infinity|∞)")
        cells[name] = cells[name].mask(is_open.astype(bool))
    low, high = (reader.read(name, "numeric") for name in (target, upper))
    for row in low.index[low > high]:
        problem = f"the upper end {high[row]:g} is below the target, {low[row]:g}"
        raise reader.sheet.error(upper, row, problem)
    return low, high


def read_censored(
    reader: ColumnReader, target: pd.Series, roles: Mapping[str, str]
) -> NDArray[np.void] | None:
    """The outcomes as a `Regressor` takes them, if `roles` has a column that censors `target`."""
    if "upper" in roles:
        low, high = read_ends(reader, str(target.name), roles["upper"])
        ranges = censored(low.fillna(-np.inf), high.fillna(np.inf))
    elif "event" in roles:
        for row in target.index[target < 0]:
            problem = f"a time to an event cannot be negative, got {target[row]:g}"
            raise reader.sheet.error(str(target.name), row, problem)
        ranges = np.empty(len(target), [("event", bool), ("time", np.float64)])
        ranges["event"] = _read_events(reader, roles["event"], roles.get("event_value"))
        ranges["time"] = target
    else:
        return None
    reader.sheet.notes.append(f"the outcomes are {_census(read_ranges(ranges))}")
    return ranges


def _read_events(reader: ColumnReader, name: str, value: str | None) -> NDArray[np.bool_]:
    cells = reader.read(name, "categorical")
    keys = cells.map({cell: level_key(cell) for cell in cells.dropna().unique()})
    is_seen = keys.isin([level_key(each) for each in (_SEEN if value is None else [value])])
    is_known = is_seen | keys.isin([level_key(each) for each in _NOT_SEEN])
    for row in cells.index[cells.isna()]:
        raise reader.sheet.error(name, row, "it must say whether the event was seen, but is empty")
    for row in cells.index[~is_known & (value is None)]:
        raise reader.sheet.error(
            name,
            row,
            f"expected 1 or 0, yes or no, or true or false, got {quoted(cells[row])}; name the "
            "value that marks an event with --event COLUMN=VALUE",
        )
    return is_seen.to_numpy()


def _census(ranges: Any) -> str:
    low, high = ranges["low"], ranges["high"]
    kinds = {
        "exact": low == high,
        "right-censored": np.isinf(high),
        "left-censored": np.isinf(low),
        "in an interval": np.isfinite(high - low) & (low < high),
    }
    return ", ".join(f"{rows.sum():,} {kind}" for kind, rows in kinds.items() if rows.any())
