"""A sheet's cells as numbers, dates or categories."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from priorflow.io.dates import Dates, are_compact_dates, are_serials, in_own_zone, read_clock
from priorflow.io.errors import RECOMPUTE, quoted
from priorflow.io.layout import Sheet
from priorflow.io.numbers import Numerals, has_codes, read_plain
from priorflow.io.text import TEXT, as_text, exact_text, name_key, read_categories, without_gaps
from priorflow.io.workbook import uncomputed_rows
from priorflow.table.kinds import KINDS
from priorflow.table.levels import level_key
from priorflow.table.schema import read_levels, without_arrow
from priorflow.table.values import NUMBER_TYPES, to_number

INFINITY = "(?i:inf|infinity|∞)"
_CLOCK = "hours:minutes"


class ColumnReader:
    """Reads the columns of one sheet.

    A decimal mark or date order is the user's if given, else the one that the column shows, else
    that of the other columns, else that of `habits` (the training file's). What is then still
    ambiguous is refused. `self.habits` collects the ones that were used, and the columns' units.
    """

    def __init__(self, sheet: Sheet, habits: dict[str, str] | None = None) -> None:
        self.sheet = sheet
        self.habits: dict[str, str] = {}
        self.marked: dict[str, dict[str, None]] = {}  # the columns in which each --missing applied
        self._earlier_habits = habits or {}

    def infer_kind(self, name: str, *, stray_share: float = 0.1) -> str:
        """The kind of the column. Up to `stray_share` of its cells, or one, may be mistakes."""
        column = self._cells(name)
        if column.isna().all() or (column.dtype == TEXT and column.eq("").all()):
            return "categorical"  # the kind that takes whatever a later file holds
        if types.is_datetime64_any_dtype(column):
            return "date"
        if isinstance(column.dtype, pd.CategoricalDtype):
            return "categorical"
        if _holds_numbers(column):
            return "date" if _are_dates(name, column.dropna()) else "numeric"
        if types.infer_dtype(column.dropna()) in ("decimal", "time", "timedelta"):
            return "numeric"
        if plain := self._plain(column):
            return "date" if _are_dates(name, pd.Series(plain[0]).dropna()) else "numeric"
        text, first_rows = _distinct(column)
        text = text[~text.str.fullmatch(f"[+-]?{INFINITY}")]  # refused, however many there are
        if text.empty or has_codes(text):
            return "categorical"

        counts = first_rows.value_counts()[text.index]

        def nearly_all(matches: "pd.Series | np.ndarray") -> bool:
            strays, total = counts[~matches].sum(), counts.sum()
            return 2 * strays < total and strays <= max(1, stray_share * total)

        numerals = Numerals(text)
        if nearly_all(numerals.readable):
            return "date" if _are_dates(name, numerals.values(".")) else "numeric"
        are_dates, are_times = Dates(text).readable, read_clock(text).notna()
        if nearly_all(are_dates) and are_dates.sum() >= are_times.sum():  # 10.10.10 may be both
            return "date"
        return "numeric" if nearly_all(are_times) else "categorical"

    def read(self, name: str, kind: str, remedy: str = "") -> pd.Series:
        """The column as `kind`. `remedy` ends the message about a cell that is not of that kind."""
        kind = KINDS[kind].written_as
        values = self._read(name, self._cells(name), kind, remedy)
        if kind == "numeric":  # again, as -200 may be written -200,0 or -200 ppm
            values = self._without_marks(name, values, lambda mark: values == to_number(mark))
        return values

    def _cells(self, name: str) -> pd.Series:
        """The column in pandas' own types, with a gap for each value that is declared missing."""
        for row in uncomputed_rows(self.sheet.cells[name]):
            problem = f"its formula was saved without a value; {RECOMPUTE}"
            raise self.sheet.error(name, row, problem)
        column = without_arrow(self.sheet.cells[name])
        if not self._marks(name):
            return column
        codes, levels = read_levels(as_text(column))
        keys = np.array(levels, object)[codes]
        return self._without_marks(name, column, lambda mark: keys == level_key(mark))

    def _marks(self, name: str) -> dict[str, str]:
        """The values that mean a gap in this column, each under the option that declared it."""
        marks = {}
        for option in self.sheet.source.missing or ():
            column, _, value = option.rpartition("=")
            if not column or name_key(column) == name_key(name):
                marks[option] = value
        return marks

    def _without_marks(self, name: str, column: pd.Series, find: Callable[[str], Any]) -> pd.Series:
        for option, mark in self._marks(name).items():
            if (is_marked := find(mark)).any():
                self.marked.setdefault(option, {})[name] = None
                exact = column.convert_dtypes() if column.dtype.kind in "iub" else column
                column = exact.mask(is_marked)
        return column

    def _read(self, name: str, column: pd.Series, kind: str, remedy: str) -> pd.Series:
        if kind == "categorical":
            return read_categories(column)
        if kind == "text":
            return as_text(column).astype(object).where(lambda text: text != "", None)
        if kind == "date" and types.is_datetime64_any_dtype(column):
            return in_own_zone(column)
        if kind == "date":
            text, first_rows = _distinct(column)
            dates = Dates(text)
            values = dates.values(self._date_order(name, text, dates))
            self._refuse_first(name, text[values.isna()], "a date such as 2024-01-31", remedy)
            return in_own_zone(values, text).reindex(first_rows).set_axis(column.index).rename(name)
        if plain := self._plain(column):
            numbers, has_points = plain
            self.habits |= {"decimal": "."} if has_points else {}
            return pd.Series(numbers, column.index, name=name)
        stored, written = _split_numbers(column)
        self._refuse_first(name, stored[np.isinf(stored)], "a finite number", remedy)
        if len(written):
            text, first_rows = _distinct(written)
            values = self._read_numerals(name, text, remedy).reindex(first_rows)
            stored = stored.reindex(column.index).fillna(values.set_axis(written.index))
        return stored.rename(name)

    def has_decimal_commas(self, name: str) -> bool:
        return self._decimal(name, Numerals(_distinct(self.sheet.cells[name])[0])) == ","

    def _plain(self, column: pd.Series) -> tuple[np.ndarray, bool] | None:
        is_possible = column.dtype == TEXT and self.sheet.source.decimal != ","
        return read_plain(column.fillna("")) if is_possible else None

    def _read_numerals(self, name: str, text: pd.Series, remedy: str) -> pd.Series:
        if len(text) and text.str.fullmatch("(?i)(true|false|[01])").all():
            return text.astype(object).map(to_number)
        values = read_clock(text)
        if values.notna().mean() > 0.5:
            self._refuse_first(name, text[values.isna()], "a time written like the rest", remedy)
            self._keep_unit(name, _CLOCK, text)
            return values
        numerals = Numerals(text)
        values = numerals.values(self._decimal(name, numerals))
        is_unread = values.isna()
        like = " with the same decimal mark and unit as the rest"
        is_unlike = bool(numerals.unit or numerals.readable[is_unread][:1].any())
        self._refuse_first(name, text[is_unread], f"a finite number{like * is_unlike}", remedy)
        for cell in numerals.flagged[:1]:
            self._note(f"read {quoted(name)} without the flags after numbers, as in {quoted(cell)}")
        if numerals.unit:
            self._keep_unit(name, numerals.unit, text)
        return values

    def _refuse_first(self, name: str, cells: pd.Series, expected: str, remedy: str) -> None:
        for number, cell in cells.items():
            if number == self.sheet.cells.index[0]:
                remedy += "; --first-row skips what is no data"
            raise self.sheet.error(name, number, f"expected {expected}, got {quoted(cell)}{remedy}")

    def _keep_unit(self, name: str, unit: str, text: pd.Series) -> None:
        """Say how a unit was read, and refuse one that is not the training file's."""
        habit = f"unit of {name_key(name)}"
        earlier, self.habits[habit] = self._earlier_habits.get(habit), unit
        if earlier is None:
            how = {"%": "as fractions: 7% is 0.07", _CLOCK: "as hours:minutes, counted in seconds"}
            self._note(f"read {quoted(name)} {how.get(unit, f'as numbers of {unit}')}")
        elif earlier != unit:
            problem = f"the numbers are in {unit}, and the training file's were in {earlier}"
            raise self.sheet.error(name, text.index[0], problem)

    def _note(self, note: str) -> None:
        if note not in self.sheet.notes:
            self.sheet.notes.append(note)

    def _decimal(self, name: str, numerals: Numerals) -> str:
        mark = self.sheet.source.decimal or numerals.evident_decimal
        if mark is None:
            ambiguous = numerals.ambiguous
            if ambiguous.empty:
                return "."
            mark = self._sheet_decimal or self._customary_decimal(ambiguous)
            mark = mark or self._earlier_habit("decimal", "--decimal")
            if mark is None:
                row, remedy = ambiguous.index[0], "pass --decimal . or --decimal ,"
                problem = f"the mark in {quoted(ambiguous[row])} may separate decimals or thousands"
                raise self.sheet.error(name, row, f"{problem}; {remedy}")
        self.habits["decimal"] = mark
        return mark

    def _customary_decimal(self, ambiguous: pd.Series) -> str | None:
        """Spreadsheets write semicolons, or tabs, where the comma is the decimal mark."""
        is_plain = self.sheet.separator != ";" and not ambiguous.str.contains(",").any()
        is_customary = is_plain or self.sheet.separator == ","
        return "." if is_customary and self._earlier_habits.get("decimal") != "," else None

    def _date_order(self, name: str, text: pd.Series, dates: Dates) -> str:
        order: str | None = self.sheet.source.date_order
        may_start_with_year = dates.may_start_with_year
        if not order and may_start_with_year and self._earlier_habits.get("date_order") == "ymd":
            order = "ymd"  # a few rows cannot show it, as 21 is as good a day as a year
        order = order or dates.evident_order
        if order is None:
            if dates.ambiguous.empty:
                return "dmy"
            order = self._sheet_date_order or self._earlier_habit("date_order", "--date-order")
            if order is None:
                row = dates.ambiguous[0]
                rival = ", the month or the year" if may_start_with_year else " or the month"
                problem = f"the date {quoted(text[row])} may start with the day{rival}"
                remedy = f"--date-order dmy or --date-order mdy{' or ymd' * may_start_with_year}"
                raise self.sheet.error(name, row, f"{problem}; pass {remedy}")
        self.habits["date_order"] = order
        return order

    def _earlier_habit(self, habit: str, flag: str) -> str | None:
        if value := self._earlier_habits.get(habit):
            self._note(f"assumed {flag} {value!r}, as in the training file")
        return value

    @cached_property
    def _sheet_decimal(self) -> str | None:
        columns = (Numerals(text) for text in self._text_columns())
        return _unanimous(each.evident_decimal for each in columns if each.readable.all())

    @cached_property
    def _sheet_date_order(self) -> str | None:
        return _unanimous(Dates(text).evident_order for text in self._text_columns())

    def _text_columns(self) -> Iterable[pd.Series]:
        every = (without_arrow(each) for _, each in self.sheet.cells.items())
        columns = (each for each in every if not _holds_numbers(each))
        return (_distinct(_split_numbers(each)[1])[0] for each in columns)


def _distinct(column: pd.Series) -> tuple[pd.Series, pd.Index]:
    """Each different cell but the gaps, under its first row's number; and that number by row."""
    codes, cells = exact_text(column).fillna("").factorize()
    first_rows = column.index[np.unique(codes, return_index=True)[1]]
    text = as_text(pd.Series(cells.array, first_rows))
    return without_gaps(text, words_count=False), first_rows[codes]


def _split_numbers(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The cells that a workbook or Parquet stores as numbers, which no mark affects; the rest."""
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    is_stored = np.full(len(column), _holds_numbers(column))
    if column.dtype == object:
        is_stored[:] = [isinstance(cell, NUMBER_TYPES) for cell in column]
    numbers = column[is_stored].map(to_number) if column.dtype == object else column[is_stored]
    return pd.Series(numbers.to_numpy(float, na_value=np.nan), numbers.index), column[~is_stored]


def _holds_numbers(column: pd.Series) -> bool:
    is_numeric = types.is_numeric_dtype(column) and not types.is_bool_dtype(column)
    return is_numeric or types.is_timedelta64_dtype(column)


def _are_dates(name: str, numbers: pd.Series) -> bool:
    """Serial numbers need "date" in the column's name, and so do a few like 20240131."""
    if not types.is_numeric_dtype(numbers) or numbers.empty:
        return False
    if re.search(r"(?i:(?<![a-z])date(?![a-z]))|[a-z]Date\b", name):
        return bool(are_serials(numbers).all()) or are_compact_dates(numbers)
    return are_compact_dates(numbers) and numbers.nunique() >= 5


def _unanimous(votes: Iterable[str | None]) -> str | None:
    cast = set(filter(None, votes))
    return cast.pop() if len(cast) == 1 else None
