import base64
import csv
import json
import re
import shlex
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import priorflow
from priorflow import metrics
from priorflow.cli.main import app

QUICK = "--preset fast --max-steps 20"
SCRIPT, MATHEMATICS, FORMULA = "<script>alert(1)</script>", r"$\x$", "=1+1"


def run(line, fails=False):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def rows(n, seed):
    rng = np.random.default_rng(seed)
    dose, code = rng.uniform(size=n), rng.choice(["007", "7", FORMULA], n)
    y = 5 * dose + 4 * (code == "007") + rng.normal(scale=0.3, size=n)
    return pd.DataFrame({MATHEMATICS: dose, SCRIPT: code, FORMULA: rng.normal(size=n), "y": y})


TRAIN, TEST = rows(150, 0), rows(40, 1)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("commands")):
        for name, frame in (("train", TRAIN), ("test", TEST)):
            frame.to_csv(f"{name}.csv", index=False)
            labels = np.where(frame["y"] > 3, "High", "Low")
            frame.assign(y=labels if name == "train" else np.char.lower(labels)).to_csv(
                f"{name}-classes.csv", index=False
            )
        run(f"fit train.csv --target y --output y.priorflow {QUICK}")
        yield


def test_predict_adds_the_models_answers_to_the_rows():
    run("predict y.priorflow test.csv --output out.csv --quantile 0.025")
    written, dist = pd.read_csv("out.csv"), priorflow.load("y.priorflow").predict_dist(TEST)
    expected = [TEST["y"], dist.mean, dist.std, *dist.interval(0.9), dist.quantile(0.025)]
    assert list(written)[3:] == ["y", "mean", "std", "lower", "upper", "q2.5", "unfamiliar"]
    np.testing.assert_allclose(written.iloc[:, 3:9].T, expected, rtol=1e-6)


def test_codes_stay_codes_and_the_users_columns_stay_theirs():
    Path("codes.csv").write_text(
        f"{MATHEMATICS};{SCRIPT};{FORMULA};mean\n0,5;007;0;01\n0,5;7;0;02\n90;7;0;03\n"
    )
    warning = run("predict y.priorflow codes.csv -o out.csv").stderr.splitlines()[-1]
    assert "1 of 3 rows are unlike" in warning
    assert f"{MATHEMATICS!r} is outside the training range in 1;" in warning
    written = pd.read_csv("out.csv", dtype={SCRIPT: str, "mean": str})
    assert written["predicted_mean"][0] - written["predicted_mean"][1] > 2
    assert written[MATHEMATICS].tolist() == [0.5, 0.5, 90]
    assert written[SCRIPT].tolist() == ["007", "7", "7"]
    assert written["mean"].tolist() == ["01", "02", "03"]
    assert written["unfamiliar"].tolist() == [False, False, True]


def test_prices_and_times_are_written_back_as_they_were():
    rows = TEST[:2].assign(price=["$1,200.50", "$7"], start=["08:30", "17:00"], y=["1,040.5", "2"])
    rows.to_csv("prices.csv", index=False)
    names = ["price", "start", "y"]
    run("predict y.priorflow prices.csv -o out.csv")
    assert pd.read_csv("out.csv")[names].to_numpy().tolist() == rows[names].to_numpy().tolist()
    run("predict y.priorflow prices.csv -o out.xlsx")
    assert pd.read_excel("out.xlsx")[names].iloc[0].tolist() == rows[names].iloc[0].tolist()


def test_a_column_that_was_empty_takes_text_and_a_declared_gap_is_remembered():
    dose = TRAIN[MATHEMATICS].mask(TRAIN.index < 30, -200)
    TRAIN.assign(remark="", **{MATHEMATICS: dose}).to_csv("gaps.csv", index=False)
    printed = run(f"fit gaps.csv --target y --missing -200 -o g {QUICK}").stdout
    assert "took '-200' for a gap" in printed
    later = TEST.iloc[[0, 0]].assign(remark="late", **{MATHEMATICS: [-200, None]})
    later.to_csv("later.csv", index=False)
    run("predict g later.csv -o out.csv")
    written = pd.read_csv("out.csv")
    assert written["mean"][0] == pytest.approx(written["mean"][1])
    assert written[MATHEMATICS][0] == -200


def test_formulas_stay_text_and_every_output_reads_back():
    for name in ("out.csv", "out.xlsx", "out.parquet"):
        run(f"predict y.priorflow test.csv -o {name}")
        run(f"predict y.priorflow {name} -o again.parquet")
        again = pd.read_parquet("again.parquet")
        np.testing.assert_allclose(again["predicted_mean"], again["mean"], rtol=1e-5)
    cells = [cell for row in csv.reader(Path("out.csv").read_text().splitlines()) for cell in row]
    assert "'" + FORMULA in cells
    assert FORMULA not in cells
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for row in sheet for cell in row if cell.value == FORMULA} == {"s"}
    assert sheet["C2"].value == pytest.approx(TEST[FORMULA][0])


def test_evaluate_prints_the_scores():
    printed = json.loads(run("evaluate y.priorflow test.csv --json").stdout)
    expected = metrics.regression_scores(priorflow.load("y.priorflow").predict_dist(TEST), TEST.y)
    assert {name: printed[name] for name in expected} == pytest.approx(expected)
    assert printed["nll"] < printed["baseline"]["nll"]
    assert "these are the training rows" in run("evaluate y.priorflow train.csv").stderr


def test_the_report_stands_alone_and_shows_names_as_text():
    run("evaluate y.priorflow test.csv --report report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "beats a baseline" in page
    images = dict(re.findall(r'<img alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', page))
    assert len(images) == len(re.findall("src=|href=", page)) == 7
    bars = ElementTree.fromstring(base64.b64decode(images["Feature importance"]))
    text = "".join(map(str.strip, bars.itertext()))  # a long name is wrapped
    labels = sorted((SCRIPT, MATHEMATICS, FORMULA), key=text.index)
    assert labels[0] == FORMULA  # the column of noise is the least important


def test_sample_draws_outcomes_by_the_seed():
    run("sample y.priorflow test.csv -o out.csv --draws 5 --seed 3")
    expected = priorflow.load("y.priorflow").predict_dist(TEST).sample(5, random_state=3)
    np.testing.assert_allclose(pd.read_csv("out.csv").filter(like="draw_").T, expected, rtol=1e-6)


def test_classification():
    assert "Task: classification" in run(f"fit train-classes.csv --target y -o c {QUICK}").stdout
    run("predict c test.csv -o out.csv")
    high = pd.read_csv("out.csv")["probability_High"]
    scores = json.loads(run("evaluate c test-classes.csv --json --report c.html").stdout)
    assert scores["accuracy"] == pytest.approx(np.mean((high > 0.5) == (TEST["y"] > 3)))
    page = Path("c.html").read_text(encoding="utf-8")
    assert f"accuracy is {scores['accuracy']:.1%} against" in page
    run("sample c test.csv -o out.csv -n 300")
    shares = (pd.read_csv("out.csv").filter(like="draw_") == "High").mean(axis=1)
    np.testing.assert_allclose(shares, high, atol=0.12)
    assert "line 2: " in run("evaluate c test.csv", fails=True).stderr


def test_fit_tells_the_estimators_warnings_and_the_members_weights():
    wild = TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index == 5, 999_999), same="a")
    wild.to_csv("wild.csv", index=False)
    result = run(f"fit wild.csv --target y -o w {QUICK}")
    assert "warning: the target 'y' is 999999 in line 7" in result.stderr
    assert re.search(r"^warning: left out of the model .*'same'", result.stderr, re.MULTILINE)
    assert not re.search(r"Warning|\.py|\bnan\b", result.output)
    for name, weight in priorflow.load("w").member_weights_.items():
        assert f"{name} {weight:.0%}" in result.stdout
    idle = run(f"fit train.csv --target y -o w --model wide {QUICK}")
    assert "warning: --preset fast has no effect: for --model wide" in idle.stderr


def test_a_fit_takes_its_effort_and_shows_a_terminal_the_time_left(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = run(f"fit train.csv --target y -o t {QUICK} --members networks").stderr
    assert re.search(r"about \d:\d\d:\d\d left", shown)
    run("fit train.csv --target y -o t --members linear --preset best --time-budget 900 --jobs 1")
    model = priorflow.load("t")
    assert (model.preset, model.time_budget, model.n_jobs) == ("best", 900, 1)


def test_density():
    days = pd.date_range("2024-01-01", periods=150)
    TRAIN.assign(day=days, rooms=[1, 2, 3] * 50).to_csv("days.csv", index=False)
    run(f"fit days.csv --task density --drop {FORMULA} -o d --model maf --max-steps 20")
    run("predict d days.csv -o out.csv")
    scores = json.loads(run("evaluate d days.csv --json --report d.html").stdout)
    assert "Real and synthetic rows" in Path("d.html").read_text(encoding="utf-8")
    assert scores["nll"] == pytest.approx(-pd.read_csv("out.csv")["log_density"].mean())
    run("sample d -o out.parquet -n 200")
    synthetic = pd.read_parquet("out.parquet")
    assert synthetic.shape == (200, 5)
    assert synthetic["rooms"].dtype.kind == "i"
    assert synthetic["y"].mean() == pytest.approx(TRAIN["y"].mean(), abs=1)


def test_models_that_python_fitted_on_arrays():
    numbers = TRAIN[[MATHEMATICS, "y"]].to_numpy()
    pd.DataFrame(numbers).assign(y=(numbers[:, 1] > 3) * 1).to_csv("array.csv", index=False)
    classifier = priorflow.Classifier(preset="fast", max_steps=5, random_state=0)
    classifier.fit(numbers, (numbers[:, 1] > 3) * 1).save("array")
    scores = json.loads(run("evaluate array array.csv --target y --json").stdout)
    assert scores["accuracy"] == pytest.approx(classifier.score(numbers, numbers[:, 1] > 3))
    priorflow.DensityEstimator("maf", max_steps=5, random_state=0).fit(numbers).save("array")
    run("sample array -o out.csv -n 3")
    expected = priorflow.load("array").sample(3, random_state=0)
    np.testing.assert_allclose(pd.read_csv("out.csv"), expected)


def test_fit_passes_on_its_options_and_warns_of_suspect_columns():
    suspect = TRAIN.assign(row=range(150), copy=2 * TRAIN["y"], site=[1, 2, 3] * 50)
    suspect["day"] = [f"{day % 28 + 1}. März {2000 + day}" for day in range(150)]
    suspect.to_csv("suspect.csv", index=False)
    result = run(
        "fit suspect.csv --target y -o s --model wide --max-steps 5 --seed 4 --support -5: "
        f"--conformal --categorical site --drop {FORMULA}"
    )
    assert re.findall(r"warning: '(\w+)' looks like (an identifier|a copy)", result.stderr) == [
        ("row", "an identifier"),
        ("copy", "a copy"),
    ]
    assert "'day' is read as free text, though cells such as '1. März 2000'" in result.stderr
    model = priorflow.load("s")
    assert (model.model, model.support, model.conformal) == ("wide", (-5, None), True)
    assert (model.random_state, model.column_kinds_["site"]) == (4, "categorical")
    assert FORMULA not in model.column_kinds_


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train.csv --target z -o old.csv", "train.csv: no column 'z'"),
        ("fit train.csv -o old.csv", "pass --target"),
        ("fit nowhere.csv --target y -o old.csv", "nowhere.csv: no such file"),
        ("fit train.csv --target y -o no/folder", "its folder does not exist"),
        ("fit old.csv --target y -o old.csv", "old.csv: this is an input"),
        ("fit train.csv --target y -o old.csv --support 0", "--support takes LOW:HIGH"),
        ("fit train.csv --target y -o old.csv --time-budget 0", "--time-budget must be"),
        ("fit train.csv --target y -o old.csv --jobs 0", "--jobs must be"),
        ("fit train.csv --target y -o old.csv --model tree", "--model must be"),
        ("fit train.csv --target y -o old.csv --device gpu", "--device takes cpu or cuda"),
        (f"fit train.csv --target y -o old.csv --drop y,{FORMULA}", "repeat the option"),
        ("fit train-classes.csv --target y -o old.csv --grid 1", "--grid does not apply"),
        ("predict y.priorflow narrow.csv -o old.csv", "narrow.csv: missing column '=1+1'"),
        ("predict y.priorflow test.csv -o old.csv --level 90", "--level must be between"),
        ("predict y.priorflow test.csv -o out.pdf", "must end in one of"),
        ("predict cut.priorflow test.csv -o old.csv", "cut.priorflow is cut off"),
        ("predict test.csv y.priorflow -o old.csv", "not a priorflow model"),
        ("sample y.priorflow test.csv -o out.xlsx -n 20000", "too large for a worksheet"),
        ("sample y.priorflow -o old.csv", "needs a file of rows"),
        ("evaluate y.priorflow test-classes.csv --report old.csv", "column 'y', line 2"),
    ],
)
def test_a_fault_gives_one_line_and_keeps_the_output(line, message):
    Path("old.csv").write_text("precious")
    Path("cut.priorflow").write_bytes(Path("y.priorflow").read_bytes()[:-100])
    TEST.drop(columns=FORMULA).to_csv("narrow.csv", index=False)
    [printed] = run(line, fails=True).output.splitlines()
    assert message in printed
    assert Path("old.csv").read_text() == "precious"
