"""Zeros, exposure, censoring, groups, time and text, from a file to totals and a report."""

import html
import json
import re
import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score
from typer.testing import CliRunner

import priorflow
from priorflow.cli.hold_out import hold_out
from priorflow.cli.main import app
from priorflow.io.reader import read_for_fit
from priorflow.report import chance

QUICK = "--members linear"


def run(line, fails=False):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def words(page):
    text = Path(page).read_text(encoding="utf-8").split("</style>")[1]
    return html.unescape(re.sub("<.*?>", "", re.sub("</t[dh]>", "|", text)))


def rows(n, seed):
    rng = np.random.default_rng(seed)
    age, years = rng.normal(size=n), rng.uniform(0.2, 1, n)
    region = rng.choice(["north", "south", "[b]=east"], n)
    claims = rng.poisson(years * np.exp(0.6 * age - 1 + (region == "north")))
    lasts, watched = rng.weibull(2, n) * np.exp(2 - 0.5 * age), rng.uniform(2, 15, n)
    return pd.DataFrame(
        {
            **{"age": age, "region": region, "years": years},
            "site": [f"{seed}-{site}" for site in rng.integers(25, size=n)],
            "day": pd.Timestamp(2020 + seed, 1, 1)
            + pd.to_timedelta(rng.integers(360, size=n), "D"),
            "cost": np.where(claims, rng.gamma(2 * claims + 1e-9, 400), 0),
            "months": np.minimum(lasts, watched),
            "left": np.where(lasts <= watched, "Yes", "no"),
        }
    )


TRAIN, TEST = rows(600, 0), rows(300, 1)
COSTS, TIMES = ["age", "region", "years", "site", "cost"], ["age", "region", "months", "left"]


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("business")):
        TRAIN.to_csv("all.csv", index=False)
        TEST.to_csv("new.csv", index=False)
        TRAIN[COSTS].to_csv("costs.csv", index=False)
        TRAIN[TIMES].to_csv("times.csv", index=False)
        run(f"fit costs.csv --target cost --exposure Years --group-by site -o costs {QUICK}")
        run(f"fit times.csv --target months --event left -o times {QUICK}")
        run(f"fit times.csv --target left --drop months -o classes {QUICK}")
        yield


def test_a_saved_model_keeps_its_exposure_and_needs_no_groups():
    pair = TEST.iloc[[0, 0]].assign(years=[0.5, 1.0])[["age", "region", "years"]]
    pair.to_csv("pair.csv", index=False)
    assert "unlike" not in run("predict costs pair.csv -o out.csv").stderr
    half, whole = pd.read_csv("out.csv")["mean"]
    assert whole == pytest.approx(2 * half, rel=1e-3)
    assert priorflow.load("costs").atoms_ == [0]


def test_totals_are_those_of_python():
    dist = priorflow.load("costs").predict_dist(TEST)
    assert f"{dist.mean.sum():,.0f}" in run("predict costs new.csv --total").stdout
    printed = run("predict costs new.csv --total --by Region --level 0.8 -o out.xlsx").stdout
    assert "[b]=east" in printed
    totals = pd.read_excel("out.xlsx").set_index("region")
    assert totals["rows"].to_dict() == TEST["region"].value_counts().to_dict()
    for region, total in totals.iterrows():
        expected = dist[TEST["region"] == region].sum()
        found = total[["mean", "lower", "upper"]]
        np.testing.assert_allclose(found, np.ravel([expected.mean, *expected.interval(0.8)]), 1e-4)


def test_reasons_are_the_largest_effects_and_add_up():
    run("predict costs new.csv --explain 5 -o out.csv")
    written = pd.read_csv("out.csv")
    effects = written.filter(like="effect_")
    assert set(written.filter(like="reason_").stack()) == {"age", "region", "years"}
    assert (np.diff(effects.abs(), axis=1) <= 0).all()
    np.testing.assert_allclose(written["baseline"] + effects.sum(axis=1), written["mean"], 1e-6)


@pytest.mark.parametrize("option", ["", "--explain-output south"])
def test_reasons_of_many_classes_add_up_to_the_probability_that_they_name(option):
    run(f"fit costs.csv --target region --drop site -o regions {QUICK}")
    run(f"predict regions new.csv --explain 3 {option} -o out.parquet")
    written = pd.read_parquet("out.parquet")
    named = [row[row["explained"]] for _, row in written.iterrows()]
    np.testing.assert_allclose(written.filter(regex="baseline|effect_").sum(axis=1), named)
    classes = ["south"] * len(written) if option else written["prediction"]
    assert written["explained"].tolist() == [f"probability_{each}" for each in classes]


def test_an_event_column_censors_the_target_and_is_no_feature():
    model = priorflow.load("times")
    assert list(model.column_kinds_) == ["age", "region"]
    y = priorflow.censored(TEST["months"], TEST["months"].where(TEST["left"] == "Yes", np.inf))
    scores = json.loads(run("evaluate times new.csv --json --report times.html").stdout)
    expected = model.predict_dist(TEST).scores(y)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["integrated_brier"] < scores["baseline"]["integrated_brier"]
    page = words("times.html")
    share, time = re.search(
        r"expects (\d+)% of the rows to end by the time ([\d.]+)", page
    ).groups()
    assert int(share) == round(100 * model.predict_dist(TEST).cdf(float(time)).mean())
    assert "Kaplan-Meier" in page
    assert not re.search("RMSE|90% interval|Confusion", page)
    TEST.assign(status=np.where(TEST["left"] == "Yes", 2, 1)).drop(columns="left").to_csv("r.csv")
    assert "missing column 'left'" in run("evaluate times r.csv", fails=True).stderr
    assert json.loads(run("evaluate times r.csv --event status=2 --json").stdout) == scores


def test_an_upper_end_gives_every_kind_of_censoring():
    low, high = np.floor(TRAIN["months"]), np.floor(TRAIN["months"]) + 1
    low, high = low.mask(low < 1, -np.inf), high.where(TRAIN["left"] == "Yes", np.inf)
    low[:50] = high[:50] = TRAIN["months"][:50]
    table = TRAIN[["age"]].assign(low=low, high=high)
    table[300:] = table[300:].replace([-np.inf, np.inf], np.nan)
    for name in ("ends.csv", "ends.parquet"):
        table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)
        read = read_for_fit(name, target="low", roles={"upper": "high"})
        np.testing.assert_allclose(read.outcomes.tolist(), np.transpose([low, high]))
    result = run(
        f"fit ends.csv --target low --upper high --support 0: -o e {QUICK} --report e.html"
    )
    assert f"50 exact, {np.isinf(high).sum()} right-censored" in result.stdout
    assert "Turnbull" in words("e.html")
    assert "Actual against expected" not in words("e.html")


def test_weights_count_in_the_fit_and_are_no_feature():
    table = TRAIN[["age"]].assign(y=np.arange(600) % 2 * 10 + TRAIN["age"], w=np.arange(600) % 2)
    table.to_csv("weighted.csv", index=False)
    run(f"fit weighted.csv --target y --weight w -o w {QUICK}")
    assert priorflow.load("w").predict(pd.DataFrame({"age": [0]})) == pytest.approx(10, abs=0.1)
    table.drop(columns="w").to_csv("plain.csv", index=False)
    assert "here each row counts once" in run("evaluate w plain.csv").stderr


def test_class_weights_and_atoms_reach_the_model():
    run(f"fit times.csv --target left --class-weight YES=3 -o c {QUICK}")
    assert priorflow.load("c").class_weight == {"Yes": 3, "no": 1}
    assert "not the real rates" in run("evaluate c new.csv").stderr
    run(f"fit costs.csv --target cost --drop site --atoms none -o c {QUICK}")
    assert priorflow.load("c").atoms_ == []


def test_free_text_is_detected_read_and_passed_through():
    rng = np.random.default_rng(0)
    fillers = [" ".join(rng.choice(list("abcdefghij"), 4) + "ish") for _ in range(300)]
    is_urgent = rng.random(300) < 0.5
    notes = np.where(is_urgent, "URGENT,  ", "routine, ") + np.array(fillers)
    hours = 5 * is_urgent + rng.normal(size=300)
    pd.DataFrame({"note": notes, "hours": hours}).to_csv("notes.csv", index=False)
    result = run(f"fit notes.csv --target hours -o n {QUICK} --report n.html")
    assert "text: 'note'" in result.stdout
    assert "identifier" not in result.stderr
    run("predict n notes.csv -o out.parquet")
    written = pd.read_parquet("out.parquet")
    assert written["note"].tolist() == notes.tolist()
    assert np.corrcoef(written["mean"], is_urgent)[0, 1] > 0.9


@pytest.mark.parametrize("roles", [["group_by"], ["order_by"], ["group_by", "order_by"]])
def test_rows_are_set_aside_as_new_rows_will_come(roles):
    named = {role: {"group_by": "site", "order_by": "day"}[role] for role in roles}
    training, held, way = hold_out(read_for_fit("all.csv", target="cost", roles=named), seed=0)
    old, new = training.features, held.features
    assert set(old["site"]).isdisjoint(new["site"]) == ("group_by" in roles) == ("'site'" in way)
    assert (old["day"].max() < new["day"].min()) == ("order_by" in roles) == ("'day'" in way)


def test_a_fits_report_is_of_unseen_rows_and_its_model_has_seen_all():
    line = f"fit all.csv --target cost --order-by day --drop site --drop months --drop left {QUICK}"
    run(f"{line} -o plain")
    run(f"{line} -o reported --report fit.html")
    means = [priorflow.load(name).predict(TEST) for name in ("plain", "reported")]
    np.testing.assert_array_equal(*means)
    page = words("fit.html")
    latest = TRAIN[TRAIN["day"] > TRAIN["day"].quantile(0.8, "lower")]
    assert f"on {len(latest)} rows of all.csv" in page
    assert f"The outcomes add up to {latest['cost'].sum():,.0f}" in page
    assert "Scores over time, by day" in page
    assert not re.search("flatter|no later than", page)
    assert "600 rows are no later than" in run("evaluate plain all.csv").stderr


def test_the_baseline_of_a_mostly_zero_target_has_the_training_mean():
    run(f"fit costs.csv --target cost --drop site --support 0: -o zeros {QUICK}")
    scores = json.loads(run("evaluate zeros new.csv --json").stdout)
    plain = np.sqrt(np.mean((TEST["cost"] - TRAIN["cost"].mean()) ** 2))
    assert scores["baseline"]["rmse"] == pytest.approx(plain, rel=0.005)
    assert scores["coverage_90"] >= 0.87


def test_a_segments_figures_are_those_of_its_rows():
    assert "groups that the model" not in run("evaluate costs new.csv --report costs.html").stderr
    north = TEST[TEST["region"] == "north"]
    expected = priorflow.load("costs").predict(north).sum() / north["years"].sum()
    line = re.search(r"\nnorth\|(.*)", words("costs.html"))[1].replace(",", "").split("|")
    figures = [len(north), north["cost"].sum() / north["years"].sum(), expected]
    np.testing.assert_allclose(list(map(float, line[:3])), figures, rtol=1e-3)
    TEST.assign(site="0-3").to_csv("known.csv", index=False)
    assert "300 rows are of groups that the model" in run("evaluate costs known.csv").stderr


def test_classes_get_an_auc_and_a_confusion_matrix():
    scores = json.loads(run("evaluate classes new.csv --json --report classes.html").stdout)
    model = priorflow.load("classes")
    assert scores["auc"] == pytest.approx(roc_auc_score(TEST.left, model.predict_proba(TEST)[:, 1]))
    page = words("classes.html").partition("Confusion matrix")[2]
    labels = re.search(r"\n\|(\w+)\|(\w+)\|", page).groups()
    counts = confusion_matrix(TEST["left"], model.predict(TEST), labels=labels)
    for label, (first, second) in zip(labels, counts, strict=True):
        assert f"\n{label}|{first}|{second}|" in page


def test_rows_that_err_together_are_worth_fewer():
    errors = np.random.default_rng(0).normal(size=40) + 0.1
    groups = np.arange(2000) // 50
    assert chance.effective_sample_size(errors[groups], groups) == pytest.approx(40, abs=1)
    assert chance.Estimate.of(errors[groups], groups).p_value == pytest.approx(
        chance.Estimate.of(errors, None).p_value, 0.1
    )


def test_a_saved_model_is_conformalized_on_fresh_rows():
    shifted = TEST.assign(age=TEST["age"] + 3 * np.random.default_rng(0).normal(size=len(TEST)))
    shifted.to_csv("shifted.csv", index=False)
    TRAIN[["months", "age"]].to_csv("ages.csv", index=False)
    run(f"fit ages.csv --target age -o ages {QUICK}")
    run("conformalize ages shifted.csv -o wider")
    before, after = (
        json.loads(run(f"evaluate {name} shifted.csv --json --report c.html").stdout)["coverage_90"]
        for name in ("ages", "wider")
    )
    assert before < 0.7 < 0.9 <= after < 0.92
    assert "before the conformal adjustment" in words("c.html")


def test_the_warning_about_related_rows_names_the_flag():
    TRAIN[["day"]].assign(y=TRAIN["day"].dt.day_of_year + TRAIN["age"]).to_csv(
        "trend.csv", index=False
    )
    assert "pass --order-by 'day'" in run(f"fit trend.csv --target y -o t {QUICK}").stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit all.csv --target months --event left --conformal", "conformal needs exact outcomes"),
        ("fit all.csv --target months --event left --exposure years", "cannot be combined with"),
        ("fit all.csv --target months --event left --upper cost", "--event or --upper, not both"),
        ("fit all.csv --target months --event region", "column 'region', line 2: expected 1 or 0"),
        ("fit all.csv --target months --event left=maybe", "no row has 'maybe'"),
        ("fit all.csv --target age --event left", "a time to an event cannot be negative"),
        ("fit all.csv --target months --upper age", "is below the target"),
        ("fit all.csv --target cost --weight age", "a weight must be zero or more"),
        ("fit all.csv --target cost --exposure age", "an exposure must be above zero"),
        ("fit all.csv --target cost --weight cost", "given to --target and to --weight"),
        ("fit all.csv --target cost --group-by site --drop site", "to --drop and to --group-by"),
        ("fit all.csv --target cost --order-by region", "--order-by needs a column that is date"),
        ("fit all.csv --target cost --class-weight balanced", "--class-weight does not apply"),
        ("fit all.csv --target left --class-weight maybe=2", "but the classes are"),
        ("fit all.csv --target left --task classification --exposure years", "does not apply"),
        ("fit all.csv --task density --group-by site", "--group-by does not apply to density"),
        ("fit all.csv --target cost --atoms zero", "--atoms takes numbers"),
        ("fit all.csv --target cost --report never.csv", "must name different files"),
        ("predict classes new.csv --total", "--total adds up numbers"),
        ("predict costs new.csv --total --explain 2", "choose one"),
        ("predict costs new.csv --by county", "no column 'county'"),
        ("predict costs new.csv --explain 2 --explain-output median", "'mean' or 'std'"),
        ("conformalize costs costs.csv", "the guarantee needs fresh rows"),
        ("conformalize times new.csv", "needs rows with exact outcomes"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(line, message):
    assert message in run(f"{line} -o never.csv", fails=True).stderr.splitlines()[-1]
    assert not Path("never.csv").exists()
