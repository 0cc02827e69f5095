"""Writing tables, so that no cell becomes a formula and no failure costs an earlier file."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api import types

from priorflow.atomic import atomic_path
from priorflow.io.errors import InputError, listed
from priorflow.io.text import TEXT

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_SUFFIXES = (*_SEPARATORS, ".xlsx", ".parquet")
_WORKSHEET_ROWS, _WORKSHEET_COLUMNS = 1_048_575, 16_384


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


def keeps_types(path: Path) -> bool:
    return path.suffix.lower() not in _SEPARATORS


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write in the format that the suffix names. Text files are UTF-8 with decimal points."""
    suffix = path.suffix.lower()
    check_shape(path, *frame.shape)
    with atomic_path(path) as temporary:
        if suffix == ".xlsx":
            _write_workbook(frame, temporary)
        elif suffix == ".parquet":
            mixed = [name for name in frame if types.infer_dtype(frame[name]).startswith("mixed")]
            frame.astype(dict.fromkeys(mixed, TEXT)).to_parquet(temporary, index=False)
        else:
            guarded = pd.DataFrame({name: _guard(column) for name, column in frame.items()})
            names = _guard(pd.Series(frame.columns)).tolist()
            guarded.to_csv(temporary, sep=_SEPARATORS[suffix], header=names, index=False)


def _guard(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if types.is_numeric_dtype(column) or types.is_datetime64_any_dtype(column):
        return column
    text = column.astype(TEXT).fillna("")
    is_signed_number = text.str.fullmatch(r"\s*[+-]\$?[\d., ]*([eE][+-]?\d+)?%?\s*")
    return text.mask(text.str.match(r"\s*[=+@-]") & ~is_signed_number, "'" + text)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def cell(value: object) -> object:
        if pd.isna(value) is True or (isinstance(value, str) and not value):
            return None
        if isinstance(value, np.generic):
            value = value.item()
        is_zoned = getattr(value, "tzinfo", None) is not None
        is_native = isinstance(value, int | float) or hasattr(value, "isoformat")
        if is_native and not is_zoned and value not in (np.inf, -np.inf):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        text.data_type = "s"
        return text

    sheet.append([cell(name) for name in frame.columns])
    for row in frame.itertuples(index=False, name=None):
        sheet.append([cell(value) for value in row])
    book.save(path)
