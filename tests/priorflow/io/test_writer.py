"""A column comes back as it went in, between any two formats, or a note names it."""

import csv
import datetime as dt
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from priorflow.io.passthrough import rows_to_write
from priorflow.io.reader import read_for_model
from priorflow.io.writer import write_table
from tests.priorflow.io.grids import save_grid

SUFFIXES = [".csv", ".xlsx", ".parquet"]
IDS = [1234567890123456789, None, 1234567890123456788]


def save(path, values):
    """A file with the column `x`, which the model uses, and `kept`, which holds the values."""
    rows = [["x", "kept"], *enumerate(values)]
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"x": range(len(values)), "kept": values}), path)
    else:
        save_grid(path, rows)
    return path


def load(path, column=1):
    if path.suffix == ".parquet":
        return pq.read_table(path)[column].to_pylist()
    if path.suffix == ".xlsx":
        cells = [row[column] for row in openpyxl.load_workbook(path).active.values][1:]
        return [unescape(cell) if isinstance(cell, str) else cell for cell in cells]
    with path.open(encoding="utf-8", newline="") as file:
        return [row[column] for row in csv.reader(file)][1:]


def pass_through(source, suffix):
    output = source.with_name(f"out{suffix}")
    table = read_for_model(source, {"x": "numeric"}, "density", {})
    notes = write_table(rows_to_write(table, suffix), output, table.sheet.pandas_types)
    return output, table.sheet.notes + notes


def spellings(values):
    return ["" if value is None else str(value) for value in values]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source", SUFFIXES)
@pytest.mark.parametrize(
    "values",
    [
        ["1.10", "1.1", "2.5"],
        ["12E3", "7", "8"],
        ["3 kg", "4 kg", "7%"],
        ["1", "unknown", "NA"],
        ["007", "+4", " 5 "],
        ["01/02/2024", "13/02/2024", "2024-01"],
        ["2024-01-31T08:00:00+02:00", "2024-01-31", None],
        [" a, b", 'say "no"', "two\nlines"],
        spellings(IDS),
        [123456789012345, None, -1],
        [0.1, None, 1e-30],
        [True, None, False],
        [dt.datetime(9999, 12, 31, 8), None, dt.datetime(2024, 1, 31, 8, 30, 15)],
    ],
    ids=str,
)
def test_ordinary_columns_come_back_with_no_note(tmp_path, values, source, suffix):
    output, notes = pass_through(save(tmp_path / f"in{source}", values), suffix)
    assert (spellings(load(output)), notes) == (spellings(values), [])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "values",
    [
        pa.array(IDS),
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.array([0.1 + 0.2, float("inf"), 2.0]),
        pa.array([Decimal("12345678901234567890.12"), Decimal("1.25")]),
        pa.array([dt.date(1, 1, 1), dt.date(9999, 12, 31), None]),
        pa.array([0, 1000], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([1, None], pa.timestamp("ns")),
        pa.array([dt.time(1, 2, 3), None]),
        pa.array([b"\xff", b"a"]),
        pa.array([[1, 2], None, []]),
        pa.array([{"a": 1}, None]),
        pa.array(["a", None, "a"]).dictionary_encode(),
        pa.array([None, None]),
    ],
    ids=lambda values: str(values.type),
)
def test_stored_types_come_back_or_get_a_note(tmp_path, values, suffix):
    output, notes = pass_through(save(tmp_path / "in.parquet", values), suffix)
    if suffix == ".parquet":
        assert (pq.read_table(output)["kept"].combine_chunks(), notes) == (values, [])
    elif values.type == pa.binary():
        assert (load(output), len(notes)) == ([r"\xff", "a"], 1)
    else:
        found = [cell.removesuffix(" 00:00:00") for cell in spellings(load(output))]
        assert found == spellings(values.to_pylist())


def test_a_data_frame_comes_back_in_its_own_types(tmp_path):
    frame = pd.DataFrame(
        {
            "x": [1.0, 2, 3],
            "id": pd.array(IDS, "Int64"),
            "name": pd.array(["a", None, ""], "string"),
            "flag": pd.array([True, False, True], "boolean"),
            "size": pd.Categorical(["S", "L", "S"], ["S", "M", "L"], ordered=True),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "took": pd.to_timedelta([1, 2, None], "D"),
        }
    ).rename_axis("row")
    frame.to_parquet(tmp_path / "in.parquet")
    output, _ = pass_through(tmp_path / "in.parquet", ".parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(output), frame.reset_index())
    output, _ = pass_through(save(tmp_path / "in.parquet", IDS), ".parquet")
    assert pd.read_parquet(output)["kept"].dropna().tolist() == [IDS[0], IDS[2]]


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(st.lists(st.text('=+-@ \t\r\n",;a1.e\0\x1b\uffff😀', max_size=5), min_size=2, max_size=3))
@example(["a\r=1+1", "\t=1", "\uffff"])
@example(["Order_x0020_ID", "_x0041\r", "_x005F_x000d__x0041_"])
@example(["😀" * 20_000, "a"])
def test_any_text_comes_back_as_text_or_gets_a_note(tmp_path, suffix, values):
    output, notes = pass_through(save(tmp_path / "in.parquet", values), suffix)
    found = spellings(load(output))
    assert len(found) == len(values)
    assert (found != values) == any("'kept'" in note for note in notes)
    if suffix == ".csv":
        assert [cell.removeprefix("'") for cell in found] == values
        assert not any(cell.lstrip().startswith(("=", "@")) for cell in found)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_numbers_and_dates_get_their_type_where_nothing_is_lost(tmp_path, suffix):
    (tmp_path / "in.csv").write_text("x;n;y;day\n1,10;7;1.040,5;2024-01-31\n2;;2,25;2024-02-01\n")
    output, notes = pass_through(tmp_path / "in.csv", suffix)
    days = [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1)]
    assert [load(output, at) for at in range(4)] == [[1.1, 2], [7, None], [1040.5, 2.25], days]
    assert notes == ["wrote decimal points for the commas in 'x', 'y'"]


FULL_DISK = """
import resource, sys, pathlib, pandas
from priorflow.io.writer import write_table

resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for name in sys.argv[1:]:
    try:
        write_table(pandas.DataFrame({"x": range(5000)}), pathlib.Path(name))
    except OSError as error:
        print(error.filename)
"""


def test_a_write_that_fails_names_the_file_and_leaves_nothing(tmp_path):
    pytest.importorskip("resource")
    names = [str(tmp_path / f"out{suffix}") for suffix in SUFFIXES]
    ran = subprocess.run([sys.executable, "-Bc", FULL_DISK, *names], capture_output=True, text=True)
    assert (ran.stdout.splitlines(), ran.stderr, list(tmp_path.iterdir())) == (names, "", [])


@pytest.mark.parametrize("values", [[1, "a", 2.5], [1, dt.datetime(2024, 1, 31, 8)], [1, True]])
def test_a_workbooks_mixed_column_is_text_in_parquet(tmp_path, values):
    output, [note] = pass_through(save(tmp_path / "in.xlsx", values), ".parquet")
    assert load(output) == spellings(values)
    assert "'kept'" in note
