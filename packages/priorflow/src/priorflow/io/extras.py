"""Lines that stand with the data but are none: units, questions or labels, and a footer."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, zip_longest

from priorflow.io.numbers import is_number
from priorflow.io.text import is_gap
from priorflow.table.levels import level_key

Row = tuple[int, list[str]]  # its number in the file, from 1, and its cells

_DIGITS = re.compile(r"\W*\d[\d\W]*")
_VALUE = re.compile(r"\W*\d[\d\W]*+([^\d\W][\d\W]*+){0,4}")  # such as 3 kg or 31 Jan 2024
_MOST_SURPRISE, _ENOUGH_SURPRISE = 2.0, 3.3  # of a cell, and for a line: one odd cell is a fault
_ODD_CELLS_FOR_A_USUAL_ONE = 4
_RULE = re.compile(r"[-–—─=_*~#.+]{3,}")
_CAPTION = re.compile(r"(?i)©|\(c\) |copyright\b|(source|note)s?:")
_REFERENCE = re.compile(r"[*†‡#¹²³]|[(\[]\w[)\]]")


def is_extra(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a line is too unlike the lines below it to be one of them."""
    columns = zip(cells, zip_longest(*below, fillvalue=""), strict=False)
    judged = [(cell, _surprise(cell, column)) for cell, column in columns if not is_gap(cell)]
    new = [min(surprise, _MOST_SURPRISE) for _, surprise in judged if surprise is not None]
    n_odd, n_usual = len({cell for cell, surprise in judged if surprise}), len(judged) - len(new)
    if n_odd < _ODD_CELLS_FOR_A_USUAL_ONE * n_usual:
        return False
    # With only dashes, or only a word above numbers, nothing is lost; unless that is a whole row.
    is_bare = [s for _, s in judged] == [math.inf] if judged else "-" in "".join(cells)
    return sum(new) >= _ENOUGH_SURPRISE or (is_bare and (len(cells) > 1 or cells[0][0] in "(["))


def _surprise(cell: str, column: Sequence[str]) -> float | None:
    """None if the column has this form of cell; else −log₁₀ of the chance of a new form, which is
    the share of those that come once (Good-Turing). Among numbers, a word has no chance."""
    column = [each for each in column if not is_gap(each)]
    own, *forms = (_DIGITS.sub("0", each.casefold()) for each in [cell, *column])
    if own in forms:
        return None
    later = column[len(column) // 2 :]  # the first may be extra lines too
    if 2 * sum(map(bool, map(_VALUE.fullmatch, later))) > len(later):
        return 0.0 if _VALUE.fullmatch(cell) else math.inf
    return math.log10((len(forms) + 1) / ([*Counter(forms).values()].count(1) + 1))


def numeric_positions(body: list[list[str]]) -> list[int]:
    """The columns in which most of the first rows' values are numbers."""
    columns = ([*filterfalse(is_gap, cells)] for cells in zip_longest(*body[:20], fillvalue=""))
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]


def find_footer(first: list[Row], last: list[Row], width: int) -> int:
    """Where in `last` it starts. It holds no data, and its first line cannot be a faulty row."""
    first, last = ([(n, [*map(str.strip, cells)]) for n, cells in rows] for rows in (first, last))
    start = len(last)
    for at, (number, cells) in reversed([*enumerate(last)][1:]):
        above = [row for line, row in first if line < number and sum(map(bool, row)) > 1]
        is_remark, can_start = _judge(cells, above, width, is_apart=number > last[at - 1][0] + 1)
        if not is_remark:
            break
        start = at if can_start else start
    return start


def _judge(cells: list[str], above: list[list[str]], width: int, is_apart: bool) -> Sequence[bool]:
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
    are_sentences = [len(cell.split()) > 2 for cell in filled.values()]
    recurs = any(row[position : position + 1] == [text] for row in above)
    if recurs or is_number(text) or level_key(text) is None or not any(map(str.isalpha, text)):
        return is_ragged or any(are_sentences), False
    is_misfit = is_ragged or position in numeric
    is_prose = is_lone or (are_sentences[0] and not n_numbers)
    is_marked = bool(_CAPTION.match(text) or _REFERENCE.match(text))
    return True, is_marked or (is_lone and is_apart) or (is_misfit and is_prose)
