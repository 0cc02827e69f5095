"""A text, Excel or Parquet file as named columns of cells, which are not yet interpreted."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from priorflow.io.delimited import read_delimited
from priorflow.io.errors import InputError, check_limit, listed, quoted
from priorflow.io.layout import Layout, Source
from priorflow.io.parquet import files_of, read_parquet
from priorflow.io.text import as_text
from priorflow.io.workbook import OPENERS, read_workbook, with_one_type
from priorflow.table.levels import level_key

_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


@dataclass
class Sheet:
    """The rows of a file as they were saved, indexed by their line or row number."""

    source: Source
    cells: pd.DataFrame
    has_header: bool
    separator: str | None  # None for a workbook or Parquet
    notes: list[str]
    uncomputed: dict[str, int]  # the first row, by column, with a formula that has no value
    pandas_types: dict[str, Any]

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def error(self, column: object, number: object, problem: str) -> InputError:
        where = f"{self.source.path}, column {quoted(column)}, {self.unit} {number}"
        return InputError(f"{where}: {problem}")


def read_sheet(source: Source) -> Sheet:
    """Read a file of any of the three types, which its content tells and not its name."""
    path = source.path
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    check_limit(path, sum(part.stat().st_size for part in files_of(path)), "bytes")
    signature, separator = b"", None
    if path.is_file():
        with path.open("rb") as file:
            signature = file.read(4)
    is_named_text = path.suffix.lower() in (".csv", ".tsv", ".txt")
    if signature in OPENERS:
        cells, layout = read_workbook(source, signature)
    elif source.sheet is not None:
        raise InputError(f"{path}: --sheet needs a workbook, and this file is not one")
    elif path.is_dir() or (signature == b"PAR1" and not is_named_text):
        cells, layout = read_parquet(source)
        cells = cells.loc[: source.last_row]
    else:
        cells, layout, separator = read_delimited(source)
    if cells.empty:
        raise InputError(f"{path}: the file has a header but no rows")
    if source.last_row is None and _ends_with_totals(cells):
        unit = "line" if separator else "row"
        layout.notes.append(f"skipped {unit} {cells.index[-1]}, which holds totals")
        cells = cells.iloc[:-1]
    if signature in OPENERS:  # only now, as the word Total may have stood among numbers
        cells = pd.DataFrame({at: with_one_type(cells[at]) for at in cells})
    names = _name_columns(cells, layout)
    uncomputed: dict[str, int] = {}
    for number in cells.index.intersection(list(layout.uncomputed)):
        uncomputed = {names[at]: number for at in layout.uncomputed[number]} | uncomputed
    if uncomputed:
        layout.notes.append(f"the formulas in {listed(uncomputed, 5)} have no values, and are text")
    cells = cells.reindex(columns=list(names)).set_axis(list(names.values()), axis=1)
    return Sheet(
        source, cells, layout.has_header, separator, layout.notes, uncomputed, layout.pandas_types
    )


def _name_columns(cells: pd.DataFrame, layout: Layout) -> dict[int, str]:
    """The name, by position, of each column that has a name or a value."""
    kept = [at for at in cells if layout.names[at] or _has_value(cells[at])]
    if not layout.has_header and kept:
        kept = list(range(kept[-1] + 1))  # here a column is known by its position alone
    names: dict[str, int] = {}
    for at in kept:
        name = layout.names[at] or f"column_{at + 1}"
        while name in names or (not layout.names[at] and name in layout.names):
            name += "_"
        names[name] = at
    return {at: name for name, at in names.items()}


def _has_value(column: pd.Series) -> bool:
    return bool((as_text(column) != "").any())


def _ends_with_totals(cells: pd.DataFrame) -> bool:
    """Whether the last row starts with a word such as "Total", found nowhere above it."""
    last = (as_text(column.iloc[-1:]).iloc[0] for _, column in cells.items())
    at, label = next(((at, cell) for at, cell in enumerate(last) if cell), (0, ""))
    if len(cells) <= 3 or (level_key(label) or "").rstrip(":") not in _TOTALS:
        return False
    return bool(as_text(cells.iloc[:, at]).str.lower().isin([*_TOTALS, label.lower()]).sum() == 1)
