"""Skipping, resuming and failing, with the stages run in this process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.datasets.splits import random_splits
from experiments.engine import sources


def shifts(project):
    return [trial["params"]["shift"] for trial in project.record("search")["trials"][1:]]


def test_scores_are_those_of_the_test_rows_and_a_second_run_fits_nothing(project):
    project.models["searched"]["params"] = {"spread": 1.1}  # or its defaults would be `plain`
    assert len(project.run()) == 2 * (6 + 1 + 1)
    y = project.table["y"].to_numpy()
    expected = [
        -stats.norm(y[train].mean(), y[train].std()).logpdf(y[test]).mean()
        for train, _, test in random_splits(80, 2, 0.2)
    ]
    metrics = json.loads(Path("outputs/report/metrics.json").read_text())
    assert metrics["mine"]["plain"]["test_nll"] == pytest.approx(np.mean(expected))
    summary = Path("outputs/report/summary.md").read_text()
    assert f"{np.mean(expected):.3f} ± {stats.sem(expected):.3f}" in summary
    assert project.run() == []


def test_the_final_fit_takes_the_trial_with_the_best_validation_nll(project):
    project.search["params"] = {"spread": 2.0}
    project.run()
    trials = [trial for trial in project.record("search")["trials"] if "validation_nll" in trial]
    best = min(trials, key=lambda trial: trial["validation_nll"])
    assert project.record("train")["params"] == best["params"]
    assert project.record("train")["validation_nll"] != best["validation_nll"]


def test_a_search_starts_from_the_defaults_and_prunes_between_folds(project):
    project.dataset.update(splits=1, models=["searched", "unsearched"])
    project.models["unsearched"] = {"variant_of": "searched"}
    del project.search["folds"]
    project.search.update(batch=1, space={"shift": {"low": 1, "high": 2}})
    fits = project.run()
    default, *others = project.record("search")["trials"]
    y, [(train, validation, _)] = project.table["y"].to_numpy(), random_splits(80, 1, 0.2)
    nlls = []
    for held in (validation, *np.array_split(train, 4)[:2]):
        old = y[np.setdiff1d([*train, *validation], held)]
        nlls.append(-stats.norm(old.mean(), old.std()).logpdf(y[held]).mean())
    assert default["validation_nll"] == pytest.approx(np.mean(nlls))
    assert {(t["state"], len(t["fold_nlls"]), len(t["history"])) for t in others} == {
        ("pruned", 1, 8)
    }
    assert sum(fit["stage"] == "search" for fit in fits) == 3 + 5
    assert project.record("train")["params"] == {}
    gain = pd.read_csv("outputs/report/tables/search.csv").iloc[0]
    assert (gain["model"], gain["searched"], gain["gain"]) == ("searched", gain["unsearched"], 0)


def test_rows_in_time_order_get_no_random_folds(project):
    project.dataset.update(splits=1, models=["searched"], order_by="age")
    project.models["searched"]["folds"] = 5
    project.search.update(folds=3, trials=2)
    assert len(project.run()) == 2 + 1


def test_a_metric_takes_one_function_and_one_line(project):
    Path("my_metrics.py").write_text("def mae(dist, y):\n    return abs(dist.mean - y).mean()\n")
    project.dataset.update(splits=1, models=["plain"])
    project.run()
    project.params["metrics"] = {"mae": "my_metrics:mae"}
    assert project.run(tracked=True) == []
    rows = pd.read_parquet("outputs/evaluate/mine/plain/split-0/predictions.parquet")
    assert rows["y"].tolist() == pytest.approx(project.table["y"][rows["row"]].tolist())
    mae = (rows["mean"] - rows["y"]).abs().mean()
    assert f"{mae:.3f}" in Path("outputs/report/summary.md").read_text()
    metrics = json.loads(Path("outputs/report/metrics.json").read_text())["mine"]["plain"]
    [run], _ = project.mlflow_runs()
    assert [metrics["test_mae"], run.data.metrics["test_mae"]] == pytest.approx([mae, mae])
    assert metrics["test_nll"] == pytest.approx(-rows["log_prob"].mean())
    for name, path, message in [
        ("mae", "my_metrics:mea", "metrics.mae: cannot load my_metrics:mea"),
        ("nll", "my_metrics:mae", "has that name already"),
        ("auc", "experiments.metrics:auc", "metrics.auc failed: AttributeError"),
    ]:
        project.params["metrics"] = {name: path}
        assert message in project.error()


def test_test_rows_with_a_twin_are_counted_and_left_out(project, monkeypatch):
    # Copies would go to one side of the split, so these are to pass for rows equal by chance.
    monkeypatch.setattr(
        "experiments.datasets.prepared.find_originals", lambda frame, *_: list(range(len(frame)))
    )
    [(train, _, test)] = random_splits(80, 1, 0.2)
    project.table.iloc[test[:4]] = project.table.iloc[train[:4]].to_numpy()
    project.table.loc[test[3], "y"] += 1  # the same features are not enough
    project.table.to_csv("table.csv", index=False)
    project.dataset.update(splits=1, models=["plain"])
    project.run()
    y, scores = project.table["y"].to_numpy(), project.record("evaluate", "plain")["scores"]
    expected = -stats.norm(y[train].mean(), y[train].std()).logpdf(y[test[3:]]).mean()
    assert [scores["twin_share"], scores["nll_new_rows"]] == pytest.approx([3 / 16, expected])


def test_an_upgraded_library_refits_what_uses_it(project, monkeypatch):
    project.dataset.update(splits=1, models=["plain"])
    project.run()
    real = sources.metadata.version
    for library, n_fits in (("mlflow", 0), ("scipy", 1)):
        versions = {library: "99"}
        monkeypatch.setattr(sources.metadata, "version", lambda n, v=versions: v.get(n) or real(n))
        assert len(project.run()) == n_fits


def test_a_change_refits_only_what_depends_on_it(project):
    project.run()
    project.models["plain"]["params"] = {"shift": 0.5}
    assert [fit["shift"] for fit in project.run()] == [0.5, 0.5]
    project.dataset["splits"] = 3
    assert {fit["seed"] for fit in project.run()} == {2}
    source = Path("toy_method.py")
    source.write_text(source.read_text() + "# a comment\n")
    assert project.run() == []
    source.write_text(source.read_text() + "x = 1\n")
    assert len(project.run()) == 3 * 8


def test_a_larger_budget_goes_on_with_new_trials(project):
    project.search["trials"] = 3
    project.run()
    first = shifts(project)
    project.search["trials"] = 6
    assert sum(fit["stage"] == "search" for fit in project.run()) == 2 * 3
    resumed = shifts(project)
    assert (resumed[:2], len(set(resumed))) == (first, 5)
    project.forget()
    project.run()
    assert shifts(project) == resumed


def test_a_changed_space_or_file_never_resumes_a_stale_search(project):
    project.run()
    project.search["space"]["shift"]["high"] = -1
    assert sum(fit["stage"] == "search" for fit in project.run()) == 12
    assert max(shifts(project)) <= -1
    project.table.assign(x=project.table["x"] + 1).to_csv("table.csv", index=False)
    assert sum(fit["stage"] == "search" for fit in project.run()) == 12


def test_each_split_searches_on_its_own_training_rows(project):
    y = project.table["y"].to_numpy()
    own = [np.delete(y, split.test).sum() for split in random_splits(80, 2, 0.2)]
    for fit in project.run():
        assert fit["checksum"] == pytest.approx(own[fit["seed"]])


def test_bad_trials_are_pruned_or_fail_and_the_search_goes_on(project):
    project.dataset["splits"] = 1
    project.search["trials"] = 24
    project.search["space"]["spread"] = {"low": 0.5, "high": 1, "times": "scale"}
    project.search["space"]["scale"] = [2.0]
    source = Path("toy_method.py")
    source.write_text(source.read_text().replace("ballast=0", "ballast=0, scale=None"))
    project.models["searched"]["params"] = {"fail_above": 1.0}
    project.run()
    trials = project.record("search")["trials"]
    assert len(trials) == 24
    assert {trial["state"] for trial in trials} == {"complete", "pruned", "failed"}
    for trial in trials[1:]:
        assert (trial["state"] == "failed") == (trial["params"]["shift"] > 1)
        assert trial["params"]["spread"] == 2 * trial["draws"]["spread"]
    assert min(len(trial["history"]) for trial in trials if trial["state"] == "pruned") < 8


def test_a_failed_fit_stops_the_run_but_not_its_neighbours(project):
    project.dataset["models"] = ["plain", "searched"]
    project.models["plain"]["params"] = {"fail_above": -1}
    assert "mine/plain/split-0 could not be fitted. FloatingPointError" in project.error()
    project.dataset["models"] = ["searched"]
    assert project.run() == []
    project.models["searched"]["params"] = {"fail_above": -9}
    assert "every trial failed" in project.error()


def test_a_mistake_gives_one_message_and_leaves_the_results(project, repository):
    def outputs():
        return {path: path.read_bytes() for path in Path("outputs").rglob("*.*") if path.is_file()}

    project.run()
    before = outputs()
    datasets = project.params["datasets"]
    datasets["yacth"] = {"models": ["plain"]}
    assert "unknown data set 'yacth'; did you mean 'yacht'?" in project.error()
    datasets["yacht"] = datasets.pop("yacth")
    shutil.copytree(repository / "data/yacht", "data/yacht")
    with Path("data/yacht/yacht_hydrodynamics.data").open("a") as file:
        file.write("1")
    assert "yacht_hydrodynamics.data fails its checksum" in project.error()
    del datasets["yacht"]
    project.models["plain"]["params"] = {"shfit": 1}
    assert "shfit" in project.error()
    assert outputs() == before


def test_code_edited_after_prepare_is_refused(project):
    project.run("prepare")
    source = Path("toy_method.py")
    source.write_text(source.read_text() + "x = 1\n")
    assert "not the code that the prepare stage saw" in project.error("search")


def test_a_study_runs_piece_by_piece_in_a_chosen_cache(project, monkeypatch):
    monkeypatch.setenv("PRIORFLOW_CACHE", str(project.folder / "elsewhere"))
    project.params["benchmark"] = {"datasets": {"mine": project.dataset | {"splits": 4}}}
    fits = project.run("cells", "--benchmark", "--models", "plain", "--splits", "1-2")
    assert [fit["seed"] for fit in fits] == [1, 2]
    assert project.run("run", "--benchmark", "--finished-only", "--no-tracking") == []
    project.run("page")
    assert "2 of the study's 8 fits" in Path("docs/results.md").read_text()
    assert "| plain 2/4 | searched |" in Path("docs/results/tables.md").read_text()
    assert not Path(".cache").exists()
