import datetime
import gzip
import re
import subprocess
import sys
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from priorflow.io import columns, delimited, errors, read_table
from priorflow.io.errors import InputError
from priorflow.io.reader import read_for_fit, read_for_model

CLEAN = """\
mass,plant,cast_date,strength
1040.5,Zürich,2021-03-01,79.99
932.0,Leeds,2021-03-14,40.25
,Leeds,2021-04-02,-3.5
978.25,,2021-12-25,44.0
801.0,Zürich,2021-05-06,12.75
"""
EXPECTED = pd.DataFrame(
    {
        "mass": [1040.5, 932, np.nan, 978.25, 801],
        "plant": pd.Series(["Zürich", "Leeds", "Leeds", None, "Zürich"], dtype=object),
        "cast_date": np.array(
            ["2021-03-01", "2021-03-14", "2021-04-02", "2021-12-25", "2021-05-06"], "M8[us]"
        ),
        "strength": [79.99, 40.25, -3.5, 44, 12.75],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


def dated(style):
    text = CLEAN
    for day in EXPECTED["cast_date"]:
        text = text.replace(day.strftime("%Y-%m-%d"), day.strftime(style))
    return text


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def assert_clean(table):
    found = table.features.assign(strength=table.target).reset_index(drop=True)
    pd.testing.assert_frame_equal(found, EXPECTED, check_column_type=False)
    assert list(table.kinds.values()) == ["numeric", "categorical", "date"]
    assert table.task == "regression"


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1040", "1.040"),
    "thousands spaces": EUROPEAN.replace("1040", "1\u00a0040"),
    "thousands commas": CLEAN.replace("1040.5", '"1,040.5"'),
    "money": CLEAN.replace("79.99", "$79.99").replace("-3.5", "($3.50)"),
    "exponent, minus": CLEAN.replace("932.0", "9.32E2").replace("-3.5", "−3.5"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("\n,", "\nNA,").replace(",,", ",?,").replace(",", "   "),
    "byte order mark, CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "title": "Cube tests, 2021\n\n" + CLEAN,
    "export details": "Exported by,lab,,\nRows,5,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "units": f"{HEADER}\nkg,,,MPa\n{BODY}",
    "dashes for units": f"{HEADER}\n-,,,-\n{BODY}",
    "one dash for units": f"{HEADER}\n-,,,\n{BODY}",
    "one unit in brackets": f"{HEADER}\n,,,(MPa)\n{BODY}",
    "a footer": CLEAN + "-----\n* Cured in air, then in water\n1 Estimate\n© ACME, 2021\n",
    "a footer as wide as the table": CLEAN + ",,,\nSource: lab,,,\nAll rights reserved,,,\n",
    "a date in the footer": CLEAN + "___\n1,Estimated from a sample,,\n12/03/2024\n",
    "a row count": CLEAN + "(5 rows)\n",
    "totals above a footer": "Cubes\n" + CLEAN + "Total,,,173.49\n\nNotes\nSee the log\nand us\n",
    "stars for a gap": CLEAN.replace("\n,", "\n***,"),
    "dots for a gap": CLEAN.replace("\n,", "\n..,"),
    "flags": CLEAN.replace("79.99", "79.99 p")
    .replace("932.0", "932.0 bep")
    .replace("\n,", "\n: c,"),
    "flags in brackets": EUROPEAN.replace("79,99", "79,99 (P)").replace("\n;", "\n[x];"),
    "flags without a space": CLEAN.replace("79.99", "79.99r").replace("40.25", "40.25**"),
    "a flag on each number": re.sub(r"(\.\d+)\b", r"\1 e", CLEAN),
    "totals": CLEAN + "Total,,,173.49\n",
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,,,\n  \n"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "spellings": CLEAN.replace("\n,Leeds", "\n,LEEDS."),
    "gap markers": CLEAN.replace("\n,", "\n#N/A,").replace(",,", ",n/a,"),
    **{
        style: dated(style)
        for style in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", '"%B %d, %Y"')
    },
    **{
        style: dated(style)
        for style in ("%Y%m%d", "%d. %m. %Y", "%Y-%b-%d", "%d-%b-%y", "%d%b%Y", "%Y年%m月%d日")
    },
    "a C library's time": dated("%a %b %d 00:00:00 %Y"),
    "points in the time": dated("%d.%m.%Y 00.00"),
    "a narrow space before AM": dated("%m/%d/%Y 12:00\u202fAM"),
    "times": dated("%m/%d/%Y 12:00 AM"),
    "time zone": dated("%Y-%m-%dT00:00:00Z"),
}


@pytest.mark.parametrize("how", SAME_AS_CLEAN)
def test_a_table_is_the_same_however_it_is_saved(save, how):
    assert_clean(read_for_fit(save(SAME_AS_CLEAN[how]), target="Strength "))


def test_a_workbook_with_notes_a_title_and_margins(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["See next"], "by": ["lab"]}).to_excel(book, sheet_name="Notes")
        EXPECTED.to_excel(book, sheet_name="Cubes", index=False, startrow=2, startcol=1)
        book.sheets["Cubes"].cell(1, 2, "Cube tests")
        EXPECTED[:3].to_excel(book, sheet_name="Spring", index=False)
    table = read_for_fit(tmp_path / "book.xlsx", target="strength")
    assert_clean(table)
    assert list(table.features.index) == [4, 5, 6, 7, 8]
    assert len(read_for_fit(tmp_path / "book.xlsx", target="last", sheet="spring").target) == 3
    with pytest.raises(InputError, match=r"no sheet 'Autumn'.*'Cubes'"):
        read_for_fit(tmp_path / "book.xlsx", target="last", sheet="Autumn")


def test_parquet_and_serial_dates(tmp_path):
    EXPECTED.set_index("mass").to_parquet(tmp_path / "a.parquet")
    assert_clean(read_for_fit(tmp_path / "a.parquet", target="strength"))
    serials = (EXPECTED["cast_date"] - datetime.datetime(1899, 12, 30)).dt.days
    EXPECTED.assign(cast_date=serials).to_csv(tmp_path / "a.csv", index=False)
    assert_clean(read_for_fit(tmp_path / "a.csv", target="strength"))


def first_column(save, cells, **options):
    content = "x,z\n" + "".join(f'"{cell}",1\n' for cell in cells)
    return read_for_fit(save(content), **options).features["x"].tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12.5%", "(3 %)", "0.04"], [0.125, -0.03, 0.04]),
        (["$1,200.00 ", "$ (300.00)", " $ -   ", "-$5"], [1200, -300, 0, -5]),
        (["12,50 EUR", "1.200,00 EUR", "(5 EUR)"], [12.5, 1200, -5]),
        (["R$ 12,50", "R$ 3"], [12.5, 3]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["71 m²", "80.5m²"], [71, 80.5]),
        (["1 year", "2 years"], [1, 2]),
        (["08:30", "5:15 PM"], [8.5 * 3600, 17.25 * 3600]),
        (["18.00.00", "09.30.00", "10.10.10"], [64800, 34200, 36610]),
        (["20-45-77", "30-96-26"], ["20-45-77", "30-96-26"]),
        (["0:00:01.5", "30:00:00"], [1.5, 30 * 3600]),
        *((names, names) for names in (["4G", "5G"], ["1980s", "1990s"], ["3.9.18", "3.10.12"])),
    ],
    ids=str,
)
def test_quantities_are_numbers_and_names_are_not(save, cells, values):
    assert first_column(save, cells) == values


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["2024-01", "02/2024", "Mar-24"], ["2024-01-01", "2024-02-01", "2024-03-01"]),
        (["1/31/65", "31-Jan-65", "Jan 31, 49"], ["1965-01-31", "1965-01-31", "2049-01-31"]),
        (["1.2.24", "13.2.24"], ["2024-02-01", "2024-02-13"]),
        (["98-03-01", "01-03-14"], ["1998-03-01", "2001-03-14"]),
    ],
    ids=str,
)
def test_months_and_short_years(save, cells, days):
    assert first_column(save, cells) == list(pd.to_datetime(days))


@pytest.mark.parametrize("last", ["9999-12-31", "31/12/9999", "31 Dec 9999", "99991231"])
def test_dates_run_from_the_year_1_to_9999(save, last):
    days = first_column(save, ["2021-03-01", "0001-01-01", last])
    assert [day.year for day in days] == [2021, 1, 9999]


def test_a_time_zone_counts_for_its_own_cell_only(save):
    days = first_column(save, ["2021-03-01 06:00+06:00", "2021-03-01 00:00"])
    assert days == [pd.Timestamp("2021-03-01")] * 2


@pytest.mark.parametrize(
    "lines",
    [
        ["name", "Ann Lee", "Bo Chan", "Cy Diaz"],
        ["full name", "Ann Lee", "Bo Chan", "Cy Diaz"],
        ["address", "12 Main Street", "7 Park Lane", "9 Mill Road"],
    ],
    ids=str,
)
def test_the_words_of_one_column_stay_together(save, lines):
    assert read_table(save("\n".join(lines))).to_dict("list") == {lines[0]: lines[1:]}


@pytest.mark.parametrize("last", ["Ann Lee,,", "Ann Marie Lee,Leeds,", "Note: new,York,3", "NA,,"])
def test_a_last_row_with_gaps_is_no_footer(save, last):
    assert len(read_table(save(f"name,town,age\nBo,Leeds,1\nCy,York,2\n{last}\n"))) == 3


def test_a_footer_gets_a_note_and_an_option_ends_the_table_anywhere(save):
    with pytest.warns(UserWarning, match="skipped line 7 .*'Source: lab' .`last_row=`"):
        read_table(save(CLEAN + "Source: lab\n"))
    path = save(CLEAN + "2021,12\n")
    with pytest.raises(InputError, match=r"line 7: the row has 2 cells.*--last-row"):
        read_for_fit(path, target="strength")
    assert_clean(read_for_fit(path, target="strength", last_row=6))


MARKED = "a;b;c;y\n-200,0;0;ND;1,5\n0;ND;x;-200\n2,5;3;-200;2,5\n4;5;x;3,5\n"


def test_declared_values_are_gaps_in_any_spelling_and_in_later_files(save):
    table = read_for_fit(save(MARKED), target="y", missing=[-200, "nd", "B=0", "99"])
    assert table.target.to_dict() == {2: 1.5, 4: 2.5, 5: 3.5}
    assert table.features.isna().sum().to_dict() == {"a": 1, "b": 1, "c": 2}
    assert table.sheet.notes[-1].endswith("matches --missing '99'")
    later = read_for_model(save("a,b,c\n0,0,-200\n"), table.kinds, table.task, table.memory)
    assert later.features.isna().loc[2].tolist() == [False, True, True]
    with pytest.raises(InputError, match="line 5: the target is missing; "):
        read_for_fit(save(MARKED.replace("3,5", "")), target="y", missing=[-200, "nd"])


def test_read_table_speaks_of_keywords(save):
    path = save("x;day\n-1;01/02/2024\n2;03/04/2024\n")
    with pytest.raises(InputError, match='pass `date_order="dmy"`'):
        read_table(path)
    with pytest.warns(UserWarning, match="took '-1' for a gap in 'x'"):
        frame = read_table(path, drop="day", missing=-1)
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"x": [np.nan, 2]}))


def test_a_folder_of_parquet_parts(tmp_path):
    for part, rows in ((2, EXPECTED[:3]), (10, EXPECTED[3:])):
        (tmp_path / "site=007").mkdir(exist_ok=True)
        rows.to_parquet(tmp_path / "site=007" / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_clean(read_for_fit(tmp_path, target="strength", drop=["site"]))
    assert set(read_table(tmp_path)["site"]) == {"007"}
    EXPECTED.to_parquet(tmp_path / "stray.parquet")
    with pytest.raises(InputError, match=r"stray.parquet: its columns differ.*'site'"):
        read_table(tmp_path)


def test_a_text_file_past_a_limit_is_refused_before_it_is_held(save, monkeypatch):
    monkeypatch.setitem(errors.LIMITS, "cells", 19)
    monkeypatch.setattr(delimited, "_read_lines", None)
    with pytest.raises(InputError, match="20 cells are past the limit"):
        read_table(save(CLEAN))


def test_stored_numbers_beside_text_keep_their_value(tmp_path):
    pd.DataFrame({"x": [1.234, "2,5", 3.125], "z": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_for_fit(tmp_path / "a.xlsx").features["x"].tolist() == [1.234, 2.5, 3.125]
    pd.DataFrame({"x": [Decimal("1.234")], "z": [b"\xff"]}).to_parquet(tmp_path / "a.parquet")
    features = read_for_fit(tmp_path / "a.parquet", decimal=",").features
    assert features.loc[1].tolist() == [1.234, r"\xff"]


def test_a_header_may_leave_its_first_columns_unnamed(save):
    table = read_for_fit(save(",,x,y\n1,a,2,3\n2,b,4,5\n3,c,5,7\n"), target="y")
    assert table.target.tolist() == [3, 5, 7]


def test_later_files_keep_the_units_and_the_year_first(save):
    fitted = read_for_fit(save("mass,day\n2 kg,21-03-01\n3 kg,21-03-14\n"), date_order="ymd")
    model = fitted.kinds, fitted.task, fitted.memory
    table = read_for_model(save("Mass,day\n4,22-01-05\n"), *model)
    assert table.features.loc[2].tolist() == [4, pd.Timestamp("2022-01-05")]
    with pytest.raises(InputError, match=r"line 2: the numbers are in lb.* were in kg"):
        read_for_model(save("Mass,day\n4 lb,22-01-05\n"), *model)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=4))
def test_numbers_are_read_to_the_last_bit(tmp_path, numbers):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{x!r},a\n" for x in numbers))
    assert read_for_fit(tmp_path / "a.csv").features["x"].tolist() == numbers


REFUSALS = [
    ("", "the file is empty"),
    (HEADER, "a header but no rows"),
    (CLEAN.replace("plant", "mass"), "line 1: .*columns 1 and 2 are both called 'mass'"),
    (CLEAN.replace("40.25", "40,25"), "line 3: the row has 5 cells, but the header has 4"),
    (CLEAN.replace(",40.25", ""), "line 3: the row has 3 cells"),
    (CLEAN.replace("40.25", '"40.25'), "line 3: a quote is not closed"),
    ("\n" + CLEAN.replace("40.25", "cracked"), "column 'strength', line 4: .*'cracked'"),
    (CLEAN.replace("40.25", ""), "column 'strength', line 3: the target is missing"),
    (CLEAN.replace("932.0", "about 900"), "column 'mass', line 3: .*'about 900'.*--categorical"),
    (CLEAN.replace("40.25", "40 MPa"), "column 'strength', line 3: .*'40 MPa'"),
    (CLEAN.replace("40.25", "NA"), "line 3: the target is missing \\('NA' marks a gap"),
    (CLEAN.replace("1040.5", "lost").replace("79.99", "cracked"), "line 2: .*'cracked'"),
    ("x,strength\n1,12%\n2,13\n3,14%\n", "line 3: .*and unit as the rest, got '13'"),
    ("x,strength\n1,2 kg\n2,3 lb\n3,4 kg\n", "line 3: .*'3 lb'"),
    *(
        (CLEAN.replace("40.25", cell), f"line 3: .*'{cell}'")
        for cell in ("40 k", "40 m", "4.2 bn", "4.2b", "40¹")
    ),
    ("x,strength\n1,2 min\n2,30 s\n3,4 min\n", "line 3: .*'30 s'"),
    ("x,strength\n1,1\ninf,2\ninf,3\n4,4\n5,5\n", "line 3: .*finite number, got 'inf'"),
    ("x,strength\n1:02:00,1\n59:30,2\n1:10:00,3\n", "line 3: .*a time.*'59:30'"),
    ("x,strength\n" + "".join(f"1,{i} bags\n" for i in range(30)), "30 different texts.*--task"),
    ("x,strength\n1,5,3,4\n3,4,5,5\n5,7,1,6\n", "line 2: the row has 4 cells"),
    ("x,strength\n21-03-01,1\n21-03-14,2\n", "line 2: .*or the year.*ymd"),
    (CLEAN.replace("strength", "Cube strength (MPa)"), "did you mean 'Cube strength"),
    ("\ufeff", "is empty"),
    ("x,strength\n1,5\n2,5\n", "column 'strength': the target is '5.0' in every row"),
    (gzip.compress(b"x,strength\n" * 9, mtime=0), "not a workbook"),
    (CLEAN.replace("932.0", "1e999"), "column 'mass', line 3: .*finite"),
    (CLEAN.replace("932.0", '"932,5"'), "line 3: .*same decimal mark"),
    (CLEAN.replace("79.99", "$79").replace("40.25", "€40"), "line 3: .*'€40'"),
    (CLEAN.replace("03-14", "14-03"), "column 'cast_date', line 3: expected a date"),
    (CLEAN.replace("strength", "strenght"), "no column 'strength'; did you mean 'strenght'"),
    (BODY, "line 1 holds numbers.*--no-header"),
    ("x;strength\n1.234;1\n2.500;2\n7;3\n", "column 'x', line 2: .*'1.234'.*--decimal"),
    ("x,strength\n01/02/2024,1\n03/04/2024,2\n", "line 2: .*'01/02/2024'.*--date-order"),
    (b"PK\x03\x04 cut off", "cannot be read as an Excel workbook"),
    (bytes(range(256)) * 9, "--encoding"),
]


@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[m for _, m in REFUSALS])
def test_a_fault_is_named_in_one_line(save, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}") as refusal:
        read_for_fit(save(content), target="strength")
    assert "\n" not in str(refusal.value)


def test_options_settle_what_is_ambiguous(save):
    path = save("x;day;город\n1.234;01/02/2024;Москва\n".encode("cp1251"))
    table = read_for_fit(path, decimal=",", date_order="mdy", encoding="cp1251")
    assert table.features.loc[2].tolist() == [1234, pd.Timestamp("2024-01-02"), "Москва"]
    years = read_for_fit(save("city,2019,2020\na,1,2\nb,3,4\n"), header_row=1)
    assert list(years.kinds) == ["city", "2019", "2020"]


@pytest.mark.parametrize("word", ["€40", "Łódź", "Москва", "東京", "20 °C", "✅ ㎡"])
def test_valid_utf_8_is_never_taken_for_another_encoding(save, word):
    assert read_for_fit(save(CLEAN.replace("Leeds", word))).features["plant"][3] == word


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-encoding"])
def test_an_encoding_that_does_not_fit_is_refused(save, encoding):
    with pytest.raises(InputError, match=f"text in '{encoding}'"):
        read_for_fit(save(CLEAN.encode("cp1252")), encoding=encoding)


@pytest.mark.parametrize("cells", [["1.234", "7"], ["1.25", ""], ["1.234e3", "-0"], ["12", "07"]])
@pytest.mark.parametrize("other", ["0,5", "0.5"])
def test_the_quick_way_to_plain_numbers_changes_nothing(save, monkeypatch, cells, other):
    path = save("x;z\n" + "".join(f"{cell};{other}\n" for cell in cells))
    quick = read_for_fit(path)
    monkeypatch.setattr(columns, "read_plain", lambda column: None)
    slow = read_for_fit(path)
    pd.testing.assert_frame_equal(quick.features, slow.features)
    assert quick.memory == slow.memory


def test_one_column_settles_another(save):
    table = read_for_fit(save("a;b;c;d\n1,234;0,5;01/02/2024;13/02/2024\n"))
    assert table.features.loc[2, ["a", "c"]].tolist() == [1.234, pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("values", "task"),
    [("a b none", "classification"), ("1 2 2.0", "classification"), ("1 2 3", "regression")],
)
def test_the_task_follows_the_target(save, values, task):
    rows = "".join(f"1,{value}\n" for value in values.split())
    assert read_for_fit(save("x,y\n" + rows), target="y").task == task


def test_rows_without_a_target_are_skipped_only_on_request(save):
    table = read_for_fit(save(CLEAN.replace("40.25", "?")), target="last", skip_missing_target=True)
    assert list(table.features.index) == list(table.target.index) == [2, 4, 5, 6]


def test_new_rows_are_read_with_the_fitted_kinds_and_habits(save):
    fitted = read_for_fit(save("zip code,day,y\n007,13/01/2024,1\nA12,14/01/2024,2\n"), target="y")
    path = save("note,Day,Zip_Code\nx,01/02/2024,007\ny,01/02/2024,120\n")
    table = read_for_model(path, fitted.kinds, fitted.task, fitted.memory)
    assert table.features["zip code"].tolist() == ["007", "120"]
    assert table.features["day"].tolist() == [pd.Timestamp("2024-02-01")] * 2


def test_files_without_a_header_match_by_position(save):
    fitted = read_for_fit(save("| a comment\n1, a, 5\n2, b, 6\n"), target="first", no_header=True)
    assert fitted.kinds == {"column_2": "categorical", "column_3": "numeric"}
    memory = fitted.memory | {"target": "column_1"}
    for content in ("9, c, 7\n", "c, 7\n", "column_3,column_2\n7,c\n"):
        table = read_for_model(save(content), fitted.kinds, fitted.task, memory)
        assert table.features.to_numpy().tolist() == [["c", 7]]


@pytest.mark.parametrize("unit", errors.LIMITS)
def test_a_file_past_a_limit_is_refused(save, monkeypatch, unit):
    monkeypatch.setitem(errors.LIMITS, unit, 3)
    with pytest.raises(InputError, match=f"{unit} are past the limit of 3"):
        read_for_fit(save(CLEAN), target="strength", task="classification")


@pytest.mark.parametrize(("module", "heavy"), [("cli.main", "numpy"), ("io.reader", "torch")])
def test_start_up_imports_nothing_heavy(module, heavy):
    code = f"import sys, priorflow.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_statistics_offices_table(save):
    lines = [
        "geo\t2019 \t2020 \t2021 ",
        "AL\t: \t- \t79.1 p",
        "BE\t82.1 b\t: z\t83.4 ep",
        "BG\t75\t7\t71",
    ]
    table = read_for_fit(save("\n".join(lines), "life.tsv"), target="2021")
    assert table.target.tolist() == [79.1, 83.4, 71]
    assert table.features.fillna(0).to_numpy().tolist() == [
        ["AL", 0, 0],
        ["BE", 82.1, 0],
        ["BG", 75, 7],
    ]
    assert "read '2019' without the flags after numbers, as in '82.1 b'" in table.sheet.notes


@pytest.mark.parametrize("value", ["Churned", ""])
def test_an_event_that_no_row_has_is_named(save, value):
    path = save("x,status,days\n1,Left,5\n2,Active,7\n3,Left,9\n")
    with pytest.raises(InputError, match=f"'status': no row has '{value}'.*'Left', 'Active'"):
        read_for_fit(path, target="days", roles={"event": f"status={value}"})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Adelaide", "Asia/Kolkata"])
def test_times_keep_their_moment_and_their_local_clock(tmp_path, zone, suffix):
    times = pd.Series([None, *pd.date_range("2024-01-01", "2025-01-01", freq="7h", tz=zone)])
    frame, path = pd.DataFrame({"at": times, "x": 1}), tmp_path / f"a.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    found = read_table(path)["at"]
    assert found[1:].tolist() == times[1:].tolist()
    pd.testing.assert_series_equal(found.dt.hour, frame["at"].dt.hour)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("kind", ["numeric", "date", "categorical", "text"])
def test_a_models_column_of_any_kind_may_be_empty_in_every_row(kind, suffix, tmp_path):
    rows, path = pd.DataFrame({"x": [1.5], "empty": [None]}), tmp_path / f"rows.{suffix}"
    getattr(rows, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    table = read_for_model(path, {"x": "numeric", "empty": kind}, "regression", {})
    assert table.features["empty"].isna().tolist() == [True]
