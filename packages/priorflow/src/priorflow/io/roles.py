"""The target, and the columns that say something of a row in place of being features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.io.columns import INFINITY, ColumnReader
from priorflow.io.errors import InputError, check_choice, listed, quoted
from priorflow.io.layout import Sheet
from priorflow.io.text import as_text, match_names, read_categories, without_gaps
from priorflow.table.levels import level_key
from priorflow.target.censoring import censored, read_ranges

# The estimators find the first three among the columns of X. The others never reach X.
RELATIONS = ("group_by", "order_by", "exposure")
CENSORING = ("event", "upper")
ROLES = (*RELATIONS, "weight", *CENSORING)

_SEEN, _NOT_SEEN = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")


def flag_of(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def find_roles(
    sheet: Sheet, roles: Mapping[str, str | None], target: str | None, dropped: set[str | None]
) -> dict[str, str]:
    """Each role's column. An event may be given as COLUMN=VALUE, which adds its `event_value`."""
    named: dict[str, str] = {}
    uses = {target: "--target"}
    for role, name in roles.items():
        check_choice("a column's role", role, ROLES)
        if name is None:
            continue
        if role == "event" and "=" in name and not match_names([name], sheet.cells):
            name, _, named["event_value"] = name.rpartition("=")
        name = named[role] = sheet.find_column(name)
        if other := uses.get(name) or (role in RELATIONS and name in dropped and "--drop"):
            raise InputError(f"{quoted(name)} cannot be given to {other} and to {flag_of(role)}")
        uses[name] = flag_of(role)
    if (value := named.get("event_value")) is not None:
        values = read_categories(sheet.cells[named["event"]]).dropna().unique()
        if level_key(value) not in map(level_key, values):
            problem = f"no row has {quoted(value)}, which --event names; they have {listed(values)}"
            raise InputError(f"{sheet.source.path}, column {quoted(named['event'])}: {problem}")
    if set(CENSORING) <= named.keys():
        raise InputError("give --event or --upper, not both: an empty upper end is censored too")
    return named


def find_censoring(
    sheet: Sheet, given: Mapping[str, str | None], fitted: Mapping[str, str], target: str
) -> dict[str, str]:
    if any(given.values()):
        return find_roles(sheet, given, target, set())
    for role in fitted.keys() & CENSORING:
        if not (found := match_names([fitted[role]], sheet.cells)):
            raise InputError(
                f"{sheet.source.path}: missing column {quoted(fitted[role])}, which says which "
                f"outcomes are censored; if it has another name, pass {flag_of(role)}"
            )
        return {**fitted, role: found[fitted[role]]}
    return {}


def read_weights(reader: ColumnReader, name: str) -> pd.Series:
    weights = reader.read(name, "numeric")
    for row in weights.index[~(weights >= 0)]:
        cell = quoted(as_text(reader.sheet.cells[name])[row])
        raise reader.sheet.error(name, row, f"a weight must be zero or more, got {cell}")
    return weights


def _read_ends(reader: ColumnReader, target: str, upper: str) -> tuple[pd.Series, pd.Series]:
    """The ends of each outcome's range. An open one, which is empty or infinite, is NaN."""
    cells = reader.sheet.cells
    for name, sign in ((target, "-"), (upper, r"\+?")):
        is_open = as_text(cells[name]).str.fullmatch(sign + INFINITY)
        cells[name] = cells[name].mask(is_open.astype(bool))
    low, high = (reader.read(name, "numeric") for name in (target, upper))
    for row in low.index[low > high]:
        problem = f"the upper end {high[row]:g} is below the target, {low[row]:g}"
        raise reader.sheet.error(upper, row, problem)
    return low, high


def read_outcomes(
    reader: ColumnReader, name: str, task: str, roles: Mapping[str, str], skip_missing: bool
) -> tuple[pd.Series, NDArray[np.void] | None]:
    """The target; and if one of `roles` censors it, the outcomes as a `Regressor` takes them."""
    ranges = None
    if "upper" in roles:
        low, high = _read_ends(reader, name, roles["upper"])
        target = _without_gaps(reader, low.fillna(high), task, skip_missing)
        ranges = censored(low[target.index].fillna(-np.inf), high[target.index].fillna(np.inf))
    else:
        target = reader.read(name, "numeric" if task == "regression" else "categorical")
        target = _without_gaps(reader, target, task, skip_missing)
    if "event" in roles:
        for row in target.index[target < 0]:
            problem = f"a time to an event cannot be negative, got {target[row]:g}"
            raise reader.sheet.error(name, row, problem)
        ranges = np.empty(len(target), [("event", bool), ("time", np.float64)])
        ranges["event"] = _read_events(reader, roles["event"], roles.get("event_value"))
        ranges["time"] = target
    if ranges is not None:
        reader.sheet.notes.append(f"the outcomes are {_census(read_ranges(ranges))}")
    return target, ranges


def _without_gaps(reader: ColumnReader, outcomes: pd.Series, task: str, skip: bool) -> pd.Series:
    """The rows that lack a target are refused, or with `skip` leave the sheet."""
    sheet, name = reader.sheet, str(outcomes.name)
    gaps = outcomes.index[outcomes.isna()]
    if len(gaps) == len(outcomes):
        raise sheet.error(name, gaps[0], "the target is missing, here and in every other row")
    # A cell that holds something can be a gap only by --missing, which is leave enough to skip it.
    cells = as_text(sheet.cells[name][gaps])
    is_declared = cells.index.isin(without_gaps(cells, words_count=task != "regression").index)
    unexpected = cells[~is_declared] if name in set().union(*reader.marked.values()) else cells
    if len(unexpected) and not skip:
        others = f", as in {len(unexpected) - 1:,} more" if len(unexpected) > 1 else ""
        cause = f" ({quoted(unexpected.iloc[0])} marks a gap)" if unexpected.iloc[0] else ""
        problem = f"the target is missing{cause}{others}; fill it in, or pass --skip-missing-target"
        raise sheet.error(name, unexpected.index[0], problem)
    if len(gaps):
        sheet.notes.append(f"skipped {len(gaps):,} row(s) without a target")
        sheet.cells = sheet.cells.drop(gaps)
    return outcomes.drop(gaps)


def _read_events(reader: ColumnReader, name: str, value: str | None) -> NDArray[np.bool_]:
    cells = reader.read(name, "categorical")
    keys = cells.map({cell: level_key(cell) for cell in cells.dropna().unique()})
    is_seen = keys.isin([level_key(each) for each in (_SEEN if value is None else [value])])
    is_known = is_seen | keys.isin([level_key(each) for each in _NOT_SEEN])
    for row in cells.index[cells.isna()]:
        raise reader.sheet.error(name, row, "it must say whether the event was seen, but is empty")
    for row in cells.index[~is_known & (value is None)]:
        problem = f"expected 1 or 0, yes or no, or true or false, got {quoted(cells[row])}"
        remedy = "name the value that marks an event with --event COLUMN=VALUE"
        raise reader.sheet.error(name, row, f"{problem}; {remedy}")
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
