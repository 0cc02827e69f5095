"""Writing a workbook in which each value is itself, or else text with a note."""

import datetime
import io
import re
from contextlib import suppress
from decimal import Decimal
from math import isfinite
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import WriteOnlyCell

from priorflow.io.text import spelled

_MOST_CHARACTERS = 32_767  # in UTF-16
# What XML loses, and an underscore that could pass for the start of the escape for it, _x000D_.
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}[_\0-\x1f\ufffe\uffff])")
_TIMES = (datetime.date, datetime.time, datetime.timedelta)

_AS_TEXT = "a workbook cannot hold some values exactly, so they are text"
_CUT = f"a workbook's cell holds {_MOST_CHARACTERS:,} characters, so longer text is cut"


def write_workbook(frame: pd.DataFrame, path: Path) -> list[tuple[str, str]]:
    """Gives what was changed, and in which column."""
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    changes: dict[tuple[str, str], None] = {}

    def typed(text: str, data_type: str) -> WriteOnlyCell:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = data_type
        return cell

    def cell(value: Any, name: str) -> Any:
        if pd.isna(value) is True or (isinstance(value, str) and not value):
            return None
        if isinstance(value, float | np.floating | Decimal) and _is_double(value):
            return typed(repr(float(value)), "n")  # openpyxl would round it to 16 digits
        if _is_native(value):
            return value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, str):
            changes[_AS_TEXT, name] = None
        whole = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", spelled(value))
        short = whole.encode("utf-16-le")[: 2 * _MOST_CHARACTERS].decode("utf-16-le", "ignore")
        if short != whole:
            changes[_CUT, name] = None
        return typed(short, "s")

    try:
        sheet.append([cell(name, name) for name in frame.columns])
        for row in frame.itertuples(index=False, name=None):
            sheet.append(list(map(cell, row, frame.columns)))
        # An archive that fails on a full disk fails again, with a traceback, when it is collected.
        book.save(packed := io.BytesIO())
    except OSError:
        with suppress(Exception):  # for the same reason
            sheet.close()
        raise
    path.write_bytes(packed.getbuffer())
    return list(changes)


def _is_double(value: Any) -> bool:
    is_rounded = isinstance(value, Decimal) and Decimal(repr(float(value))) != value
    return isfinite(value) and not is_rounded


def _is_native(value: Any) -> bool:
    """A workbook has 15 digits, milliseconds, no time zones, and no time before 1900."""
    if isinstance(value, Integral | np.bool_):
        return abs(int(value)) < 10**15
    if not isinstance(value, _TIMES) or getattr(value, "tzinfo", None):
        return False
    if isinstance(value, datetime.timedelta):
        return not value % datetime.timedelta(milliseconds=1) and value.days >= 0
    is_fine = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
    return not is_fine and getattr(value, "year", 1900) >= 1900
