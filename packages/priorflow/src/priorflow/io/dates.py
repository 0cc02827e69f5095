"""Dates as people write them: 2024-01-31, 31/01/2024, 1/31/24 5:30 PM, 31 Jan 2024."""

from datetime import timezone
from itertools import chain
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorflow.io.text import TEXT, plain_forms
from priorflow.table.schema import read_moments
from priorflow.table.values import parse_moment, to_moment, to_offset

_TIME = r"(,?[T ] *\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([AP]M)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?)?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.](\d\d)?\d\d"
_SHORT = r"\d\d[-/.]\d\d[-/.]\d\d"  # its year may be at either end
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_NAMED = rf"({_DAY}[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}),?[ /-]?\d{{4}}|{_MONTH}[ -]\d{{4}}"
_PARTS = r"^(\d+)[-/.](\d+)[-/.](\d+),?[Tt]?(.*)$"
_COMPACT = r"^((?:19|20)\d\d|9999)(\d\d)(\d\d)(?:\.0)?$"

# Rarer spellings, each with what turns it into one of those above.
_RESPELLINGS = {
    rf"^{_WEEKDAY}": "",
    r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]": r"\1-\2-\3",
    r"^(\d+)\. (\d\d?)\. (\d+)\.?": r"\1.\2.\3",  # 31. 1. 2024
    r"^([\d./-]{6,10} \d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",  # points in the time
    r"^([\d./-]{6,10} \d\d?)\.(\d\d)$": r"\1:\2",
    r"^((?:19|20)\d\d)[-/](0[1-9]|1[0-2])$": r"\1-\2-01",  # a month stands for its first day
    r"^(0?[1-9]|1[0-2])[-/]((?:19|20)\d\d)$": r"\2-\1-01",
    r"^([a-z]{3})-(\d\d)$": r"1-\1-\2",  # Jan-24, as Excel shows a month
    r"^(\d{4})[ /-]([a-z]{3,9})[ /-](\d\d?)\b": r"\3 \2 \1",
    r"^([a-z]{3}) +(\d\d?) ([\d:]{8}) (\d{4})$": r"\2 \1 \4 \3",  # Jan 31 08:30:00 2024
    r"^(\d\d?[ /-]?[a-z]{3,9}\.?[ /-]?|[a-z]{3,9}\.? \d\d?,? )([0-4]\d)( |$)": r"\1 20\2\3",
    r"^(\d\d?[ /-]?[a-z]{3,9}\.?[ /-]?|[a-z]{3,9}\.? \d\d?,? )([5-9]\d)( |$)": r"\1 19\2\3",
    r"[ /-] +": " ",
}

# A spreadsheet counts days from this origin; the range is from 1954 to 2119.
_SERIAL_ORIGIN, _SERIALS = "1899-12-30", (20_000, 80_000)
_MOST_TRIED = 2000  # dates, against each time zone


class Dates:
    """A column of text without gaps, read as dates in any order of day, month and year.

    >>> dates = Dates(pd.Series(["02/01/24", "2 Jan 2024", "45293", "31/02/2024"], dtype=TEXT))
    >>> dates.evident_order, dates.values("dmy").dt.strftime("%F").tolist()
    ('dmy', ['2024-01-02', '2024-01-02', '2024-01-02', nan])
    """

    def __init__(self, text: pd.Series) -> None:
        self._rows = text.index
        text = plain_forms(text[text.str.len() < 60])
        text = text[text.str.contains(r"\d\d")]
        cells = pa.array(text)  # pandas would hand these patterns to Python's slower engine
        for spelling, usual in _RESPELLINGS.items() if len(text) else ():
            cells = pc.replace_substring_regex(cells, f"(?i){spelling}", usual)
        text = pd.Series(pd.array(cells, TEXT), text.index)
        self._text, self._year_last = text, text[_matches(text, _YEAR_LAST)]

    @property
    def readable(self) -> pd.Series:
        """The cells that look like dates. Numbers do not, nor versions such as 3.9.18."""
        found = _matches(self._text, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}")
        are_versions = len(found) and self._text.str.fullmatch(r"\d\.\d+\.\d\d?").all()
        # Nor do times and codes, such as 18.00.00, that are no date in the order that fits most.
        short = self._year_last[_matches(self._year_last, r"\d+.\d+.\d\d")]
        first, second, third = (_part(short, position) for position in (1, 2, 3))
        months_and_days = (second, first), (first, second), (second, third)
        fits = max((m.between(1, 12) & d.between(1, 31) for m, d in months_and_days), key=np.sum)
        found[short.index] = fits
        return (found & (not are_versions)).reindex(self._rows, fill_value=False)

    @property
    def evident_order(self) -> str | None:
        """The order, if a day past the 12th or points between the parts settle it."""
        first, second, third = (_part(self._year_last, position) for position in (1, 2, 3))
        if self.may_start_with_year:
            if (first > 31).any():
                return "ymd"
            if third.nunique() > first.nunique():  # days vary more than years, as a rule
                return None
        day_first, month_first = (first > 12).sum(), (second > 12).sum()
        if day_first or month_first:
            return "dmy" if day_first >= month_first else "mdy"
        return "dmy" if self._year_last.str.match(r"\d+\.").any() else None

    @property
    def may_start_with_year(self) -> bool:
        """Whether the dates are like 21-03-14, and all make sense with the year first."""
        cells = self._year_last
        if cells.empty or not _matches(cells, _SHORT).all():
            return False
        return bool((_part(cells, 2).between(1, 12) & _part(cells, 3).between(1, 31)).all())

    @property
    def ambiguous(self) -> pd.Index:
        """The rows, such as that of 01/02/2024, whose reading depends on the order."""
        cells = self._year_last
        return cells.index[_part(cells, 1) != _part(cells, 2)]

    def values(self, order: str) -> pd.Series:
        """Times in UTC, with NaT for what is no date. Serial numbers and 20240131 are dates too."""
        text = self._text.str.replace(_COMPACT, r"\1-\2-\3", regex=True)
        places = {"dmy": r"\3-\2-\1 \4", "mdy": r"\3-\1-\2 \4", "ymd": r"\1-\2-\3 \4"}[order]
        reordered = self._year_last.str.replace(_PARTS, places, regex=True)
        reordered = reordered.str.replace(r"^([0-4]\d-)", r"20\1", regex=True)
        reordered = reordered.str.replace(r"^(\d\d-)", r"19\1", regex=True)
        in_digits = pd.concat([text[_matches(text, _YEAR_FIRST)], reordered])
        in_digits = in_digits.str.replace(_PARTS, r"\1-\2-\3 \4", regex=True)
        in_digits = in_digits.str.replace("  ", " ").str.strip()
        named = text[_matches(text, _NAMED)]
        moments = np.array([*map(to_moment, in_digits), *map(parse_moment, named)], "M8[us]")
        dates = pd.Series(moments, in_digits.index.append(named.index))

        numbers = text[text.str.fullmatch(r"\d{5}([.,]\d+)?")].str.replace(",", ".").astype(float)
        serials = pd.to_datetime(numbers[are_serials(numbers)], unit="D", origin=_SERIAL_ORIGIN)
        return dates.reindex(self._rows).fillna(in_utc(serials.dt.round("s")))


def are_serials(numbers: pd.Series) -> pd.Series:
    return numbers.between(*_SERIALS)


def are_compact_dates(numbers: pd.Series) -> bool:
    """Whether all the numbers are dates such as 20240131."""
    distinct = np.asarray(numbers.unique(), float)
    is_likely = (19000101 <= number <= 20991231 or number == 99991231 for number in distinct)
    return all(is_likely) and not any(np.isnat(to_moment(number)) for number in distinct)


def read_clock(text: pd.Series) -> pd.Series:
    """Times of day and durations in seconds, with NaN for other cells.

    Only the commoner of h:mm and h:mm:ss counts: beside 1:02:00, 59:30 may be minutes.

    >>> read_clock(pd.Series(["0:30", "12:30 AM", "1:00 pm", "1:02:00"])).tolist()
    [1800.0, 1800.0, 46800.0, nan]
    """
    text = text.str.replace(r"^([01]\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$", r"\1:\2:\3", regex=True)
    cells = plain_forms(text[text.str.contains(":", regex=False)]).str.upper()
    forms = (rf"\d{{1,3}}:[0-5]\d{end} ?([AP]M)?" for end in ("", r":[0-5]\d(\.\d+)?"))
    cells = max((cells[cells.str.fullmatch(form)] for form in forms), key=len)
    if cells.empty:
        return pd.Series(float("nan"), text.index)
    hours, minutes, seconds = cells.str.extract(r"(\d+):(\d+):?([\d.]+)?").astype(float).T.values
    is_halved, is_late = (cells.str.endswith(end).to_numpy(bool) for end in ("M", "PM"))
    hours = hours - 12 * (is_halved & (hours == 12)) + 12 * (is_late & (hours <= 12))
    total = pd.Series(seconds, cells.index).fillna(0) + 3600 * hours + 60 * minutes
    return total.reindex(text.index)


def in_utc(dates: pd.Series) -> pd.Series:
    """One type for dates from every source. Those without a time zone count as UTC."""
    return pd.Series(read_moments(dates), dates.index, name=dates.name)


def in_own_zone(dates: pd.Series, written: pd.Series | None = None) -> pd.Series:
    """In their stored zone, or one that has their `written` offsets: habits follow local clocks."""
    would_overflow = dates.dt.year.isin([1, 9999]).any()  # in a zone
    is_plain = written is None or dates.empty or would_overflow
    if is_plain or not (offsets := pd.Series(written).map(to_offset)).any():
        return in_utc(dates) if str(dates.dt.tz) in ("None", "UTC") else dates.dt.as_unit("us")
    aware, ahead = dates.dt.tz_localize("UTC"), pd.to_timedelta(offsets, "s")
    shown = [(aware[row], ahead[row]) for row in dates.index[:: len(dates) // _MOST_TRIED + 1]]
    zones = chain([timezone(ahead.iloc[0])], map(ZoneInfo, sorted(available_timezones())))
    fits = (z for z in zones if all(m.astimezone(z).utcoffset() == a for m, a in shown))
    return aware.dt.tz_convert(zone) if (zone := next(fits, None)) else dates


def _matches(text: pd.Series, day: str) -> pd.Series:
    return text.str.fullmatch(f"(?i)({day}){_TIME}").astype(bool)


def _part(text: pd.Series, position: int) -> pd.Series:
    return text.str.replace(_PARTS, rf"\{position}", regex=True).astype(int)
