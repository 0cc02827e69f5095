"""Where the table lies in a file's first rows: under a title, a header and perhaps units."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from priorflow.io.errors import InputError, check_limit, quoted
from priorflow.io.numbers import is_number
from priorflow.io.options import ReadingOptions
from priorflow.io.text import TEXT, match_names, tidy, without_gaps
from priorflow.table.levels import level_key

HEAD_ROWS = 200

Row = tuple[int, list[str]]  # its number in the file, from 1, and its cells


@dataclass(frozen=True, kw_only=True)
class Source(ReadingOptions):
    """A file, and what the user and the model have said about it."""

    path: Path
    wanted: Sequence[str] = ()  # column names that help to find the right sheet and header
    fitted_without_header: bool = False


@dataclass
class Layout:
    names: list[str]  # "" where the header has none
    first_row: int
    has_header: bool
    notes: list[str] = field(default_factory=list)
    uncomputed: dict[int, dict[int, str]] = field(default_factory=dict)  # see `Marks`
    pandas_types: dict[str, Any] = field(default_factory=dict)  # as Parquet describes them


def find_layout(head: list[Row], source: Source, unit: str) -> Layout:
    """The layout of a file whose first non-empty rows are `head`. `unit` is "line" or "row"."""
    if not head:
        raise InputError(f"{source.path}: the file is empty")
    check_limit(source.path, max(len(cells) for _, cells in head), "columns")
    head = [(number, [tidy(cell) for cell in cells]) for number, cells in head]
    named = [at for at, (_, cells) in enumerate(head) if _names_all(cells, source.wanted)]
    if source.header_row is not None:
        start = next((at for at, row in enumerate(head) if row[0] == source.header_row), -1)
        if start < 0:
            raise InputError(f"{source.path}: {unit} {source.header_row} holds no header")
    elif source.no_header or (source.fitted_without_header and not named):
        return _layout_without_header(head, unit)
    else:
        start = _first_full_row(head)
        if len(source.wanted) > 1 and named:
            start = named[0]
        elif start and _is_short_header(head[start - 1][1], head[start:], source.wanted):
            start -= 1

    number, names = head[start]
    body = [cells for _, cells in head[start + 1 :]]
    is_known = source.header_row is not None or (len(source.wanted) > 1 and bool(named))
    if not is_known and _is_data(names, body):
        raise InputError(
            f"{source.path}: {unit} {number} holds numbers where column names are expected; "
            f"pass --no-header if there are none, or --header-row with the {unit} that has them"
        )
    _refuse_duplicates(names, f"{source.path}, {unit} {number}")
    layout = Layout(names, number + 1, True, _title_notes(head, start, unit))
    marks = {level_key(mark.rpartition("=")[2]) for mark in source.missing or ()}
    if body and _is_units(["" if level_key(cell) in marks else cell for cell in body[0]], body[1:]):
        layout.first_row = head[start + 1][0] + 1
        layout.notes.append(f"skipped {unit} {layout.first_row - 1}, which holds units")
    return layout


def commonest_length(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row (the larger on a tie), and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))


def _layout_without_header(head: list[Row], unit: str) -> Layout:
    width, _ = commonest_length([cells for _, cells in head])
    # Only a lone cell is a title here: anything more may be a row with gaps.
    is_title = [width > 2 and sum(map(bool, cells)) == 1 for _, cells in head]
    start = is_title.index(False) if False in is_title else 0
    return Layout([""] * width, head[start][0], False, _title_notes(head, start, unit))


def _first_full_row(head: list[Row]) -> int:
    """The first row that fills most of the columns in use, which titles and details do not."""
    filled = [{at for at, cell in enumerate(cells) if cell} for _, cells in head]
    several = [row for row in filled if len(row) > 1]  # footnotes say nothing of the columns
    rows = several if len(several) > 1 else filled
    later = rows[len(rows) // 2 :]
    uses = Counter(at for row in later for at in row)
    used = {at for at, count in uses.items() if 2 * count > len(later)}
    for start, row in enumerate(filled):
        # A data frame's export leaves its first column, the row labels, unnamed.
        needed = used - {0} if len(used) > 1 and 0 not in row else used
        if len(row & needed) >= 0.75 * len(needed):
            return start
    return 0


def _is_short_header(cells: list[str], rows: list[Row], wanted: Sequence[str]) -> bool:
    """Whether the row above the first full one is no title, but a header that lacks some names."""
    first, *body = (row for _, row in rows)
    return sum(map(bool, cells)) > 1 and _names_all(cells, wanted) and _is_data(first, body)


def _names_all(cells: list[str], wanted: Sequence[str]) -> bool:
    if not wanted or len(cells) < len(wanted) or all(map(is_number, cells[:3])):
        return False
    return len(match_names(wanted, cells)) == len(wanted)


def numeric_positions(body: list[list[str]]) -> list[int]:
    """The columns in which most of the first rows' values are numbers."""
    columns = (list(filter(None, cells)) for cells in zip_longest(*body[:20], fillvalue=""))
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]


def _above_numbers(cells: list[str], body: list[list[str]]) -> list[str]:
    """Those of `cells` that stand above a column of numbers."""
    return [cells[at] for at in numeric_positions(body) if at < len(cells)]


def _is_data(cells: list[str], body: list[list[str]]) -> bool:
    above = _present(_above_numbers(cells, body))
    counts_from_zero = len(above) > 1 and above == [str(at) for at in range(len(above))]
    return bool(above) and all(map(is_number, above)) and not counts_from_zero


def _is_units(cells: list[str], body: list[list[str]]) -> bool:
    above = _above_numbers(cells, body)
    units = _present(above) + [cell for cell in above if set(cell) == {"-"}]  # a dash: no unit
    if any(cell[0].isdigit() or is_number(cell) for cell in units):
        return False
    words = [(at, cell) for at, cell in enumerate(cells) if cell.strip("-")]
    if _present([cell for at, cell in words if any(row[at : at + 1] == [cell] for row in body)]):
        return False  # a category that comes again: this is a row of data, with faults
    # A lone word may be a mistake in a cell, unless brackets or an empty row set it apart.
    is_set_apart = all(cell[0] + cell[-1] in ("()", "[]") for _, cell in words)
    return len(units) > 1 or (bool(units) and is_set_apart)


def _present(cells: list[str]) -> list[str]:
    return list(without_gaps(pd.Series(cells, dtype=TEXT), words_count=False))


def _refuse_duplicates(names: list[str], where: str) -> None:
    seen: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name and seen.setdefault(name, position) != position:
            raise InputError(
                f"{where}: duplicate header: columns {seen[name]} and {position} are both called "
                f"{quoted(name)}; rename one"
            )


def _title_notes(head: list[Row], start: int, unit: str) -> list[str]:
    if not start:
        return []
    title = next(filter(None, head[0][1]), "")
    return [f"skipped what is above {unit} {head[start][0]} as a title: {quoted(title)}"]
