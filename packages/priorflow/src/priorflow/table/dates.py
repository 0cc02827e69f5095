"""Dates, on the calendar and the clock of the place that they come from."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types
from scipy.special import chdtrc

from priorflow.plain import Floats, Indices
from priorflow.table.columns import Features, NumberColumn, Signal
from priorflow.table.rows import Novelty
from priorflow.table.schema import read_days, without_arrow
from priorflow.table.values import to_offset

_DAYS_WITH_ZONE_RULES = (-25_000, 84_000)  # 1901 to 2199
# The kinds of date, and their shares of the calendar: seven weekdays; a month's first, last and
# other days; twelve months; and 24 hours.
_FIRST_KINDS = np.array([0, 7, 10, 22])
_SHARES = np.repeat([1 / 7, 12 / 365, 341 / 365, 1 / 12, 1 / 24], [7, 2, 1, 12, 24])
_CHANCE_OF_A_PATTERN = 0.01
_FEWEST_DATES, _DATES_TO_SHOW_A_KIND = 20, 3


@dataclass(frozen=True)
class DateColumn(NumberColumn, tag="column.date"):
    """Dates, as elapsed time and a place in the year, the week, the day and perhaps the month.

    Those places are read in the training rows' `zone`. If the rows had only offsets from UTC, it
    `follows_offsets`: a date that has one is read as it is written. `is_odd` marks the kinds of
    date that training hardly showed.
    """

    zone: str = "UTC"
    follows_offsets: bool = False
    is_odd: NDArray[np.bool_] | None = None

    base = written_as = "date"
    turn, learns_from_targets = 1, True
    numbers = staticmethod(read_days)

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple[NumberColumn | None, Features]:
        days, start = read_days(column), cls.in_its_zone(column)
        local = start._local_days(column, days)
        idle = _idle_parts_of_the_month(local, signal.values)
        parts = {part: own for part, own in _parts(days, local).items() if part not in idle}
        fitted, features = start._fitted(parts)
        return fitted, start._with_odd_dates(features, local)

    @classmethod
    def in_its_zone(cls, column: pd.Series) -> "DateColumn":
        """A column that knows only where its dates come from, and the kinds that it lacks."""
        days = read_days(column)
        start = cls(str(column.name), {}, False, *_clock(without_arrow(column), days))
        local = start._local_days(column, days)
        return replace(start, is_odd=_odd_kinds(np.unique(local[~np.isnan(local)])))

    def are_odd(self, local: Floats) -> NDArray[np.bool_]:
        """(N,): the `local_days` of a kind that training hardly showed."""
        if self.is_odd is None or not self.is_odd.any():
            return np.zeros(len(local), bool)
        return self.is_odd[_kinds(local)].any(0) & ~np.isnan(local)

    def local_days(self, column: pd.Series) -> Floats:
        """Days since 1970 on the local clock, (N,)."""
        return self._local_days(column, read_days(column))

    def encode(self, column: pd.Series) -> Features:
        days = read_days(column)
        local = self._local_days(column, days)
        return self._with_odd_dates(self._features(_parts(days, local)), local)

    def _local_days(self, column: pd.Series, days: Floats) -> Floats:
        if self.zone == "UTC" and not self.follows_offsets:
            return days
        seconds = np.round(np.nan_to_num(days).clip(*_DAYS_WITH_ZONE_RULES) * 86400, 3)
        in_utc = pd.Series(seconds.astype("datetime64[s]")).dt.tz_localize("UTC")
        offsets = _offsets(in_utc.dt.tz_convert(self.zone))
        if self.follows_offsets:
            written = _offsets(without_arrow(column))
            offsets = np.where(written != 0, written, offsets)
        # Rounded, or midnight might fall in the day before.
        return np.round(days * 86400 + offsets, 3) / 86400

    def _with_odd_dates(self, features: Features, local: Floats) -> Features:
        novelty = np.where(self.are_odd(local), Novelty.ODD_DATE, features.novelty)
        return features._replace(novelty=novelty)


def _parts(days: Floats, local: Floats) -> dict[str, Floats]:
    year_angle = 2 * np.pi * np.floor(local) / 365.2425
    weekday, day, is_last, _ = np.where(np.isnan(local), np.nan, calendar(local))
    return {
        "value": days,
        "year_sine": np.sin(year_angle),
        "year_cosine": np.cos(year_angle),
        "weekday": weekday,
        "time_of_day": (local % 1).round(6),
        "day_of_month": day,
        "starts_month": 1 - np.sign(day),
        "ends_month": is_last,
    }


def _idle_parts_of_the_month(local: Floats, values: Floats) -> set[str]:
    """Those that the targets' `values`, (N, T), do not clearly follow.

    Most tables have no use for them, and they cost a small one its accuracy.
    """
    daily = pd.DataFrame(values).groupby(np.floor(local)).mean()
    weekday, day, is_last, _ = calendar(daily.index.to_numpy())
    errors = daily - daily.rolling(31, center=True, min_periods=1).mean()
    errors = (errors - errors.groupby(weekday).transform("mean")).to_numpy()
    places = np.where(is_last, 31, day)
    counts = np.bincount(places, minlength=32)[:, None]
    totals = np.stack([np.bincount(places, own, 32) for own in errors.T], 1)
    squares = totals**2 / np.maximum(counts, 1) / ((errors**2).sum(0) / max(len(errors), 1) + 1e-12)
    within = squares[1:31]
    chances = {
        "starts_month": chdtrc(1, squares[0]),
        "ends_month": chdtrc(1, squares[31]),
        "day_of_month": np.minimum(30 * chdtrc(1, within.max(0)), chdtrc(30, within.sum(0))),
    }
    return {part for part, own in chances.items() if own.min() * len(own) > _CHANCE_OF_A_PATTERN}


def calendar(local: Floats) -> Indices:
    """(4, N): the weekday, the day of the month, whether it is the last, and the month; from 0."""
    days = np.floor(np.nan_to_num(local)).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    first, following = (m.astype("datetime64[D]").astype(np.int64) for m in (months, months + 1))
    weekday = (days + 3) % 7  # 1970 began on a Thursday
    return np.stack([weekday, days - first, days + 1 == following, months.astype(np.int64) % 12])


def _kinds(local: Floats) -> Indices:
    """(4, N): each date's kinds, as positions in `_SHARES`."""
    weekday, day, is_last, month = calendar(local)
    hour = (np.nan_to_num(local) % 1 * 24 + 1e-6).astype(np.intp) % 24
    return _FIRST_KINDS[:, None] + [weekday, np.where(day == 0, 0, 2 - is_last), month, hour]


def _odd_kinds(moments: Floats) -> NDArray[np.bool_] | None:
    """The kinds that the distinct `moments` lack, or hold far fewer of than the calendar does."""
    if len(moments) < _FEWEST_DATES:
        return None
    counts = np.bincount(_kinds(moments).ravel(), minlength=len(_SHARES))
    is_odd = counts < np.minimum(_DATES_TO_SHOW_A_KIND, _SHARES * len(moments) / 4)
    months, hours = slice(*_FIRST_KINDS[2:]), slice(_FIRST_KINDS[3], None)
    is_odd[months] &= np.ptp(moments) > 366  # else it is simply later, as every forecast is
    is_odd[hours] &= np.count_nonzero(counts[hours]) > 1  # else the rows are days, not times
    return is_odd


def _clock(column: pd.Series, days: Floats) -> tuple[str, bool]:
    """`DateColumn`'s `zone` and `follows_offsets`, for a training column."""
    zone = getattr(column.dtype, "tz", None)
    if zone is not None and zone.utcoffset(None) is None:  # it has rules, and not one offset
        return pa.lib.tzinfo_to_string(zone), False
    offsets = _offsets(column)[~np.isnan(days)]
    if not offsets.any():
        return "UTC", False
    # The latest offset serves for dates that come in UTC, unless that is one of the place's own.
    minutes = int(offsets[days[~np.isnan(days)].argmax()] * offsets.all() / 60)
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}", True


def _offsets(column: pd.Series) -> Floats:
    """The seconds by which each date's clock is ahead of UTC: zero if it has no zone."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        ahead = column.dt.tz_localize(None) - column.dt.tz_convert(None)
        return np.nan_to_num(ahead.dt.total_seconds().to_numpy())
    if types.is_datetime64_any_dtype(column):
        return np.zeros(len(column))
    # As text, since one moment in two zones is equal to itself.
    codes, texts = pd.factorize(column.astype(str), use_na_sentinel=False)
    return np.array([to_offset(str(text)) for text in texts], np.float64)[codes]
