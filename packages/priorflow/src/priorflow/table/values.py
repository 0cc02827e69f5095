"""One value as a number or as a moment in time, whatever its type and its neighbours."""

import datetime
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from priorflow.table.levels import level_key

NUMBER_TYPES = (Real, Decimal, datetime.timedelta, np.timedelta64, datetime.time)
MOMENT_TYPES = (datetime.date, np.datetime64, pd.Period)
LARGEST_EXACT_FLOAT = 2.0**53  # beyond it, a float stands for several whole numbers
NO_MOMENT = np.datetime64("NaT", "us")

_DURATION = re.compile(r"(-?\d+ days?,? )?[+-]?\d+:\d\d:\d\d(\.\d+)?|-?P[\dT][\dDTHMS.]+")
_PLAIN_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/. ](\d\d?)(?:[-/. ](\d\d?)(?:[T ]+(\d.*))?)?)?")
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?([+-])(\d\d):?(\d\d)?\s*$")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:\.0|[T ](\d.*))?")


def to_number(value: Any) -> float:
    """A float, or NaN for what is no number. Durations and times of day count in seconds.

    >>> [to_number(value) for value in (" 1.5", "TRUE", datetime.time(0, 1), "0:01:00", "tall")]
    [1.5, 1.0, 60.0, 60.0, nan]
    """
    try:
        if isinstance(value, datetime.time):
            value = value.replace(tzinfo=None).isoformat()
        is_duration = isinstance(value, str) and _DURATION.fullmatch(value.strip())
        if is_duration or isinstance(value, datetime.timedelta | np.timedelta64):
            return pd.Timedelta(value) / pd.Timedelta(seconds=1)
        if not isinstance(value, str):
            return float(value)
        if "_" in value:  # Python alone takes 1_2 for 12
            return np.nan
        return float({"true": 1, "false": 0}.get(value.strip().lower(), value))
    except (TypeError, ValueError, OverflowError):
        return np.nan


def to_moment(value: Any) -> np.datetime64:
    """A date, or text that starts with its year, in UTC; or NaT. Years run from 1 to 9999.

    >>> print(to_moment("9999-12-31"), to_moment(20210301), to_moment("01/02/2021"))
    9999-12-31T00:00:00.000000 2021-03-01T00:00:00.000000 NaT
    """
    if isinstance(value, str) and _PLAIN_ISO.fullmatch(value):  # the quick way for the usual case
        with suppress(ValueError):
            return np.datetime64(value, "us")
    if isinstance(value, pd.Period):
        return np.datetime64(value.asfreq("s", "start").ordinal, "s").astype("datetime64[us]")
    if isinstance(value, MOMENT_TYPES):
        return parse_moment(value)
    text = value.strip() if isinstance(value, str) else level_key(value) or ""
    parts = _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text)
    if not parts:
        return NO_MOMENT
    try:
        # Checked here, as pandas would take month 13 for a day.
        day = datetime.date(*(int(part or 1) for part in parts.groups()[:3]))
    except ValueError:
        return NO_MOMENT
    return parse_moment(f"{day} {parts[4]}" if parts[4] else day)


def to_offset(text: str) -> float:
    """The seconds by which a written time is ahead of UTC, or zero if it does not say.

    >>> to_offset("2021-03-01T09:30-05:00"), to_offset("2021-03-01")
    (-18000.0, 0.0)
    """
    found = _OFFSET.search(text)
    return float(f"{found[1]}{int(found[2]) * 3600 + int(found[3] or 0) * 60}") if found else 0.0


def parse_moment(value: Any) -> np.datetime64:
    """Whatever pandas takes for a date, in UTC; or NaT. Without a time zone it counts as UTC.

    One value at a time: in a column, pandas 2 loses the years past 2262, and lends one cell's
    time zone to the next.
    """
    try:
        return pd.Timestamp(value).to_datetime64().astype("datetime64[us]")
    except (ValueError, OverflowError):
        return NO_MOMENT
