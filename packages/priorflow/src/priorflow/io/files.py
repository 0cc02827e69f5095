"""A text, Excel or Parquet file as named columns of cells, which are not yet interpreted."""

import pandas as pd

from priorflow.io.delimited import read_delimited
from priorflow.io.errors import InputError, check_limit, listed
from priorflow.io.layout import Sheet, Source
from priorflow.io.parquet import files_of, read_parquet
from priorflow.io.text import as_text
from priorflow.io.workbook import OPENERS, read_workbook, uncomputed_rows, with_one_type
from priorflow.table.levels import level_key

_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


def read_sheet(source: Source) -> Sheet:
    """Read a file of any of the three types, which its content tells and not its name."""
    path, signature = source.path, b""
    if path.is_file():
        with path.open("rb") as file:
            signature = file.read(4)
    elif not path.is_dir():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    check_limit(path, sum(part.stat().st_size for part in files_of(path)), "bytes")
    is_parquet = signature == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv", ".txt")
    if signature in OPENERS:
        sheet = read_workbook(source, signature)
    elif source.sheet is not None:
        raise InputError(f"{path}: --sheet needs a workbook, and this file is not one")
    else:
        sheet = read_parquet(source) if is_parquet or path.is_dir() else read_delimited(source)
    if sheet.cells.empty:
        raise InputError(f"{path}: the file has a header but no rows")
    if source.last_row is None and _ends_with_totals(sheet.cells):
        sheet.notes.append(f"skipped {sheet.unit} {sheet.cells.index[-1]}, which holds totals")
        sheet.cells = sheet.cells.iloc[:-1]
    if signature in OPENERS:  # only now, as the word Total may have stood among numbers
        sheet.cells = pd.DataFrame({at: with_one_type(cells) for at, cells in sheet.cells.items()})
    names = _name_columns(sheet)
    sheet.cells = sheet.cells.reindex(columns=list(names.values())).set_axis(list(names), axis=1)
    if uncomputed := [name for name, cells in sheet.cells.items() if uncomputed_rows(cells)]:
        sheet.notes.append(f"the formulas in {listed(uncomputed, 5)} have no values, and are text")
    return sheet


def _name_columns(sheet: Sheet) -> dict[str, int]:
    """The position, by name, of each column that has a name or a value."""
    kept = [at for at in sheet.cells if sheet.header[at] or as_text(sheet.cells[at]).ne("").any()]
    if not sheet.has_header and kept:
        kept = list(range(kept[-1] + 1))  # here a column is known by its position alone
    names: dict[str, int] = {}
    for at in kept:
        name = sheet.header[at] or f"column_{at + 1}"
        while name in names or (not sheet.header[at] and name in sheet.header):
            name += "_"
        names[name] = at
    return names


def _ends_with_totals(cells: pd.DataFrame) -> bool:
    """Whether the last row starts with a word such as "Total", found nowhere above it."""
    last = (as_text(column.iloc[-1:]).iloc[0] for _, column in cells.items())
    at, label = next(((at, cell) for at, cell in enumerate(last) if cell), (0, ""))
    if len(cells) <= 3 or (level_key(label) or "").rstrip(":") not in _TOTALS:
        return False
    return bool(as_text(cells.iloc[:, at]).str.lower().isin([*_TOTALS, label.lower()]).sum() == 1)
