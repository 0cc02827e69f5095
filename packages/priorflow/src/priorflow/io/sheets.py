"""The sheets of an .xlsx or .xls workbook, as their libraries give them."""

import datetime
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO
from xml.parsers import expat
from zipfile import ZipFile

from priorflow.io.errors import InputError, check_limit

Area = tuple[range, range]  # row numbers, from 1, and column positions, from 0
_ESCAPES = re.compile("(?:_x[0-9A-Fa-f]{4}_)+")
_ELAPSED = r"(?i)\[(h+|m+|s+)\]"  # in a format such as [h]:mm:ss
_ARCHIVES = {"mimetype": "an OpenDocument file", "xl/workbook.bin": "a binary workbook (.xlsb)"}


class Formula(str):
    """One that was saved without its value, and so stands as its text."""


@dataclass
class Marks:
    """What a sheet's values do not show."""

    merged: list[Area] = field(default_factory=list)
    uncomputed: dict[int, dict[int, str]] = field(default_factory=dict)  # by row, then column
    formula_values: set[str] = field(default_factory=set)  # two at most


@dataclass
class Worksheet:
    is_visible: bool
    rows: Callable[[], Iterator[Sequence[Any]]]  # from row 1, with None for an empty cell
    marks: Callable[[], Marks]


def open_xlsx(file: BinaryIO) -> dict[str, Worksheet]:
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import SHARED_STRINGS, ExcelReader
    from openpyxl.xml.functions import iterparse

    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    unpacked = sum(member.file_size for member in reader.archive.infolist())
    check_limit(f"{file.name}, unpacked", unpacked, "bytes")
    _refuse_other_archive(reader.archive, file.name)

    def read_strings() -> None:  # openpyxl's own drops the mark that says _x0020_ is no escape
        if part := reader.package.find(SHARED_STRINGS):
            for _, node in iterparse(reader.archive.open(part.PartName[1:])):
                if node.tag.endswith("}si"):
                    reader.shared_strings.append(Text.from_tree(node).content)
                    node.clear()

    reader.read_strings = read_strings
    reader.read()
    members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    sheets = {}
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # else each row is padded to the farthest cell of all
        sheets[sheet.title] = Worksheet(
            sheet.sheet_state == "visible",
            partial(_unescaped_rows, sheet),
            partial(_scan_marks, reader.archive, members[sheet.title]),
        )
    return sheets


def _refuse_other_archive(archive: ZipFile, path: str) -> None:
    names = archive.namelist()
    kind = next((kind for name, kind in _ARCHIVES.items() if name in names), "a zip archive")
    if "_rels/.rels" in names and b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
        kind = "a Strict Open XML workbook"
    elif any(re.fullmatch(r"xl/[^/]*\.xml", name) for name in names):
        return
    raise InputError(f"{path}: this is {kind}; save its table as a plain .xlsx workbook or as CSV")


def _unescaped_rows(sheet: Any) -> Iterator[list[Any]]:
    """In text, _x000D_ stands for the UTF-16 unit 000D."""
    for row in sheet.iter_rows(values_only=True):
        yield [_ESCAPES.sub(_unescape, cell) if isinstance(cell, str) else cell for cell in row]


def _unescape(units: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("[_x]", "", units[0])).decode("utf-16-be", "replace")


def _scan_marks(archive: ZipFile, member: str) -> Marks:
    """Read from the XML, since openpyxl tells these only of a workbook that it holds whole."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    marks, parser = Marks(), expat.ParserCreate(namespace_separator=" ")
    cell: dict[str, str] = {}  # its attributes, and the text of its formula, f, and its value, v

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal cell
        tag = tag.rpartition(" ")[2]
        if tag == "c":
            cell = attributes
        elif tag == "f" or (tag == "v" and "f" in cell):
            cell[tag] = ""
            parser.CharacterDataHandler = lambda text: cell.update({tag: cell[tag] + text})
            parser.EndElementHandler = end
        elif tag == "mergeCell":
            left, top, right, bottom = range_boundaries(attributes["ref"])
            marks.merged.append((range(top, bottom + 1), range(left - 1, right)))

    def end(tag: str) -> None:
        parser.CharacterDataHandler = None
        if tag.rpartition(" ")[2] != "c":
            return
        parser.EndElementHandler = None
        if cell.get("v") or (cell.get("t") == "str" and "v" in cell):
            if len(marks.formula_values) < 2:
                marks.formula_values.add(cell["v"])
        elif "r" in cell:
            number, column = coordinate_to_tuple(cell["r"])
            marks.uncomputed.setdefault(number, {})[column - 1] = Formula(f"={cell['f']}")
        cell.clear()

    parser.StartElementHandler = start
    with archive.open(member) as xml:
        parser.ParseFile(xml)
    return marks


def open_xls(file: BinaryIO) -> dict[str, Worksheet]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=file.read(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )
    elapsed = {k for k, f in book.format_map.items() if re.search(_ELAPSED, f.format_str or "")}

    def value(cell: Any) -> Any:
        if isinstance(cell.value, float) and book.xf_list[cell.xf_index].format_key in elapsed:
            return datetime.timedelta(milliseconds=round(cell.value * 86_400_000))
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if 0 <= cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            return int(cell.value) if cell.value % 1 == 0 else cell.value
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value or None

    def worksheet(sheet: Any) -> Worksheet:
        merged = [(range(a + 1, b + 1), range(c, d)) for a, b, c, d in sheet.merged_cells]
        return Worksheet(
            not sheet.visibility,
            lambda: ([value(cell) for cell in row] for row in sheet.get_rows()),
            lambda: Marks(merged),
        )

    return {sheet.name: worksheet(sheet) for sheet in book.sheets()}
