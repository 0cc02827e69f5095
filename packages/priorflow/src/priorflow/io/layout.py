"""Where the table lies among a file's rows: under a title and a header, and above a footer."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from priorflow.io.errors import InputError, check_limit, listed, quoted
from priorflow.io.extras import Row, find_footer, is_extra, numeric_positions
from priorflow.io.numbers import is_number
from priorflow.io.options import ReadingOptions
from priorflow.io.text import is_gap, match_names, name_key, tidy
from priorflow.table.levels import level_key

HEAD_ROWS, _FOOT_ROWS = 200, 50


@dataclass(frozen=True, kw_only=True)
class Source(ReadingOptions):
    """A file, and what the user and the model have said about it."""

    path: Path
    wanted: Sequence[str] = ()  # column names that help to find the right sheet and header
    fitted_without_header: bool = False


@dataclass
class Sheet:
    """The rows of a file as they were saved, indexed by their line or row number."""

    source: Source
    separator: str | None = None  # None for a workbook or Parquet
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    header: list[str] = field(default_factory=list)  # "" where it has no name
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    pandas_types: dict[str, Any] = field(default_factory=dict)  # as Parquet describes them

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def error(self, column: object, number: object, problem: str) -> InputError:
        place = f"{self.unit} {number}: {problem}"
        return InputError(f"{self.source.path}, column {quoted(column)}, {place}")

    def find_column(self, name: str) -> str:
        """The column that the user means: by name in any spelling, or as "first" or "last"."""
        name, names = str(name), list(self.cells)
        ends = {"first": names[0], "last": names[-1]}
        if found := match_names([name], names).get(name) or ends.get(name):
            return found
        close = [each for each in names if name_key(name) in name_key(each)]
        if len(close) != 1:
            close = get_close_matches(name, names, 1) if self.has_header else []
        hint = f"did you mean {quoted(close[0])}? " if close else ""
        if "," in name and all(match_names([part], names) for part in name.split(",")):
            hint = "repeat the option for each column; "
        problem = f"no column {quoted(name)}; {hint}the columns are {listed(names)}"
        raise InputError(f"{self.source.path}: {problem}")

    def note_skipped(self, what: str, row: Row, flag: str) -> None:
        """`what` has a gap, {}, for the place of the `row`."""
        where, text = what.format(f"{self.unit} {row[0]}"), next(filter(str.strip, row[1]), "")
        self.notes.append(f"skipped {where}: {quoted(text)} ({flag} overrules)")


def find_table(rows: Iterator[Row], sheet: Sheet) -> Iterator[Row]:
    """Give `sheet` its header, from the file's non-empty `rows`; and return the rows of data."""
    source, saved = sheet.source, list(islice(rows, HEAD_ROWS))
    if not saved:
        raise InputError(f"{source.path}: the file is empty")
    check_limit(source.path, max(len(cells) for _, cells in saved), "columns")
    head = [(number, [tidy(cell) for cell in cells]) for number, cells in saved]
    top = _find_header(head, sheet)
    if top:
        sheet.note_skipped(
            "what is above {} as a title", (head[top][0], head[0][1]), "--header-row"
        )
    start = top + 1 if sheet.has_header else top
    marks = {level_key(mark.rpartition("=")[2]) for mark in source.missing or ()}
    lines = [["?" if marks and level_key(c) in marks else c for c in cells] for _, cells in head]
    may_skip = sheet.has_header and not source.first_row
    while may_skip and lines[start + 1 :] and is_extra(lines[start], lines[start + 1 :]):
        sheet.note_skipped("{}, which is unlike the data below it", head[start], "--first-row")
        start += 1
    body = (row for row in chain(saved[start:], rows) if row[0] >= (source.first_row or 0))
    return _without_footer(body, sheet)


def _find_header(head: list[Row], sheet: Sheet) -> int:
    """Its position in `head`; or without one, that of the first row under any title."""
    source, unit = sheet.source, sheet.unit
    named = [at for at, (_, cells) in enumerate(head) if _names_all(cells, source.wanted)]
    is_known = source.header_row is not None or (len(source.wanted) > 1 and bool(named))
    if source.header_row is not None:
        top = next((at for at, row in enumerate(head) if row[0] == source.header_row), -1)
        if top < 0:
            raise InputError(f"{source.path}: {unit} {source.header_row} holds no header")
    elif source.no_header or (source.fitted_without_header and not named):
        width, _ = commonest_length([cells for _, cells in head])
        sheet.header, sheet.has_header = [""] * width, False
        # Only a lone cell is a title here: anything more may be a row with gaps.
        is_title = [width > 2 and sum(map(bool, cells)) == 1 for _, cells in head]
        return 0 if source.first_row or all(is_title) else is_title.index(False)
    elif is_known:
        top = named[0]
    else:
        top = _first_full_row(head)
        # Above data, the line that names the target is no title, but a header that lacks names.
        if top - 1 in named and sum(map(bool, head[top - 1][1])) > 1 and _is_data(head[top:]):
            top -= 1
    number, sheet.header = head[top]
    if not is_known and _is_data(head[top:]):
        raise InputError(
            f"{source.path}: {unit} {number} holds numbers where column names are expected; "
            f"pass --no-header if there are none, or --header-row with the {unit} that has them"
        )
    seen: dict[str, int] = {}
    for position, name in enumerate(sheet.header, 1):
        if name and seen.setdefault(name, position) != position:
            raise InputError(
                f"{source.path}, {unit} {number}: duplicate header: columns {seen[name]} and "
                f"{position} are both called {quoted(name)}; rename one"
            )
    return top


def _without_footer(rows: Iterator[Row], sheet: Sheet) -> Iterator[Row]:
    first, last = list(islice(rows, HEAD_ROWS)), deque[Row]()
    for row in chain(first, rows):
        last.append(row)
        if len(last) > _FOOT_ROWS:
            yield last.popleft()
    may_have_one = sheet.source.last_row is None and len(sheet.header) > 1
    end = find_footer(first, list(last), len(sheet.header)) if may_have_one else len(last)
    if end < len(last):
        sheet.note_skipped("{} and what is below it as a footer", last[end], "--last-row")
    yield from islice(last, end)


def commonest_length(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row (the larger on a tie), and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))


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


def _names_all(cells: list[str], wanted: Sequence[str]) -> bool:
    if not wanted or len(cells) < len(wanted) or all(map(is_number, cells[:3])):
        return False
    return len(match_names(wanted, cells)) == len(wanted)


def _is_data(rows: list[Row]) -> bool:
    """Whether the first row has numbers above numbers, which count neither columns nor years."""
    top, *body = (cells for _, cells in rows)
    above = [
        cell for at in numeric_positions(body) for cell in top[at : at + 1] if not is_gap(cell)
    ]
    counts_columns = len(above) > 1 and above == [str(at) for at in range(len(above))]
    years = [int(cell) for cell in top if re.fullmatch(r"(19|20)\d\d", cell)]
    steps = {later - year for year, later in pairwise(years)}
    counts_years = len(years) >= max(3, len(above)) and len(steps) == 1 and 0 not in steps
    return bool(above) and all(map(is_number, above)) and not (counts_columns or counts_years)
