"""The user's rows on their way out again. Text changes type only where nothing is lost."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from priorflow.io.columns import ColumnReader
from priorflow.io.errors import InputError, listed
from priorflow.io.reader import TypedTable
from priorflow.io.text import as_text, match_names, without_gaps

_INTEGER = r"0|-?[1-9]\d{0,14}"  # a workbook holds 15 digits
_DECIMAL = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d\d?)?"
_WITH_COMMA = r"-?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?"
_ISO_DATE = r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?"
_WHOLE_DATE = r"\d+[-/.]\d+[-/.]\d+([ T]\d+:\d\d(:\d\d)?)?"  # with no time zone to lose


def rows_to_write(table: TypedTable, suffix: str) -> pd.DataFrame:
    """The cells as they were read, for a file with this suffix. A change gets a note.

    From a text file to a workbook or Parquet, a column becomes numbers or dates if the model read
    it so and its cells say nothing more, or if each cell is the usual spelling of its value.
    """
    sheet = table.sheet
    if sheet.separator is None:
        return sheet.cells
    fitted = match_names(table.kinds, sheet.cells)
    kinds = {found: table.written_as(name) for name, found in fitted.items()}
    quiet = replace(sheet, source=replace(sheet.source, missing=None), notes=[])
    reader = ColumnReader(quiet, table.memory.get("habits"))
    columns, respelled = dict(sheet.cells.items()), []
    for name, cells in sheet.cells.items():
        if kinds.get(name) in ("categorical", "text"):
            continue
        # A column that the model does not use may hold anything.
        with suppress(InputError):
            is_european = sheet.separator == ";" and cells.str.contains(",").any()
            may_be_decimal = name in kinds or is_european
            if may_be_decimal and _may_have_commas(cells) and reader.has_decimal_commas(name):
                is_number = as_text(cells).str.fullmatch(_WITH_COMMA)
                pointed = cells.str.replace(".", "", regex=False).str.replace(",", ".")
                columns[name] = cells = cells.mask(is_number, pointed)
                respelled.append(name)
            if suffix in (".xlsx", ".parquet"):
                columns[name] = _typed(cells, kinds.get(name), reader, suffix == ".xlsx")
    if respelled:
        sheet.notes.append(f"wrote decimal points for the commas in {listed(respelled, 5)}")
    return pd.DataFrame(columns)


def _typed(cells: pd.Series, kind: str | None, reader: ColumnReader, may_mix: bool) -> pd.Series:
    """Where types `may_mix`, words such as NA stay as text among the numbers."""
    text = as_text(cells) if kind else cells
    values = without_gaps(text, words_count=False)
    words = text.drop(values.index).loc[lambda rest: rest != ""]
    if values.empty or (len(words) and not may_mix):
        return cells
    if kind != "date" and values.str.fullmatch(f"({_INTEGER})").all():
        typed = values.astype(pd.ArrowDtype(pa.int64()))
    elif kind != "date" and _are_decimals(values, is_known=kind == "numeric"):
        typed = values.astype(pd.ArrowDtype(pa.float64()))
    elif kind != "numeric" and values.str.fullmatch(_WHOLE_DATE if kind else _ISO_DATE).all():
        typed = reader.read(str(cells.name), "date")[values.index]
    else:
        return cells
    typed = pd.concat([typed.astype(object), words.astype(object)]) if len(words) else typed
    return typed.reindex(cells.index)


def _may_have_commas(cells: pd.Series) -> bool:
    if not cells.str.contains(r"\d,\d|\d\.\d{3}\s*$").any():
        return False
    return bool(without_gaps(as_text(cells), words_count=False).str.fullmatch(_WITH_COMMA).all())


def _are_decimals(values: pd.Series, *, is_known: bool) -> bool:
    """Unless the column is known to hold numbers, 1.10 and 12E3 may be codes."""
    if not values.str.fullmatch(_DECIMAL).all():
        return False
    return is_known or all(repr(float(cell)) in (cell, f"{cell}.0") for cell in values.unique())
