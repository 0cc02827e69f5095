import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from priorflow.cli.main import app

GAPPY = """\
Note,Zip,Price,Rooms,Sold
"a, b",007,1200.50,,25/03/2021
=1,,3400.00,3,
x,120,NA,2,13/01/2021
,007,1100,1,14/01/2021
"""


def run(line, fails=False):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    rng = np.random.default_rng(0)
    is_dear, days = rng.random(200) < 0.5, pd.to_timedelta(rng.integers(0, 300, 200), "D")
    table = {
        "Zip": np.where(is_dear, "120", "007"),
        "Price": (np.where(is_dear, 3400, 1200) * rng.lognormal(0, 0.1, 200)).round(2),
        "Rooms": rng.integers(1, 4, 200),
        "Sold": (pd.Timestamp("2021-01-01") + days).strftime("%d/%m/%Y"),
    }
    with chdir(tmp_path_factory.mktemp("density")):
        pd.DataFrame(table).to_csv("train.csv", index=False)
        Path("gappy.csv").write_text(GAPPY)
        run("fit train.csv --task density --max-steps 20 -o m")
        yield


def cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_impute_fills_the_gaps_and_keeps_every_other_cell():
    assert "Filled 4 gaps" in run("impute m gappy.csv -o out.csv")
    before, after = cells("gappy.csv"), cells("out.csv").replace("'=1", "=1")
    changed = {(row, before.columns[at]) for row, at in np.argwhere(before != after)}
    assert changed == {(0, "Rooms"), (1, "Zip"), (1, "Sold"), (2, "Price")}
    assert after["Zip"][1] == "120" and after["Rooms"][0] in "123"
    assert 3000 < float(after["Price"][2]) < 3800
    assert pd.to_datetime(after["Sold"][1], format="%d/%m/%Y").year == 2021


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_several_imputations_are_stacked(suffix):
    run(f"impute m gappy.csv --draws 3 -o out.{suffix}")
    table = (pd.read_parquet if suffix == "parquet" else pd.read_excel)(f"out.{suffix}")
    assert table["imputation"].tolist() == [1] * 4 + [2] * 4 + [3] * 4
    assert table["Price"][2::4].nunique() == 3 and table["Rooms"].dtype.kind == "i"
    assert table["Sold"].dtype.kind == "M" and table["Sold"].notna().all()


def test_sample_takes_conditions():
    run("sample m -n 30 --given zip=120 --given Rooms=2 --given Sold=2021-05-03 -o out.csv")
    drawn = cells("out.csv")
    assert drawn.drop(columns="Price").drop_duplicates().to_numpy().tolist() == [
        ["120", "2", "2021-05-03"]
    ]
    assert drawn["Price"].astype(float).median() > 2800


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Zip=999", "no training row has that value"),
        ("Zip", "COLUMN=VALUE"),
        ("Rooms=1.5", "steps"),
    ],
)
def test_a_wrong_condition_is_refused(given, message):
    assert message in run(f"sample m --given {given} -o refused.csv", fails=True)
    assert not Path("refused.csv").exists()
