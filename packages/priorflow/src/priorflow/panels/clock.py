"""A panel's times as whole steps, and what the calendar says of each step."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.dates import DateColumn, calendar
from priorflow.table.schema import read_numbers

LONGEST_PERIOD = 60
MOST_REPEATS = 0.02  # the share of rows whose series has another row at that time
_DAYS_FOR_A_YEARLY_CURVE = 450
_YEAR, _SHORTEST_MONTH = 365.2425, 27.5
_NAMES = {(False, 1 / 24): "hour", (False, 1): "day", (False, 7): "week"}
_NAMES |= {(True, 1): "month", (True, 3): "quarter", (True, 12): "year"}


@dataclass(frozen=True)
class Clock(Plain, tag="panel.clock"):
    """Step 0 is the last one of training, at `origin`, and a step is `size` long.

    Both are in the column's own unit, in days, or `in_months`. A column of dates has its `zone`;
    numbers such as 202403 are read as dates by their `code`. A season has `period` steps. Each of
    the `waves` is the length, in days, of a cycle that the season does not cover.
    """

    name: str
    zone: DateColumn | None
    code: str | None
    in_months: bool = False
    origin: float = 0.0
    size: float = 1.0
    period: int = 1
    waves: tuple[float, ...] = ()
    farthest: int = 30_000

    @classmethod
    def fit(cls, column: pd.Series, is_date: bool, series: Indices) -> "Clock":
        """`series`, (N,), are the rows' codes."""
        zone = DateColumn.in_its_zone(column) if is_date else None
        clock = cls(str(column.name), zone, None if is_date else _code(read_numbers(column)))
        times = clock._times(column)
        gaps = _gaps(times, series)
        if clock.is_dated and np.median(gaps) > _SHORTEST_MONTH:
            in_months = replace(clock, in_months=True)
            # Steps of four weeks would often put two dates in one month.
            if len(_gaps(in_months._times(column), series)) >= (1 - MOST_REPEATS) * len(gaps):
                clock, times = in_months, in_months._times(column)
                gaps = _gaps(times, series)
        size = float(np.quantile(gaps, 0.2, method="lower"))
        alike = gaps[np.abs(gaps / size - 1) < 0.1]  # times may be rounded, or a little late
        size = float(alike.mean())
        clock = replace(clock, origin=_origin(times, size), size=size)
        return clock._with_its_period() if clock.is_dated else clock

    @property
    def is_dated(self) -> bool:
        return self.zone is not None or self.code is not None

    @property
    def step_name(self) -> str:
        for (in_months, size), name in _NAMES.items() if self.is_dated else ():
            if in_months == self.in_months and np.isclose(size, self.size, 0.01):
                return name
        return "step"

    def within(self, n_steps: int) -> "Clock":
        """With the `waves` that so many steps of history can tell from a trend."""
        span = n_steps * self.size
        waves = [_YEAR / k for k in range(1, 9) if span > _DAYS_FOR_A_YEARLY_CURVE]
        waves += [_YEAR / 12 / k for k in (1, 2) if span > 90 and self.size < 1.5]
        waves += [1 / k for k in range(1, 9) if not np.isclose(self.period * self.size, 1)]
        return replace(self, waves=tuple(wave for wave in waves if wave > 3 * self.size))

    def steps(self, column: pd.Series) -> Floats:
        """(N,): whole numbers, or NaN for a gap."""
        steps = np.round((self._times(column) - self.origin) / self.size)
        return steps.clip(-self.farthest, self.farthest)

    def features(self, steps: Indices) -> list[Floats]:
        """Groups of calendar terms, (N, k) each."""
        if self.in_months or not self.is_dated:
            return []
        days = np.round((self.origin + steps * self.size) * 1440) / 1440
        angles = [2 * np.pi * days / length for length in self.waves]
        groups = [np.stack([np.sin(angle), np.cos(angle)], 1) for angle in angles]
        weekday, day, is_last, _ = calendar(days)
        if self.size < 1.5 and max(self.waves, default=0) > 1:
            groups += [(day == 0)[:, None] * 1.0, is_last[:, None] * 1.0]
        if self.size < 0.9:
            angles = 2 * np.pi * days[:, None] * np.arange(1, 5)
            shape = np.hstack([np.sin(angles), np.cos(angles)])
            groups += [(weekday[:, None] == np.arange(7)) * 1.0, (weekday > 4)[:, None] * shape]
        return groups

    def _times(self, column: pd.Series) -> Floats:
        if self.zone is not None:
            days = self.zone.local_days(column)
        elif self.code is None:
            return read_numbers(column)
        else:
            days = _decoded(read_numbers(column), self.code)
        if not self.in_months:
            return days
        months = np.floor(np.nan_to_num(days)).astype("datetime64[D]").astype("datetime64[M]")
        return np.where(np.isnan(days), np.nan, months.astype(np.int64))

    def _with_its_period(self) -> "Clock":
        cycles = np.array([12] if self.in_months else [1, 7, 364]) / self.size
        is_whole = np.abs(cycles - cycles.round()) < 0.02
        fits = is_whole & (cycles > 1.5) & (cycles < LONGEST_PERIOD)
        return replace(self, period=round(cycles[fits][0]) if fits.any() else 1)


def _origin(times: Floats, size: float) -> float:
    """The last time or, if that is out of step with the others, the nearest time that is not."""
    turns = np.exp(2j * np.pi * (times - times.max()) / size)
    offset = np.angle(turns.mean()) / (2 * np.pi)  # their circular mean, in steps
    return float(times.max() + offset * size * (abs(offset) > 0.1))


def _gaps(times: Floats, series: Indices) -> Floats:
    """Between a series' successive times or, if each has only one, between the panel's."""
    order = np.lexsort([times, series])
    gaps = np.diff(times[order])[np.diff(series[order]) == 0]
    return gaps[gaps > 0] if (gaps > 0).any() else np.diff(np.unique(times))


def _code(numbers: Floats) -> str | None:
    """The format in which numbers spell dates, if they all do and it explains a jump."""
    distinct = np.unique(numbers)
    for code, digits in (("%Y%m", 1e2), ("%Y%m%d", 1e4)):
        is_plausible = distinct[0] / digits > 1900 and distinct[-1] / digits < 2200
        if is_plausible and not np.isnan(_decoded(distinct, code)).any():
            return code
    return None


def _decoded(numbers: Floats, code: str) -> Floats:
    distinct, positions = np.unique(numbers, return_inverse=True)
    dates = pd.to_datetime([f"{each:.10g}" for each in distinct], format=code, errors="coerce")
    return np.asarray((dates - pd.Timestamp(0)) / pd.Timedelta(days=1))[positions]
