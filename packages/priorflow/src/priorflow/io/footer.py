"""What stands under a table: rules, footnotes, sources and a copyright line."""

import re

from priorflow.io.errors import quoted
from priorflow.io.layout import Layout, Row, Source, numeric_positions
from priorflow.io.numbers import is_number
from priorflow.table.levels import level_key

FOOT_ROWS = 50

_RULE = re.compile(r"[-–—─=_*~#.+]{3,}")
_CAPTION = re.compile(r"(?i)©|\(c\) |copyright\b|(source|note)s?:")
_REFERENCE = re.compile(r"[*†‡#¹²³]|[(\[]\w[)\]]")


def count_footer(
    first: list[Row], last: list[Row], layout: Layout, source: Source, unit: str
) -> int:
    """How many of the `last` rows under the header are no data. They get a note.

    A footer has no row of data in it, and starts with a row that cannot be a faulty one.
    """
    width = len(layout.names)
    if source.last_row is not None or width < 2:
        return 0
    first, last = ([(n, [*map(str.strip, cells)]) for n, cells in rows] for rows in (first, last))
    start = len(last)
    for at in range(len(last) - 1, 0, -1):
        number, cells = last[at]
        above = [row for line, row in first if line < number and sum(map(bool, row)) > 1]
        is_apart = number > last[at - 1][0] + 1
        is_remark, can_start = _judge(cells, above, width, is_apart)
        if not is_remark:
            break
        start = at if can_start else start
    if start < len(last):
        number, cells = last[start]
        layout.notes.append(
            f"skipped {unit} {number} and what is below it as a footer: "
            f"{quoted(next(filter(None, cells)))} (--last-row overrules)"
        )
    return len(last) - start


def _judge(
    cells: list[str], above: list[list[str]], width: int, is_apart: bool
) -> tuple[bool, bool]:
    """Whether the row may be part of a footer, and whether it may start one."""
    filled = {at: cell for at, cell in enumerate(cells) if cell}
    position, text = next(iter(filled.items()))
    if all(map(_RULE.fullmatch, filled.values())):
        return True, True
    numeric = numeric_positions(above)
    n_numbers = sum(is_number(filled.get(at, "")) for at in numeric)
    is_ragged, is_lone = len(cells) != width, len(filled) == 1
    if not is_ragged and (2 * n_numbers > len(numeric) if numeric else not is_lone):
        return bool(_CAPTION.match(text)), False
    recurs = any(row[position : position + 1] == [text] for row in above)
    if recurs or is_number(text) or level_key(text) is None or not any(map(str.isalpha, text)):
        return is_ragged or any(map(_is_sentence, cells)), False
    is_misfit = is_ragged or position in numeric
    is_prose = is_lone or (_is_sentence(text) and not n_numbers)
    is_marked = bool(_CAPTION.match(text) or _REFERENCE.match(text))
    return True, is_marked or (is_lone and is_apart) or (is_misfit and is_prose)


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 2
