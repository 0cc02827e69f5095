"""Text files whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit

from priorflow.io.errors import InputError, check_limit, listed, quoted
from priorflow.io.extras import Row, numeric_positions
from priorflow.io.layout import HEAD_ROWS, Sheet, Source, commonest_length, find_table
from priorflow.io.numbers import is_number
from priorflow.io.text import TEXT, match_names

# On a tie the first wins: commas and spaces also turn up inside numbers and words.
SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}

_ENCODINGS = ["utf-8", "cp1252"]  # after what a byte order mark says
_GZIP = "\x1f"
_CODE_FENCE = re.compile(r"```\w*\s*")
_CELLS_AT_ONCE = 500_000
_BYTES_AT_ONCE = 2**24


def read_delimited(source: Source) -> Sheet:
    """The cells as text, with their columns by position."""
    _check_size(source)
    lines, encoding = _read_lines(source)
    separator = _find_separator(source, lines)
    sheet = Sheet(source, separator)
    body = _even_rows(find_table(_rows(lines, separator, source), sheet), sheet)
    if separator == " " and not source.separator and source.path.suffix.lower() == ".csv":
        sheet.notes.append("split the lines at their spaces (--separator overrules)")
    if not encoding.startswith("utf") and not source.encoding:
        sheet.notes.append(f"read the text as {encoding}; if letters look wrong, pass --encoding")
    width, numbers, blocks = len(sheet.header), [], []
    check_limit(source.path, (len(lines) - 1) * width, "cells")
    while block := list(islice(body, _CELLS_AT_ONCE // width)):
        numbers += [number for number, _ in block]
        columns = zip(*(cells for _, cells in block), strict=True)
        blocks.append([pa.array(column, pa.large_string()) for column in columns])
    joined = (pa.chunked_array([b[at] for b in blocks], pa.large_string()) for at in range(width))
    sheet.cells = pd.DataFrame({at: pd.array(c, TEXT) for at, c in enumerate(joined)}, numbers)
    return sheet


def _check_size(source: Source) -> None:
    """Refuse a file past a limit before it is held. Counting needs no more than its ASCII."""
    with source.path.open("rb") as file:
        start = file.read(_BYTES_AT_ONCE // 8).replace(b"\0", b"").decode("ascii", "replace")
        lines = list(islice(io.StringIO(start, newline=""), HEAD_ROWS))
        _, width = _evenness(lines, _find_separator(source, lines))
        check_limit(source.path, width, "columns")
        file.seek(0)
        n_feeds = n_returns = 0
        while block := file.read(_BYTES_AT_ONCE):
            if len(block) == _BYTES_AT_ONCE and b"\n" not in block and b"\r" not in block:
                raise InputError(f"{source.path}: a line is over {_BYTES_AT_ONCE:,} bytes long")
            n_feeds, n_returns = n_feeds + block.count(b"\n"), n_returns + block.count(b"\r")
    n_rows = max(n_feeds, n_returns) - 1
    check_limit(source.path, n_rows, "rows")
    check_limit(source.path, n_rows * width, "cells")


def _read_lines(source: Source) -> tuple[list[str], str]:
    content = source.path.read_bytes()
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
    return list(islice(io.StringIO(text.rstrip("\x1a"), newline=""), source.last_row)), encoding


def _find_separator(source: Source, lines: list[str]) -> str:
    """The user's; or that of Excel's first line `sep=;`, which is blanked; or the one that splits
    the most rows into the same number of cells."""
    if hint := re.fullmatch(r'"?sep=(.)"?[\r\n]+', lines[0]) if lines else None:
        lines[0] = "\n"
    if source.separator is not None:
        by_name = {name: mark for mark, name in SEPARATORS.items()} | {r"\t": "\t"}
        separator = by_name.get(source.separator.lower(), source.separator)
        if len(separator) != 1 or separator in '"\r\n':
            choices = f"one character or one of {', '.join(SEPARATORS.values())}"
            raise InputError(f"--separator takes {choices}; got {quoted(separator)}")
        return separator
    sample = list(islice(filter(str.strip, lines), HEAD_ROWS))
    shares = {separator: _evenness(sample, separator)[0] for separator in SEPARATORS}
    shares[" "] *= 0.6 if shares[" "] and _spaces_part_columns(sample, source) else 0
    best = max(shares, key=lambda separator: shares[separator])
    return hint[1] if hint else best if shares[best] else ","


def _evenness(sample: list[str], separator: str) -> tuple[float, int]:
    """The share of the rows that have the commonest number of cells, if over one; that number."""
    try:
        rows = list(_reader([line[:100_000] for line in sample if line.strip()], separator))
    except csv.Error:
        return 0.0, 1
    length, count = commonest_length(rows)
    return count / len(rows) if length > 1 else 0.0, length


def _spaces_part_columns(sample: list[str], source: Source) -> bool:
    """Whether the spaces do more than part the words of one column, such as people's names."""
    if match_names(source.wanted, [sample[0].strip().strip('"')]):
        return False
    first, *rest = (line.split() for line in sample)
    has_numbers = bool(numeric_positions(rest or [first]))
    if len(first) == 1:  # a title, if a header follows; else the one column's name
        return has_numbers and (source.no_header or not any(map(is_number, rest[0])))
    return has_numbers or source.path.suffix.lower() != ".csv"


def _reader(lines: list[str], separator: str, is_padded: bool = True, strict: bool = False) -> Any:
    spaced = (line.replace("\t", " ").strip() for line in lines) if separator == " " else lines
    return csv.reader(spaced, delimiter=separator, skipinitialspace=is_padded, strict=strict)


def _rows(lines: list[str], separator: str, source: Source) -> Iterator[Row]:
    """The rows that hold something, each with the line on which it starts."""
    # A cell keeps its leading spaces, unless in this file they stand before opening quotes.
    mark = re.escape(separator)
    quote = re.compile(rf'(^|{mark}) +"(?!"|{mark}|\s*$)')
    is_padded = separator == " " or any(' "' in line and quote.search(line) for line in lines)
    reader, done = _reader(lines, separator, is_padded), 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                # A stray quote would silently swallow the rows that follow it.
                list(_reader(lines[done : reader.line_num], separator, is_padded, strict=True))
            if any(map(str.strip, cells)) and not _CODE_FENCE.fullmatch(lines[done]):
                yield done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{source.path}, line {done + 1}: a quote is not closed, or a cell is huge ({error})"
        ) from error


def _even_rows(rows: Iterator[Row], sheet: Sheet) -> Iterator[Row]:
    """The rows of data, each as wide as the header. Only unnamed, empty cells may differ."""
    width = len(sheet.header)
    named_width = max((at for at, name in enumerate(sheet.header, 1) if name), default=width)
    for number, cells in rows:
        if len(cells) != width:
            if len(cells) < named_width or any(map(str.strip, cells[width:])):
                others = "the header has" if sheet.has_header else "most lines have"
                raise InputError(
                    f"{sheet.source.path}, line {number}: the row has {len(cells)} cells, but "
                    f"{others} {width}; correct it, or pass --first-row or --last-row"
                )
            cells = (cells + [""] * width)[:width]
        yield number, cells
