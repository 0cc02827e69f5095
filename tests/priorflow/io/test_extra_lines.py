"""Lines between the header and the data are skipped, and a row of data never is."""

import warnings

import numpy as np
import pandas as pd
import pytest

from priorflow.io import InputError, read_table
from priorflow.io.reader import read_for_fit, read_for_model
from tests.priorflow.io.grids import save_grid

NAMES = ["StartDate", "ResponseId", "age", "region", "hours", "comment", "buys"]
QUESTIONS = ["Start Date", "Response ID", "1. Your age?", "2. Where?", "3. Hours", "Why?", "Buy?"]
LABELS = [f'{{"ImportId":"QID{at}"}}' for at in range(len(NAMES))]
EXTRA = {
    "questions and labels": [QUESTIONS, LABELS],
    "units": [["", "", "years", "", "h", "", ""]],
    "units that start with a digit": [["UTC", "", "years", "", "10^3 s", "", ""]],
    "types, a rule and units": [
        ["datetime", "text", "int", "factor", "double", "text", "factor"],
        ["-----"] * 7,
        ["", "", "", "", "[h]", "", ""],
    ],
    "the header again": [NAMES],
    "a choice among the labels": [["Start", "Id", "Age", "North", "Hours", "Open", "Response"]],
}


def answers(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = [
        pd.date_range("2024-03-01 09:30", periods=n_rows, freq="7h").astype(str),
        [f"R_{rng.integers(16**8):x}" for _ in range(n_rows)],
        rng.integers(18, 80, n_rows),
        rng.choice(["North", "South", "East", ""], n_rows),
        rng.gamma(2, size=n_rows).round(2),
        ["".join(rng.choice([*"abcdef "], 12)).strip() for _ in range(n_rows)],
        rng.choice(["Yes", "No"], n_rows),
    ]
    return [[*map(str, row)] for row in zip(*columns, strict=True)]


def save(path, rows, columns=NAMES):
    rows = [[row[NAMES.index(name)] for name in columns] for row in [NAMES, *rows]]
    save_grid(path, rows)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("how", EXTRA)
def test_extra_lines_are_skipped_with_a_note_each(tmp_path, how, suffix):
    clean = read_table(save(tmp_path / "clean.csv", answers(150)))
    with warnings.catch_warnings(record=True, action="always") as notes:
        found = read_table(save(tmp_path / f"survey{suffix}", EXTRA[how] + answers(150)))
    pd.testing.assert_frame_equal(found, clean)
    assert sum("unlike the data" in str(note.message) for note in notes) == len(EXTRA[how])


@pytest.mark.parametrize("columns", [["age", "buys"], ["ResponseId", "region", "comment", "buys"]])
def test_few_numbers_or_none_are_needed(tmp_path, columns):
    path = save(tmp_path / "survey.csv", [QUESTIONS, LABELS, *answers(150)], columns)
    target = read_for_fit(path, target="buys").target
    assert (len(target), set(target)) == (150, {"Yes", "No"})


def test_a_later_export_may_hold_one_row(tmp_path):
    fitted = read_for_fit(save(tmp_path / "all.csv", answers(150)), target="buys")
    path = save(tmp_path / "new.csv", [QUESTIONS, LABELS, *answers(1)])
    assert list(read_for_model(path, fitted.kinds, fitted.task, fitted.memory).features.index) == [
        4
    ]


@pytest.mark.parametrize("seed", range(30))
def test_a_first_row_of_data_stays_whatever_the_columns(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = answers(rng.choice([2, 5, 40]), seed)
    rows[0][3] = "Abroad"
    for at in rng.choice([0, 2, 4], rng.integers(3)):
        rows[0][at] = rng.choice(["NA", ":", "-"])
    columns = ["ResponseId", *rng.choice(NAMES[2:], rng.integers(1, 5), replace=False)]
    assert len(read_table(save(tmp_path / "a.csv", rows, columns))) == len(rows)


def test_one_odd_cell_is_a_fault_and_an_option_says_where_the_data_start(tmp_path):
    rows = answers(50)
    rows[0][2] = "old"
    with pytest.raises(InputError, match=r"line 2: .*'old'"):
        read_table(save(tmp_path / "a.csv", rows))
    assert len(read_table(tmp_path / "a.csv", first_row=3)) == 49
    path = save(tmp_path / "a.csv", [QUESTIONS, *rows], ["region", "comment", "buys"])
    assert len(read_table(path, first_row=2)) == 51
