"""A text, Excel or Parquet file as named columns of cells, which are not yet interpreted."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import pyarrow.parquet as pq

from priorflow.io.delimited import read_delimited
from priorflow.io.errors import InputError, check_limit, listed, quoted
from priorflow.io.layout import HEAD_ROWS, Layout, Row, Source, find_layout
from priorflow.io.text import as_text, level_key, match_names, tidy

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


@dataclass
class Sheet:
    """The rows of a file as they were saved, indexed by their line or row number."""

    source: Source
    cells: pd.DataFrame
    has_header: bool
    separator: str | None  # None for a workbook or Parquet
    notes: list[str]

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def error(self, column: object, number: object, problem: str) -> InputError:
        where = f"{self.source.path}, column {quoted(column)}, {self.unit} {number}"
        return InputError(f"{where}: {problem}")


def read_sheet(source: Source) -> Sheet:
    """Read a file of any of the three types, which its content tells and not its name."""
    path = source.path
    if not path.is_file():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    check_limit(path, path.stat().st_size, "bytes")
    with path.open("rb") as file:
        signature = file.read(4)
    separator = None
    if signature in _WORKBOOK_SIGNATURES:
        cells, layout = _read_workbook(source)
    elif source.sheet is not None:
        raise InputError(f"{path}: --sheet needs a workbook, and this file is not one")
    elif signature == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        cells, layout = _read_parquet(source)
    else:
        cells, layout, separator = read_delimited(source)
    if cells.empty:
        raise InputError(f"{path}: the file has a header but no rows")
    sheet = Sheet(source, _name_columns(cells, layout), layout.has_header, separator, layout.notes)
    _drop_totals(sheet)
    return sheet


def _read_workbook(source: Source) -> tuple[pd.DataFrame, Layout]:
    with _unreadable_as(source, "an Excel workbook"), pd.ExcelFile(source.path) as book:
        name = _choose_sheet(book, source)
        layout = find_layout(_head(book, name), source, "row")
        cells = _parse(book, name).loc[layout.first_row :]
        if others := [other for other in book.sheet_names if other != name and _head(book, other)]:
            layout.notes.append(
                f"read sheet {quoted(name)} and not {listed(others)} (--sheet overrules)"
            )
    check_limit(source.path, cells.shape[1], "columns")
    layout.names += [""] * (cells.shape[1] - len(layout.names))
    return cells[cells.apply(as_text).ne("").any(axis=1)].infer_objects(), layout


def _choose_sheet(book: pd.ExcelFile, source: Source) -> str:
    """The one asked for; or the first with the wanted columns and the most rows."""
    if source.sheet is not None:
        for name in match_names([source.sheet], book.sheet_names).values():
            return name
        raise InputError(
            f"{source.path}: no sheet {quoted(source.sheet)}; it has {listed(book.sheet_names)}"
        )

    def merit(name: str) -> tuple[int, int]:
        rows = [cells for _, cells in _head(book, name) if sum(map(bool, cells)) > 1]
        found = (len(match_names(source.wanted, cells)) for cells in rows[:20])
        return max(found, default=0), min(len(rows), 20)

    return max(book.sheet_names, key=merit) if len(book.sheet_names) > 1 else book.sheet_names[0]


def _head(book: pd.ExcelFile, name: str) -> list[Row]:
    text = _parse(book, name, HEAD_ROWS).apply(as_text)
    return [(number, cells) for number, *cells in text.itertuples() if any(cells)]


def _parse(book: pd.ExcelFile, name: str, n_rows: int | None = None) -> pd.DataFrame:
    cells = pd.read_excel(
        book, name, header=None, nrows=n_rows, dtype=object, keep_default_na=False, na_values=[""]
    )
    return cells.set_axis(cells.index + 1)


def _read_parquet(source: Source) -> tuple[pd.DataFrame, Layout]:
    with _unreadable_as(source, "Parquet"):
        size = pq.read_metadata(source.path)
        check_limit(source.path, size.num_rows, "rows")
        check_limit(source.path, size.num_columns, "columns")
        check_limit(source.path, size.num_rows * size.num_columns, "cells")
        cells = pd.read_parquet(source.path)
        cells = cells.reset_index(drop=not any(cells.index.names))
        for name, column in cells.items():
            if pd.api.types.infer_dtype(column) == "bytes":
                cells[name] = column.str.decode("utf-8", "backslashreplace")
    names = [tidy(str(name)) for name in cells.columns]
    return cells.set_axis(cells.index + 1), Layout(names, 1, True)


@contextmanager
def _unreadable_as(source: Source, kind: str) -> Iterator[None]:
    """A damaged file makes the readers raise nearly anything, and warn of styles they drop."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{source.path}: cannot be read as {kind}; it may be cut off or locked with a "
            f"password ({quoted(error)})"
        ) from error


def _name_columns(cells: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Drop the columns that have neither a name nor a value, and number the unnamed ones."""
    kept = [at for at, name in enumerate(layout.names) if name or _has_value(cells.iloc[:, at])]
    if not layout.has_header and kept:
        kept = list(range(kept[-1] + 1))  # here a column is known by its position alone
    names: list[str] = []
    for at in kept:
        name = layout.names[at] or f"column_{at + 1}"
        while name in names or (not layout.names[at] and name in layout.names):
            name += "_"
        names.append(name)
    return cells.iloc[:, kept].set_axis(names, axis=1)


def _has_value(column: pd.Series) -> bool:
    return bool((as_text(column) != "").any())


def _drop_totals(sheet: Sheet) -> None:
    """Leave out a last row that starts with a word such as "Total", found nowhere above it."""
    last = as_text(sheet.cells.iloc[-1])
    last = last[last != ""]
    if len(sheet.cells) > 3 and len(last) and level_key(last.iloc[0]).rstrip(":") in _TOTALS:
        labels = as_text(sheet.cells[last.index[0]]).str.lower()
        if labels.isin([*_TOTALS, last.iloc[0].lower()]).sum() == 1:
            sheet.notes.append(f"skipped {sheet.unit} {last.name}, which holds totals")
            sheet.cells = sheet.cells.iloc[:-1].infer_objects()
