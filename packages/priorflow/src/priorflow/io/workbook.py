"""The table in an Excel workbook. Only the cells that hold something take up memory."""

import datetime
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa

from priorflow.io.errors import RECOMPUTE, InputError, check_limit, listed, quoted, unreadable_as
from priorflow.io.layout import HEAD_ROWS, Sheet, Source, find_table
from priorflow.io.sheets import Area, Formula, Marks, Worksheet, open_xls, open_xlsx
from priorflow.io.text import match_names

OPENERS = {b"PK\x03\x04": open_xlsx, b"\xd0\xcf\x11\xe0": open_xls}  # by a file's first bytes

_Values = dict[int, Any]  # a row's values by position
_ARROW_TYPES = {
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([datetime.datetime]): pa.timestamp("us"),
    frozenset([datetime.timedelta]): pa.duration("us"),
}


def read_workbook(source: Source, signature: bytes) -> Sheet:
    """The cells as Python's values, with their columns by position."""
    with source.path.open("rb") as file, unreadable_as(source.path, "an Excel workbook"):
        sheets = OPENERS[signature](file)
        heads = {name: _head(sheet, source) for name, sheet in sheets.items()}
        name = _choose_sheet(sheets, heads, source)
        marks = sheets[name].marks()
        filled = _filled_rows(sheets[name], marks, source)
        rows = {number: row for number, row in filled if number <= (source.last_row or number)}
    width = max((max(row) + 1 for row in rows.values()), default=0)
    check_limit(source.path, width, "columns")
    check_limit(source.path, width * len(rows), "cells")
    sheet, as_text = Sheet(source), ((n, _as_text(row, width)) for n, row in rows.items())
    numbers = [number for number, _ in find_table(as_text, sheet)]
    for area in marks.merged:
        _spread(area, rows, numbers, sheet.header)
    if others := listed(other for other in sheets if other != name and heads[other]):
        sheet.notes.append(f"read sheet {quoted(name)} and not {others} (--sheet overrules)")
    if marks.formula_values == {"0"}:
        sheet.notes.append(f"every formula gives 0; if that is wrong, {RECOMPUTE}")
    used = {at for number in numbers for at in rows[number]}
    used |= {at for at, column in enumerate(sheet.header) if column}
    columns = {at: [rows[number].get(at) for number in numbers] for at in sorted(used)}
    sheet.cells = pd.DataFrame(columns, numbers, dtype=object)
    return sheet


def _filled_rows(sheet: Worksheet, marks: Marks, source: Source) -> Iterator[tuple[int, _Values]]:
    n_cells = 0
    for number, cells in enumerate(sheet.rows(), 1):
        n_cells += len(cells)
        check_limit(source.path, number - 1, "rows")
        check_limit(source.path, n_cells, "cells")
        row = {at: value for at, value in enumerate(cells) if value is not None}
        row |= marks.uncomputed.get(number, {})
        filled = [at for at, value in row.items() if not isinstance(value, str) or value.strip()]
        if filled:
            end = max(filled)
            yield number, {at: value for at, value in row.items() if at <= end}


def _as_text(row: _Values, width: int) -> list[str]:
    return [str(row.get(at, "")) for at in range(max(row) + 1)] + [""] * (width - max(row) - 1)


def _head(sheet: Worksheet, source: Source) -> list[list[str]]:
    rows = islice(_filled_rows(sheet, Marks(), source), HEAD_ROWS)
    return [[str(value) for value in row.values()] for _, row in rows]


def _choose_sheet(
    sheets: dict[str, Worksheet], heads: dict[str, list[list[str]]], source: Source
) -> str:
    """The one asked for; or the first visible one with the wanted columns and the most rows."""
    if source.sheet is not None:
        if found := match_names([source.sheet], sheets):
            return found[source.sheet]
        raise InputError(f"{source.path}: no sheet {quoted(source.sheet)}; it has {listed(sheets)}")

    def merit(name: str) -> tuple[bool, int, int]:
        rows = [cells for cells in heads[name] if len(cells) > 1][:20]
        found = (len(match_names(source.wanted, cells)) for cells in rows)
        return sheets[name].is_visible and bool(heads[name]), max(found, default=0), len(rows)

    return max(sheets, key=merit)


def _spread(area: Area, rows: dict[int, _Values], numbers: list[int], names: list[str]) -> None:
    """Give a merged cell's value to the rows of data, `numbers`, and the columns that it covers."""
    down, across = area
    covered = numbers[bisect_left(numbers, down.start) : bisect_left(numbers, down.stop)]
    if covered[:1] == [down.start] and across.start in rows[down.start]:
        # Under a merged name, the further columns only make the first one wider.
        named = [at for at in across[: len(names) - across.start] if names[at]]
        spread = dict.fromkeys([across.start, *named], rows[down.start][across.start])
        for number in covered:
            rows[number] |= spread


def uncomputed_rows(column: pd.Series) -> list[int]:
    cells = column.items() if column.dtype == object else ()
    return [number for number, cell in cells if isinstance(cell, Formula)]


def with_one_type(column: pd.Series) -> pd.Series:
    """Of one type if its values are, and such that no gap turns an integer into a float."""
    values = column.tolist()
    if kind := _ARROW_TYPES.get(frozenset(map(type, values)) - {type(None)}):
        with suppress(OverflowError, pa.ArrowInvalid):  # an integer that the type cannot hold
            return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)), column.index)
    return column
