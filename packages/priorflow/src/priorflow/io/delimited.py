"""Text files whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit

from priorflow.io.errors import InputError, check_limit, listed, quoted
from priorflow.io.layout import HEAD_ROWS, Layout, Row, Source, commonest_length, find_layout
from priorflow.io.text import TEXT

if TYPE_CHECKING:
    from _csv import Reader

# On a tie the first wins: commas and spaces also turn up inside numbers and words.
SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}

_ENCODINGS = ["utf-8", "cp1252"]  # after what a byte order mark says
_GZIP = "\x1f"
_CELLS_AT_ONCE = 500_000


def read_delimited(source: Source) -> tuple[pd.DataFrame, Layout, str]:
    """The rows under the header as text, indexed by line number; the layout; the separator."""
    lines, encoding = _read_lines(source)
    separator = _given_separator(source, lines) or _likeliest_separator(lines)
    rows = _rows(lines, separator, source)
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, source, "line")
    if not encoding.startswith("utf") and not source.encoding:
        layout.notes.append(f"read the text as {encoding}; if letters look wrong, pass --encoding")
    check_limit(source.path, len(lines) * len(layout.names), "cells")
    body = _even_rows(chain(head, rows), layout, source)
    width, numbers, blocks = len(layout.names), [], []
    while block := list(islice(body, _CELLS_AT_ONCE // width)):
        numbers += [number for number, _ in block]
        columns = zip(*(cells for _, cells in block), strict=True)
        blocks.append([pa.array(column, pa.large_string()) for column in columns])
    joined = (pa.chunked_array([b[at] for b in blocks], pa.large_string()) for at in range(width))
    frame = pd.DataFrame({at: pd.array(column, TEXT) for at, column in enumerate(joined)})
    return frame.set_axis(pd.Index(numbers, dtype=int)), layout, separator


def _read_lines(source: Source) -> tuple[list[str], str]:
    content = source.path.read_bytes()
    check_limit(source.path, max(content.count(b"\n"), content.count(b"\r")) - 1, "rows")
    is_empty = content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE)
    given = [source.encoding.lower()] if source.encoding else []
    # It tries each encoding strictly and in order. Detectors that guess garble some valid UTF-8.
    decoded = UnicodeDammit(b"\n" if is_empty else content, given, user_encodings=_ENCODINGS)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    is_binary = 5 * text.count("\0") > len(text) or text.startswith(_GZIP)
    is_expected = encoding in given if given else encoding.startswith(("utf-", *_ENCODINGS))
    if not is_expected or decoded.contains_replacement_characters or is_binary:
        raise InputError(
            f"{source.path}: not a workbook, Parquet, or text in {listed(given or _ENCODINGS)}; "
            "if it is text, name its encoding with --encoding, or save it as UTF-8"
        )
    lines = io.StringIO(text.rstrip("\x1a"), newline=None)
    return ["\n" if line.startswith("```") else line for line in lines], encoding


def _given_separator(source: Source, lines: list[str]) -> str | None:
    """The user's separator, or that of Excel's first line `sep=;`, which is then blanked."""
    hint = re.fullmatch(r'"?sep=(.)"?\n', lines[0]) if lines else None
    if hint:
        lines[0] = "\n"
    if source.separator is None:
        return hint[1] if hint else None
    by_name = {name: mark for mark, name in SEPARATORS.items()} | {r"\t": "\t"}
    separator = by_name.get(source.separator.lower(), source.separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f"--separator takes one character or one of {', '.join(SEPARATORS.values())}; "
            f"got {quoted(separator)}"
        )
    return separator


def _likeliest_separator(lines: list[str]) -> str:
    """The one that splits the most rows into the same number of cells."""
    sample = [line[:100_000] for line in islice(filter(str.strip, lines), HEAD_ROWS)]

    def evenness(separator: str) -> float:
        try:
            rows = list(_reader(sample, separator))
        except csv.Error:
            return 0.0
        length, count = commonest_length(rows)
        return (length > 1) * count / len(rows) * (0.6 if separator == " " else 1) if rows else 0.0

    best = max(SEPARATORS, key=evenness)
    return best if evenness(best) else ","


def _reader(lines: list[str], separator: str, *, strict: bool = False) -> "Reader":
    spaced = (line.replace("\t", " ").strip() for line in lines) if separator == " " else lines
    return csv.reader(spaced, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], separator: str, source: Source) -> Iterator[Row]:
    """The rows that hold something, each with the line on which it starts."""
    reader, done = _reader(lines, separator), 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                # A stray quote would silently swallow the rows that follow it.
                list(_reader(lines[done : reader.line_num], separator, strict=True))
            if any(map(str.strip, cells)):
                yield done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{source.path}, line {done + 1}: a quote is not closed, or a cell is huge ({error})"
        ) from error


def _even_rows(rows: Iterator[Row], layout: Layout, source: Source) -> Iterator[Row]:
    """The rows of data, each as wide as the header. Only unnamed, empty cells may differ."""
    width = len(layout.names)
    named_width = max((at for at, name in enumerate(layout.names, 1) if name), default=width)
    for number, cells in rows:
        if number < layout.first_row:
            continue
        if len(cells) != width:
            if len(cells) < named_width or any(map(str.strip, cells[width:])):
                others = "the header has" if layout.has_header else "most lines have"
                raise InputError(
                    f"{source.path}, line {number}: the row has {len(cells)} cells, "
                    f"but {others} {width}"
                )
            cells = (cells + [""] * width)[:width]
        yield number, cells
