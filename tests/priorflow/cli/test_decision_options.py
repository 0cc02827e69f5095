"""Constraints, costs, sets, reasons, segments and drift, as the commands offer them."""

import json
import shlex
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import priorflow
from priorflow.cli.main import app
from priorflow.outcomes import monotone


def run(line, fails=False):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def loans(n, seed):
    rng = np.random.default_rng(seed)
    income, debt = rng.lognormal(10, 0.5, n).round(), rng.normal(size=n)
    is_bad = rng.random(n) < expit(debt - 2 * (np.log(income) - 10) - 1.5)
    return pd.DataFrame(
        {
            "Income": np.where(rng.random(n) < 0.05, -999, income),
            "debt": debt,
            "job": rng.choice(["clerk", "cook", "unknown"], n),
            "status": np.where(is_bad, "bad", "good"),
        }
    )


TEST = loans(600, 1).assign(branch=np.arange(600) % 12)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("decisions")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(monotone, "_MOST_ROWS", 1000)
        loans(600, 0).to_csv("train.csv", index=False)
        TEST.to_csv("test.csv", index=False)
        run(
            "fit train.csv --target status -o m --members linear --preset fast --cost bad=4 "
            "--monotonic income=up --missing -999 --missing job=unknown"
        )
        yield


def test_the_fits_options_reach_the_saved_model():
    model = priorflow.load("m")
    assert model.monotonic == {"Income": 1} and model.threshold_ == pytest.approx(0.8)


def test_python_reads_the_marks_for_gaps_as_the_commands_do():
    run("predict m test.csv -o out.csv")
    expected, model = pd.read_csv("out.csv")["probability_bad"], priorflow.load("m")
    for table in (TEST, TEST.astype({"Income": int, "job": "category"}), TEST.astype(str)):
        np.testing.assert_allclose(model.predict_proba(table)[:, 0], expected, 1e-6)
    assert (TEST["Income"] == -999).any()


@pytest.mark.parametrize(("flag", "threshold"), [("", 0.2), ("--cost bad=9", 0.1)])
def test_predictions_follow_the_costs(flag, threshold):
    said = run(f"predict m test.csv -o out.csv {flag}").stderr
    out = pd.read_csv("out.csv")
    assert ((out["prediction"] == "bad") == (out["probability_bad"] > threshold)).all()
    assert f"'bad' where its probability is over {threshold:.1%}" in said


def test_reasons_can_be_limited_to_those_against_a_row():
    TEST[:20].to_csv("few.csv", index=False)
    run("predict m few.csv -o out.xlsx --explain 3 --explain-output bad --explain-only raising")
    effects = pd.read_excel("out.xlsx").filter(like="effect_")
    assert effects.min().min() > 0 and effects.isna().any().any()


def test_a_conformalized_model_gives_sets_and_their_coverage():
    loans(900, 2).to_csv("fresh.csv", index=False)
    assert "no guarantee" in run("predict m test.csv -o out.csv --sets").stderr
    assert "needs fresh rows" in run("conformalize m train.csv -o c", fails=True).stderr
    run("conformalize m fresh.csv -o c")
    run("predict c test.csv -o out.csv")
    out = pd.read_csv("out.csv")
    held = np.where(out["status"] == "bad", out["in_set_bad"], out["in_set_good"]).mean()
    assert json.loads(run("evaluate c test.csv --json").stdout)["set_coverage_90"] == held
    assert held == pytest.approx(0.9, abs=0.05)


def test_segments_are_scored_as_files_of_their_own_would_be():
    broken = TEST.assign(status=TEST["status"].mask(TEST["branch"] == 7, "bad"))
    broken.to_csv("all.csv", index=False)
    broken[broken["branch"] == 3].to_csv("one.csv", index=False)
    by = json.loads(run("evaluate m all.csv --by branch --by JOB --json").stdout)["by"]
    alone = json.loads(run("evaluate m one.csv --json").stdout)
    assert list(by) == ["branch", "job"] and by["branch"][3]["segment"] == "3"
    for name in ("rows", "nll", "auc", "cost"):
        assert by["branch"][3][name] == pytest.approx(alone[name])
    assert {each["segment"]: each["fault"] for each in by["branch"] if each["fault"]} == {
        "7": "too low"
    }
    assert "too low" in run("evaluate m all.csv --by branch").stdout


def test_segments_of_the_outcome_itself_are_not_called_biased():
    by = json.loads(run("evaluate m test.csv --by status --json").stdout)["by"]
    assert [each["fault"] for each in by["status"]] == [None, None]


def test_the_warnings_that_a_model_keeps_spell_no_outcome():
    TEST.assign(debt=TEST["debt"].mask(TEST.index == 3, 987654)).to_csv("wild.csv", index=False)
    said = run("fit wild.csv --target debt -o wild --members linear --preset fast").stderr
    kept = " ".join(priorflow.load("wild").metadata_["warnings"])
    assert "987654 in line 5" in said and "far out" in kept and "987654" not in kept


def test_predict_names_the_column_that_has_drifted():
    assert "drifted" not in run("predict m test.csv -o out.csv").stderr
    poorer = TEST["Income"].mask(TEST["Income"] > 0, TEST["Income"] / 10)
    TEST.assign(Income=poorer).to_csv("poorer.csv", index=False)
    said = run("predict m poorer.csv -o out.csv").stderr
    assert "drifted from the training rows in 'Income' (" in said
    assert "debt" not in said.partition("drifted")[2]


def test_training_rows_are_noticed_for_a_model_fitted_in_python():
    priorflow.Classifier(members=["linear"]).fit(TEST[["debt"]], TEST["status"]).save("p")
    assert "among the training rows" in run("evaluate p test.csv").stderr
    assert "among the training rows" not in run("evaluate p train.csv").stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train.csv --target status -o x --monotonic debt", "COLUMN=up or COLUMN=down"),
        ("fit train.csv --target status -o x --monotonic job=up", "--monotonic needs a numeric"),
        ("fit train.csv --target debt -o x --cost bad=2", "--cost does not apply to regression"),
        ("predict m test.csv -o x.csv --cost ugly=2", "--cost names 'ugly'"),
        ("predict m test.csv -o x.csv --per-class", "conformalize first"),
        ("evaluate m test.csv --by nothing", "no column 'nothing'"),
    ],
)
def test_a_faulty_option_is_named(line, message):
    assert message in run(line, fails=True).stderr
