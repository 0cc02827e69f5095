"""Writing tables, so that no cell becomes a formula and no failure costs an earlier file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api import types

from priorflow.atomic import atomic_path
from priorflow.io.errors import InputError, listed
from priorflow.io.text import exact_text
from priorflow.table.schema import without_arrow

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_SUFFIXES = (*_SEPARATORS, ".xlsx", ".parquet")
_WORKSHEET_ROWS, _WORKSHEET_COLUMNS = 1_048_575, 16_384

_GUARDED = "text that a spreadsheet would run as a formula got an apostrophe before it"
_SPELLED = "a text file cannot hold bytes, lists or records, so they are spelled out"
_MIXED = "no Parquet type holds all the values, so they are text"


def check_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file to write")
    if not path.parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: you have no permission to write in its folder")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file; name a file to write")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path}: this is an input; name another file to write")


def check_table_output(path: Path, *inputs: Path | None) -> None:
    check_output(path, *inputs)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {listed(_SUFFIXES)}")


def check_shape(path: Path, n_rows: int, n_columns: int) -> None:
    is_too_large = n_rows > _WORKSHEET_ROWS or n_columns > _WORKSHEET_COLUMNS
    if is_too_large and path.suffix.lower() == ".xlsx":
        raise InputError(f"{path}: the table is too large for a worksheet; write a .csv")


def write_table(
    frame: pd.DataFrame, path: Path, pandas_types: Mapping[str, Any] | None = None
) -> list[str]:
    """Write in the format that the suffix names, and give a note on whatever it cannot hold.

    Text files are UTF-8. `pandas_types` are those of the `Sheet` that the columns came from.
    """
    suffix = path.suffix.lower()
    check_shape(path, *frame.shape)
    with atomic_path(path) as temporary:
        if suffix == ".xlsx":
            from priorflow.io.workbook_writer import write_workbook  # openpyxl is slow to import

            changes = write_workbook(frame, temporary)
        elif suffix == ".parquet":
            changes = _write_parquet(frame, temporary, pandas_types or {})
        else:
            changes = _write_text(frame, temporary, _SEPARATORS[suffix])
    names: dict[str, list[str]] = {}
    for change, name in changes:
        names.setdefault(change, []).append(name)
    return [f"in {listed(names[change], 5)} of {path}: {change}" for change in names]


def _write_text(frame: pd.DataFrame, path: Path, separator: str) -> list[tuple[str, str]]:
    changes, columns = [], {}
    header = _guard(pd.Series(frame.columns))
    has_returns = header.str.contains("\r").any()
    for (name, stored), written_name in zip(frame.items(), header, strict=True):
        column = columns[name] = without_arrow(stored)
        is_guarded = written_name != name
        if not types.is_numeric_dtype(column):
            text = exact_text(column).fillna("")
            columns[name] = _guard(text)
            is_guarded |= columns[name].ne(text).any()
            has_returns |= text.str.contains("\r").any()
        if is_guarded:
            changes.append((_GUARDED, name))
        if column.dtype == object and any(isinstance(cell, bytes | list | dict) for cell in column):
            changes.append((_SPELLED, name))
    # The csv module quotes a carriage return only if the lines end with one.
    end = "\r\n" if has_returns else os.linesep
    table = pd.DataFrame(columns)
    table.to_csv(path, sep=separator, header=header.tolist(), index=False, lineterminator=end)
    return changes


def _guard(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = exact_text(column)
    is_signed_number = text.str.fullmatch(r"\s*[+-]\$?[\d., ]*([eE][+-]?\d+)?%?\s*")
    return text.mask(text.str.match(r"\s*[=+@-]") & ~is_signed_number, "'" + text)


def _write_parquet(
    frame: pd.DataFrame, path: Path, pandas_types: Mapping[str, Any]
) -> list[tuple[str, str]]:
    arrays = {name: _as_array(column) for name, column in frame.items()}
    mixed = [name for name, array in arrays.items() if array is None]
    table = pa.table(arrays | {name: pa.array(exact_text(frame[name])) for name in mixed})
    # Without a description, pandas would read the integers of a column with gaps as floats.
    integers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    gappy = [name for name in integers if table[name].null_count]
    nullable = pd.DataFrame({name: without_arrow(frame[name].convert_dtypes()) for name in gappy})
    description = pa.Schema.from_pandas(nullable, preserve_index=False).pandas_metadata
    by_name = {each["name"]: each for each in description["columns"]} | dict(pandas_types)
    description["columns"] = [
        by_name[name] | {"name": name, "field_name": name} for name in frame if name in by_name
    ]
    pq.write_table(table.replace_schema_metadata({"pandas": json.dumps(description)}), path)
    return [(_MIXED, name) for name in mixed]


def _as_array(column: pd.Series) -> Any:
    """None if no one type holds the values. Arrow alone would take a number for a date."""
    if column.dtype == object and column.dropna().map(type).nunique() > 1:
        return None
    try:
        return pa.array(column)
    except OverflowError:
        return None
