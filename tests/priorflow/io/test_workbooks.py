import datetime as dt
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from priorflow.io import InputError, read_table
from priorflow.io.reader import read_for_fit

ROWS = [["site", "x", "y"], ["a", 1, 1.5], [None, 2, 2.5], ["b", 3, 3.5], [None, 4, 4.5]]


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    return book


@pytest.fixture
def read(book, tmp_path):
    def save_and_read(**options):
        book.save(tmp_path / "book.xlsx")
        return read_for_fit(tmp_path / "book.xlsx", target="y", **options)

    return save_and_read


def test_a_merged_cell_fills_its_rows(book, read):
    for area in ("A2:A3", "A4:A9", "B2:B3"):
        book.active.merge_cells(area)
    assert read().features.to_dict("list") == {"site": [*"aabb"], "x": [1, 1, 3, 4]}


def test_cells_merged_for_width_add_no_column(book, read):
    book.active["E1"] = "z"
    for number in range(1, 6):
        book.active.merge_cells(f"C{number}:D{number}")
    assert list(read().features) == ["site", "x", "z"]


def test_a_far_cell_costs_nothing(book, read):
    book.active["XFD1048576"] = " "
    assert read().target.tolist() == [1.5, 2.5, 3.5, 4.5]
    book.active["XFD1048576"] = "x"
    with pytest.raises(InputError, match="16,384 columns are past the limit"):
        read()


def test_a_footer_is_skipped(book, read):
    for row in ([], ["Figures are provisional"], ["© ACME", 2021]):
        book.active.append(row)
    book.active.merge_cells("A7:C7")
    table = read()
    assert list(table.features.index) == [2, 3, 4, 5]
    assert "skipped row 7" in table.sheet.notes[0]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_on_request(book, read, state):
    old = book.create_sheet("Old", 0)
    for row in ROWS + ROWS[1:]:
        old.append(row)
    old.sheet_state, book.active = state, 1
    assert (len(read().target), len(read(sheet="old").target)) == (4, 8)


@pytest.mark.parametrize("column", ["B", "C"])
def test_a_formula_without_a_value_is_named(book, read, column):
    book.active[f"{column}3"] = "=1+1"
    with pytest.raises(InputError, match="row 3: its formula was saved without a value"):
        read()


def test_such_a_formula_may_stand_in_a_column_that_is_not_read(book, read):
    book.active["B3"] = "=1+1"
    book.active.append(["Total", None, "=SUM(C2:C5)"])
    table = read(drop=["x"])
    assert table.sheet.cells["x"][3] == "=1+1"
    assert table.sheet.notes[-1] == "the formulas in 'x' have no values, and are text"


def test_far_dates_times_and_durations(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["day", "at", "took"])
    book.active.append([dt.date(9999, 12, 31), dt.time(1), dt.timedelta(hours=30)])
    book.save(tmp_path / "book.xlsx")
    row = read_table(tmp_path / "book.xlsx").loc[0].tolist()
    assert row == [pd.Timestamp("9999-12-31"), 3600, 30 * 3600]


def test_an_old_workbooks_durations_may_pass_a_day():
    """The file was written by xlwt. Each column is named after its cells' format."""
    table = read_table(Path(__file__).parent / "fixtures/durations.xls")
    assert (table / 3600).to_numpy().T.tolist() == [[6, 24, 30, 2000]] * 4


def rewrite(path, edit, added=()):
    with ZipFile(path) as archive:
        members = {name: edit(archive.read(name).decode()) for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, text in (members | dict(added)).items():
            archive.writestr(name, text)


ESCAPED = {
    "two_x000D_\nlines": "two\r\nlines",
    "Order_x005F_x0020_ID": "Order_x0020_ID",
    "_xD83D__xde00_ x005F_": "😀 x005F_",
}


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("stored", ESCAPED)
def test_escapes_in_text_are_undone_once(book, tmp_path, stored, is_shared):
    book.active["A2"] = stored
    book.save(path := tmp_path / "book.xlsx")
    if is_shared:  # as Excel stores text
        inline, shared = f't="inlineStr"><is><t>{stored}</t></is>', 't="s"><v>0</v>'
        entry = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
        strings = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{stored}</t></si></sst>'
        rewrite(
            path,
            lambda text: text.replace(inline, shared).replace("</Types>", entry),
            {"xl/strings.xml": strings},
        )
        with ZipFile(path) as archive:
            assert shared in archive.read("xl/worksheets/sheet1.xml").decode()
    assert read_for_fit(path).sheet.cells["site"][2] == ESCAPED[stored]


def test_a_strict_workbook_is_refused_by_name(book, tmp_path):
    book.save(path := tmp_path / "book.xlsx")
    usual, strict = (
        "schemas.openxmlformats.org/officeDocument/2006",
        "purl.oclc.org/ooxml/officeDocument",
    )
    rewrite(path, lambda text: text.replace(usual, strict))
    with pytest.raises(InputError, match=r"a Strict Open XML workbook; save .* plain \.xlsx"):
        read_table(path)


@pytest.mark.parametrize(
    ("members", "kind"),
    [
        (["mimetype", "content.xml"], "OpenDocument"),
        (["xl/workbook.bin", "_rels/.rels"], "binary workbook"),
        (["rows.csv"], "zip archive"),
    ],
)
def test_so_is_another_archive(tmp_path, members, kind):
    with ZipFile(path := tmp_path / "book.xlsx", "w") as archive:
        for name in members:
            archive.writestr(name, "")
    with pytest.raises(InputError, match=kind):
        read_table(path)
