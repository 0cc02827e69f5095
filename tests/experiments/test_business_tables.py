"""Exposure, weights, groups, text and censoring, from params.yaml to a logged model."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import priorflow

OURS, PEER = {"params": {"members": ["linear"]}}, {"method": "experiments.methods.linear:Linear"}


@pytest.fixture
def table(project):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=300), rng.uniform(0.3, 1, 300)
    lasts = rng.weibull(2, 300) * np.exp(1 + x / 2)
    columns = {"x": x, "years": years, "site": rng.integers(30, size=300), "counts": 1 + (x > 0)}
    columns["note"] = rng.choice(["paid in full", "called us twice"], 300)
    columns["cost"] = rng.gamma(2 * rng.poisson(years * np.exp(x / 2)), 300)
    table = pd.DataFrame(columns | {"months": lasts.clip(max=4), "left": lasts < 4})
    table.to_csv("table.csv", index=False)
    project.models.update(ours=OURS, peer=PEER)
    project.dataset.update(splits=1, models=["ours"])
    return table


def test_costs_are_compared_fairly_and_served_with_reasons_and_totals(project, table, monkeypatch):
    project.dataset.update(
        target="cost", exposure="years", group_by="site", drop=["months", "left"]
    )
    project.dataset.update(column_kinds={"note": "text"}, models=["ours", "peer"])
    project.run(tracked=True)
    model = priorflow.load("outputs/train/mine/ours/split-0/model")
    assert (model.exposure, model.group_by, model.atoms_) == ("years", "site", [0])
    assert model.column_kinds_["note"] == "text"
    summary = Path("outputs/report/summary.md").read_text(encoding="utf-8")
    assert "ours †" in summary
    assert "the order there is by CRPS" in summary
    assert "NLLs do not compare" in project.error("register", "mine")

    project.run("register", "mine", "--model", "ours")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    served = mlflow.pyfunc.load_model("models:/mine@best")
    pinned = Path(mlflow.artifacts.download_artifacts("models:/mine@best"), "requirements.txt")
    assert "lightgbm==" in pinned.read_text()
    assert "torch" not in pinned.read_text()
    rows = served.predict(table.drop(columns="site"), {"explain": 9})
    np.testing.assert_allclose(
        rows.filter(regex="baseline|effect_").sum(axis=1), model.predict(table)
    )
    totals = served.predict(table, {"total": True, "by": "left", "level": 0.8}).set_index("left")
    expected = model.predict_dist(table[table["left"]]).sum()
    found = totals.loc[True, ["mean", "lower", "upper"]].astype(float)
    np.testing.assert_allclose(found, np.ravel([expected.mean, *expected.interval(0.8)]), 0.05)
    with pytest.raises(ValueError, match="not a column"):
        served.predict(table, {"by": "county"})


def test_censored_and_weighted_rows_reach_our_model_and_stop_a_peer(project, table):
    project.dataset.update(target="months", event="left", weight="counts", drop=["cost", "site"])
    project.run()
    assert list(priorflow.load("outputs/train/mine/ours/split-0/model").column_kinds_) == [
        "x",
        "years",
        "note",
    ]
    scores = project.record("evaluate", "ours")["scores"]
    assert scores["concordance"] > 0.55
    assert "integrated Brier" in Path("outputs/report/summary.md").read_text(encoding="utf-8")

    for change in ({"left": table["left"] & (table.index % 2 == 0)}, {"counts": table["x"] ** 2}):
        table.assign(**change).to_csv("table.csv", index=False)
        project.run()
        assert project.record("evaluate", "ours")["scores"]["nll"] != scores["nll"]

    project.dataset["models"] = ["peer"]
    assert "Linear does not take rows with a `weight`" in project.error()
    del project.dataset["weight"]
    assert "Linear does not take censored outcomes" in project.error()
    project.models["peer"] = {"params": {"order_by": "x"}}
    assert "`order_by` is a key of the data set" in project.error()


def test_a_panel_is_forecast_by_series_and_served(project, monkeypatch):
    rng = np.random.default_rng(0)
    shop, week = np.divmod(np.arange(6 * 40), 40)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * week, "D")
    sales = 100 * (1 + shop) + rng.normal(size=(6, 40)).cumsum(1).ravel()
    table = pd.DataFrame({"shop": [f"shop {each}" for each in shop], "day": days, "sales": sales})
    table.to_csv("table.csv", index=False)
    project.models["ours"] = {"params": {"preset": "fast"}}
    project.dataset.update(
        target="sales", order_by="day", series_by="shop", splits=1, models=["ours"]
    )
    project.run(tracked=True)
    model = priorflow.load("outputs/train/mine/ours/split-0/model")
    assert model.series_by_ == ["shop"]
    assert project.record("evaluate", "ours")["scores"]["rmse"] < 6

    project.run("register", "mine")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    later = table[week == 39].drop(columns="sales")
    served = mlflow.pyfunc.load_model("models:/mine@best").predict(later.astype({"day": str}))
    np.testing.assert_allclose(served["mean"], model.predict(later))
