"""Dates as people write them: 2024-01-31, 31/01/2024, 1/31/24 5:30 PM, 31 Jan 2024."""

import pandas as pd

from priorflow.cli.text import TEXT

_TIME = r"(,?[T ] *\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([AP]M)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?)?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_NAMED = (
    rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(({_DAY}[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}),?[ /-]?(\d\d)?\d\d|{_MONTH}[ -]\d{{4}})"
)
_PARTS = r"^(\d+)[-/.](\d+)[-/.](\d+),?[Tt]?(.*)$"

# A spreadsheet counts days from this origin; the range is from 1954 to 2119.
_SERIAL_ORIGIN, _SERIALS = "1899-12-30", (20_000, 80_000)


def look_like_dates(text: pd.Series) -> pd.Series:
    return _matches(text, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}")


def are_serials(numbers: pd.Series) -> pd.Series:
    return numbers.between(*_SERIALS)


def evident_order(text: pd.Series) -> str | None:
    """ "dmy" or "mdy" if a day past the 12th, or points between the parts, settle it."""
    year_last = text[_matches(text, _YEAR_LAST)]
    first, second = (_part(year_last, position).astype(int) for position in (1, 2))
    day_first, month_first = (first > 12).sum(), (second > 12).sum()
    if day_first or month_first:
        return "dmy" if day_first >= month_first else "mdy"
    return "dmy" if year_last.str.match(r"\d+\.").any() else None


def ambiguous_dates(text: pd.Series) -> pd.Series:
    """The cells, such as 01/02/2024, whose reading depends on the order of day and month."""
    year_last = text[_matches(text, _YEAR_LAST)]
    return year_last[_part(year_last, 1).astype(int) != _part(year_last, 2).astype(int)]


def read_dates(text: pd.Series, order: str) -> pd.Series:
    """Times in UTC, with NaT for what is no date. Serial numbers and 20240131 are dates too.

    >>> cells = pd.Series(["02/01/24", "2 Jan 2024", "45293", "31/02/2024"], dtype=TEXT)
    >>> read_dates(cells, "dmy").dt.strftime("%F").tolist()
    ['2024-01-02', '2024-01-02', '2024-01-02', nan]
    """
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    text = text.str.replace(r"^(\d{4})[-/](\d\d)$", r"\1-\2-01", regex=True)
    year_last = text[_matches(text, _YEAR_LAST)]
    reordered = r"\3-\2-\1 \4" if order == "dmy" else r"\3-\1-\2 \4"
    year_last = year_last.str.replace(_PARTS, reordered, regex=True)
    year_last = year_last.str.replace(r"^([0-6]\d-)", r"20\1", regex=True)
    year_last = year_last.str.replace(r"^(\d\d-)", r"19\1", regex=True)
    in_digits = pd.concat([text[_matches(text, _YEAR_FIRST)], year_last])
    # The lenient parser below would read month 13 as a day, so the day is checked strictly first.
    days = in_digits.str.replace(_PARTS, r"\1-\2-\3", regex=True)
    in_digits = in_digits[pd.to_datetime(days, format="%Y-%m-%d", errors="coerce").notna()]
    in_digits = in_digits.str.replace(_PARTS, r"\1-\2-\3 \4", regex=True)
    in_digits = in_digits.str.replace("  ", " ").str.strip()
    written = pd.concat([in_digits, text[_matches(text, _NAMED)]]).astype(TEXT)
    dates = in_utc(pd.to_datetime(written, format="mixed", utc=True, errors="coerce"))

    numbers = text[text.str.fullmatch(r"\d{5}([.,]\d+)?")].str.replace(",", ".").astype(float)
    serials = pd.to_datetime(numbers[are_serials(numbers)], unit="D", origin=_SERIAL_ORIGIN)
    return dates.reindex(text.index).fillna(in_utc(serials.dt.round("s")))


def in_utc(dates: pd.Series) -> pd.Series:
    """One type for dates from every source. Those without a time zone count as UTC."""
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).astype("datetime64[us]")


def _matches(text: pd.Series, day: str) -> pd.Series:
    return text.str.fullmatch(f"(?i)({day}){_TIME}").astype(bool)


def _part(text: pd.Series, position: int) -> pd.Series:
    return text.str.replace(_PARTS, rf"\{position}", regex=True)
