"""A sheet's cells as numbers, dates or categories."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api import types

from priorflow.cli import dates
from priorflow.cli.errors import quoted
from priorflow.cli.files import Sheet
from priorflow.cli.numbers import Numerals, has_codes
from priorflow.cli.text import TEXT, as_text, read_categories, without_gaps


class ColumnReader:
    """Reads the columns of one sheet.

    A decimal mark or date order is the user's if given, else the one that the column shows, else
    that of the other columns, else that of `habits` (the training file's). What is then still
    ambiguous is refused. `self.habits` collects the ones that were used.
    """

    def __init__(self, sheet: Sheet, habits: dict[str, str] | None = None) -> None:
        self.sheet = sheet
        self.habits: dict[str, str] = {}
        self._earlier_habits = habits or {}

    def infer_kind(self, name: str, *, stray_share: float = 0.1) -> str:
        """The kind of the column. Up to `stray_share` of its cells, or one, may be mistakes."""
        column = self.sheet.cells[name]
        if types.is_datetime64_any_dtype(column):
            return "date"
        if isinstance(column.dtype, pd.CategoricalDtype):
            return "categorical"
        if _holds_numbers(column):
            return "date" if _are_serial_dates(name, column.dropna()) else "numeric"
        text, first_rows = _distinct(column)
        if text.empty:
            return "numeric" if read_categories(column).isna().all() else "categorical"
        if has_codes(text):
            return "categorical"

        counts = first_rows.value_counts()[text.index]

        def nearly_all(matches: "pd.Series | np.ndarray") -> bool:
            strays, total = counts[~matches].sum(), counts.sum()
            return 2 * strays < total and strays <= max(1, stray_share * total)

        numerals = Numerals(text)
        if nearly_all(numerals.readable):
            is_dated = _is_named_date(name) and _are_serial_dates(name, numerals.values("."))
            return "date" if is_dated else "numeric"
        return "date" if nearly_all(dates.look_like_dates(text)) else "categorical"

    def read(self, name: str, kind: str, remedy: str = "") -> pd.Series:
        """The column as `kind`. `remedy` ends the message about a cell that is not of that kind."""
        column = self.sheet.cells[name]
        if kind == "categorical":
            return read_categories(column)
        if kind == "date" and types.is_datetime64_any_dtype(column):
            return dates.in_utc(column)
        if kind == "numeric" and _holds_numbers(column):
            is_span = types.is_timedelta64_dtype(column)
            present = (column.dt.total_seconds() if is_span else column).dropna().astype(float)
            values, expected = present.where(np.isfinite(present)), "a finite number"
            first_rows = column.index
        elif kind == "numeric":
            (present, first_rows), expected = _distinct(column), "a finite number"
            numerals = Numerals(present)
            values = numerals.values(self._decimal(name, numerals))
            if numerals.readable[values.isna()][:1].any():
                expected += " with the same decimal mark as the rest"
        else:
            (present, first_rows), expected = _distinct(column), "a date such as 2024-01-31"
            values = dates.read_dates(present, self._date_order(name, present))
        for number, cell in present[values.isna()].items():
            raise self.sheet.error(name, number, f"expected {expected}, got {quoted(cell)}{remedy}")
        return values.reindex(first_rows).set_axis(column.index).rename(name)

    def _decimal(self, name: str, numerals: Numerals) -> str:
        mark = self.sheet.source.decimal or numerals.evident_decimal
        if mark is None:
            ambiguous = numerals.ambiguous
            if ambiguous.empty:
                return "."
            mark = self._sheet_decimal or self._customary_decimal(ambiguous)
            mark = mark or self._earlier_habit("decimal", "--decimal")
            if mark is None:
                raise self.sheet.error(
                    name,
                    ambiguous.index[0],
                    f"the mark in {quoted(ambiguous.iloc[0])} may separate decimals or thousands; "
                    "pass --decimal . or --decimal ,",
                )
        self.habits["decimal"] = mark
        return mark

    def _customary_decimal(self, ambiguous: pd.Series) -> str | None:
        """Spreadsheets write semicolons, or tabs, where the comma is the decimal mark."""
        is_plain = self.sheet.separator != ";" and not ambiguous.str.contains(",").any()
        is_customary = is_plain or self.sheet.separator == ","
        return "." if is_customary and self._earlier_habits.get("decimal") != "," else None

    def _date_order(self, name: str, text: pd.Series) -> str:
        order = self.sheet.source.date_order or dates.evident_order(text)
        if order is None:
            ambiguous = dates.ambiguous_dates(text)
            if ambiguous.empty:
                return "dmy"
            order = self._sheet_date_order or self._earlier_habit("date_order", "--date-order")
            if order is None:
                raise self.sheet.error(
                    name,
                    ambiguous.index[0],
                    f"the date {quoted(ambiguous.iloc[0])} may start with the day or the month; "
                    "pass --date-order dmy or --date-order mdy",
                )
        self.habits["date_order"] = order
        return order

    def _earlier_habit(self, habit: str, flag: str) -> str | None:
        value = self._earlier_habits.get(habit)
        note = f"assumed {flag} {value!r}, as in the training file"
        if value and note not in self.sheet.notes:
            self.sheet.notes.append(note)
        return value

    @cached_property
    def _sheet_decimal(self) -> str | None:
        columns = (Numerals(text) for text in self._text_columns())
        return _unanimous(each.evident_decimal for each in columns if each.readable.all())

    @cached_property
    def _sheet_date_order(self) -> str | None:
        return _unanimous(map(dates.evident_order, self._text_columns()))

    def _text_columns(self) -> Iterable[pd.Series]:
        return (
            _distinct(each)[0] for _, each in self.sheet.cells.items() if not _holds_numbers(each)
        )


def _distinct(column: pd.Series) -> tuple[pd.Series, pd.Index]:
    """Each different cell but the gaps, under its first row's number; and that number by row."""
    codes, cells = column.astype(TEXT).fillna("").factorize()
    first_rows = column.index[np.unique(codes, return_index=True)[1]]
    text = as_text(pd.Series(cells.array, first_rows))
    return without_gaps(text, words_count=False), first_rows[codes]


def _holds_numbers(column: pd.Series) -> bool:
    is_numeric = types.is_numeric_dtype(column) and not types.is_bool_dtype(column)
    return is_numeric or types.is_timedelta64_dtype(column)


def _is_named_date(name: str) -> bool:
    return bool(re.search(r"(?i:(?<![a-z])date(?![a-z]))|[a-z]Date\b", name))


def _are_serial_dates(name: str, numbers: pd.Series) -> bool:
    is_candidate = _is_named_date(name) and types.is_numeric_dtype(numbers) and len(numbers) > 0
    return is_candidate and bool(dates.are_serials(numbers).all())


def _unanimous(votes: Iterable[str | None]) -> str | None:
    cast = set(filter(None, votes))
    return cast.pop() if len(cast) == 1 else None
