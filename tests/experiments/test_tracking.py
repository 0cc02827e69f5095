import json
import re
import shutil
import socket
import sqlite3
import subprocess
import urllib.request
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import mlflow
import numpy as np
import pytest
from mlflow import MlflowClient

from experiments.tracking import runs as tracking_runs
from experiments.tracking.measurements import log_measurement
from experiments.tracking.provenance import Checkout


def test_runs_are_comparable_complete_and_logged_once(project):
    subprocess.run(["git", "init", "-q"], check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *author, "commit", "-qm", "Start", "--allow-empty"], check=True)
    project.models["searched"]["params"] = {"fail_above": 0.5}
    project.search["space"] = {"spread": {"low": 1, "high": 2}} | project.search["space"]
    project.run(tracked=True)
    project.run(tracked=True)
    runs, trials = project.mlflow_runs()
    plain, searched = sorted(runs, key=lambda run: run.data.params["model"])
    assert plain.data.metrics.keys() == searched.data.metrics.keys()
    assert {"test_nll", "test_rmse", "test_crps", "test_coverage_90"} <= plain.data.metrics.keys()
    names = sorted(plain.data.metrics)  # as MLflow's pages order them
    assert (names[0], names[-1].startswith("variation_")) == ("_mine/nll", True)
    expected = np.mean([project.record("evaluate", split=i)["scores"]["nll"] for i in range(2)])
    assert searched.data.metrics["test_nll"] == pytest.approx(expected)
    assert searched.data.params["dataset"] == "mine"
    assert (plain.data.params["shift"], plain.data.params["spread"]) == ("0.0", "1.0")
    assert all({"shift", "spread", "ballast"} <= trial.data.params.keys() for trial in trials)
    assert len({trial.info.run_name[:16] for trial in trials}) == 12
    assert len(searched.data.tags["data_sha256"]) == 64
    assert len(searched.data.tags["mlflow.source.git.commit"]) == 40

    client = MlflowClient(f"sqlite:///{project.folder}/mlflow.db")
    assert len(client.get_metric_history(searched.info.run_id, "validation_loss")) == 8
    figures = {"reliability", "pit", "intervals", "learning_curves", "search_history"}
    described = {"splits", "params", "requirements"}
    artifacts = {Path(file.path).stem for file in client.list_artifacts(searched.info.run_id)}
    assert artifacts == {*figures, "search_importance", "search_parameters", *described}

    assert len(trials) == 12
    assert {trial.data.tags["mlflow.parentRunId"] for trial in trials} == {searched.info.run_id}
    assert {trial.info.status for trial in trials} >= {"FINISHED", "FAILED"}
    for trial in trials:
        assert (trial.info.status == "FAILED") == (float(trial.data.params.get("shift", 0)) > 0.5)

    records = [project.record("train", split=i) for i in range(2)]
    records += [t for i in range(2) for t in project.record("search", split=i)["trials"]]
    duration = (searched.info.end_time - searched.info.start_time) / 1000
    assert duration == pytest.approx(sum(each["cpu_seconds"] for each in records), abs=1e-3)
    [data] = client.get_run(searched.info.run_id).inputs.dataset_inputs
    assert searched.data.tags["data_sha256"].startswith(data.dataset.digest)

    # Its own params.yaml repeats it, from nothing.
    repeated = client.download_artifacts(searched.info.run_id, "params.yaml", ".")
    Path(repeated).rename("repeated.yaml")
    project.forget()
    project.run("prepare")
    project.run("run", "--no-tracking", "--params", "repeated.yaml")
    assert not Path("outputs/report").exists()  # that folder is params.yaml's
    [metrics] = Path("outputs/studies").glob("repeated-*/report/metrics.json")
    again = json.loads(metrics.read_text())["mine"]
    assert again["searched"]["test_nll"] == searched.data.metrics["test_nll"]

    project.models["plain"]["params"] = {"shift": 0.1}
    project.run(tracked=True)
    assert [len(each) for each in project.mlflow_runs()] == [3, 12]


def test_a_deleted_store_is_refilled_from_the_outputs(project):
    project.dataset["splits"] = 1
    project.run(tracked=True)
    for folder in ("mlruns", ".cache"):
        shutil.rmtree(folder)
    Path("mlflow.db").unlink()
    project.call("report")  # a process of its own: MLflow keeps its connections open
    assert len(project.fits()) == 8
    with sqlite3.connect("mlflow.db") as store:
        statuses = store.execute("select status from runs").fetchall()
    assert len(statuses) == 2 + 6 + 1  # the models, the trials and the report
    assert ("RUNNING",) not in statuses


def test_a_runs_link_finds_its_completed_trials_and_no_pruned_one(project):
    project.dataset.update(splits=1, models=["searched"])
    project.search.update(folds=2, batch=1)
    project.run(tracked=True)
    [run], trials = project.mlflow_runs()
    address = re.search(r"\(#/experiments/(\d+)/runs\?(.+)\)", run.data.tags["mlflow.note.content"])
    client = MlflowClient(f"sqlite:///{project.folder}/mlflow.db")
    [key] = parse_qs(address[2])["viewStateShareKey"]
    view = json.loads(client.get_experiment(address[1]).tags[f"mlflow.sharedViewState.{key}"])
    state = json.loads(view["state"])
    assert state["selectedColumns"] == ["metrics.`validation_nll`", "params.`shift`"]
    linked = client.search_runs([address[1]], state["searchFilter"])
    states = [trial["state"] for trial in project.record("search")["trials"]]
    assert 0 < len(linked) == states[1:].count("complete") < len(trials) - 1
    assert all("validation_nll" in trial.data.metrics for trial in linked)
    assert sum(trial.info.status == "KILLED" for trial in trials) == states.count("pruned")


def test_a_commit_is_dirty_only_through_a_file_that_was_used(project):
    def dirty(*used):
        tags = Checkout().tags("params.yaml", list(map(Path, used)))
        return tags["mlflow.source.git.dirty"], tags.get("uncommitted")

    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *author, *command], check=True)
    Path("new.py").touch()
    Path("table.csv").write_text("x")
    assert dirty("toy_method.py") == ("false", None)
    assert dirty("toy_method.py", "new.py", "table.csv") == ("true", "new.py, table.csv")


def test_a_measurement_is_logged_once(project):
    for seconds in (2.5, 2.5, 3.0):
        values = {"seconds": seconds, "miss": float("nan")}
        log_measurement("priorflow-inference", {"problem": "ring"}, values, "toy_method")
    client = MlflowClient(f"sqlite:///{project.folder}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("priorflow-inference").experiment_id])
    assert sorted(run.info.end_time - run.info.start_time for run in runs) == [2500, 3000]


def test_a_busy_port_is_named_before_any_address(project, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "make ui PORT=" in project.error("ui", "--port", str(busy.getsockname()[1]))
    assert "http" not in capsys.readouterr().out


@pytest.mark.parametrize("names", [["priorflow"], ["priorflow", "priorflow-trials"]])
def test_viewing_a_moved_store_neither_adds_nor_renames_an_experiment(project, names):
    client = MlflowClient(f"sqlite:///{project.folder}/mlflow.db")
    for name in names:
        client.create_experiment(name, (project.folder / "elsewhere").as_uri())
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "make ui PORT=" in project.error("ui", "--port", str(busy.getsockname()[1]))
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", *names}


def test_an_interrupted_run_is_completed_or_closed(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    project.dataset["models"] = ["plain"]
    with monkeypatch.context() as patch:
        patch.setattr(tracking_runs, "log_model", interrupt)
        project.error(tracked=True)
        project.models["plain"]["params"] = {"shift": 0.1}
        project.error(tracked=True)
    project.run(tracked=True)
    runs, _ = project.mlflow_runs()
    statuses = {run.data.params.get("shift"): run.info.status for run in runs}
    assert (len(runs), statuses) == (2, {"0.0": "KILLED", "0.1": "FINISHED"})


def test_a_moved_checkout_gets_its_artifacts_again(project, monkeypatch, tmp_path_factory):
    project.dataset["models"] = ["plain"]
    project.run(tracked=True)
    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "checkout")
    project.folder = moved
    monkeypatch.chdir(moved)
    project.run(tracked=True)
    [run], _ = project.mlflow_runs()
    assert run.info.artifact_uri.startswith(moved.as_uri())


def test_in_a_moved_checkout_register_works_or_changes_nothing(
    project, monkeypatch, tmp_path_factory
):
    def stored():
        with closing(sqlite3.connect("mlflow.db")) as database:
            return list(database.iterdump())

    project.dataset.update(splits=1, models=["plain"])
    project.run(tracked=True)
    project.folder = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "checkout")
    shutil.rmtree("mlruns")
    monkeypatch.chdir(project.folder)
    project.dataset["splits"] = 2
    project.run()
    before = stored()
    assert "MLflow has no model" in project.error("register", "mine")
    assert stored() == before
    project.dataset["splits"] = 1
    project.run("register", "mine")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    assert len(mlflow.pyfunc.load_model("models:/mine@best").predict(project.table)) == 80
    assert len(project.mlflow_runs()[0]) == 1


def test_an_unreachable_server_is_named_and_the_work_is_kept(project, monkeypatch, closed_port):
    project.dataset["models"] = ["plain"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed_port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    message = project.error(tracked=True)
    assert f"MLflow at http://127.0.0.1:{closed_port} failed" in message
    assert "secret" not in message
    assert Path("outputs/report/summary.md").exists()
    assert project.run() == []


def test_the_model_with_the_best_validation_nll_is_registered(project, monkeypatch, capsys):
    project.table["label"] = np.where(project.table["x"] > 0, "up", "down")
    project.table.drop(columns="y").to_csv("table.csv", index=False)
    project.dataset.update(target="label", models=["stiff", "free"], splits=1)
    linear = "experiments.methods.linear:Linear"
    project.models.update(
        stiff={"method": linear, "params": {"penalty": 1e4}}, free={"method": linear}
    )
    project.run(tracked=True)
    project.run("register", "mine")
    project.run("register", "mine")
    assert capsys.readouterr().out.count("models:/mine@best is free (version 1,") == 2
    version = MlflowClient(f"sqlite:///{project.folder}/mlflow.db").get_model_version("mine", "1")
    assert version.description.startswith("free, with validation NLL 0.")
    assert "`x` (numeric), `age` (numeric), `site` (categorical)" in version.description

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    model = mlflow.pyfunc.load_model("models:/mine@best")
    assert model.metadata.metadata["column_kinds"].keys() == {"x", "age", "site"}
    rows = project.table.assign(x=project.table["x"].mask(project.table.index == 0))
    answer = model.predict(rows[["site", "x", "age"]])
    assert list(answer) == model.metadata.signature.outputs.required_input_names()
    assert (answer["prediction"] == project.table["label"]).mean() > 0.9
    pinned = Path(mlflow.artifacts.download_artifacts("models:/mine@best"), "requirements.txt")
    assert {"mlflow", "scikit-learn", "pandas"} <= set(re.findall(r"(.+)==", pinned.read_text()))


def test_the_printed_address_stores_a_view_of_the_test_scores(project):
    project.dataset["splits"] = 1
    project.run(tracked=True)
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    server = project.spawn("ui", "--port", str(port))
    project.wait_for(lambda: "Uvicorn running" in server.log.read_text(), server)
    address = re.search(r"Compare the runs at (\S+)", server.log.read_text())[1]
    with urllib.request.urlopen(address, timeout=300) as reply:
        stored = json.loads(re.search(r"localStorage, (.+)\);", reply.read().decode())[1])
    client = MlflowClient(f"sqlite:///{project.folder}/mlflow.db")
    experiment = client.get_experiment_by_name("priorflow")
    view = json.loads(experiment.tags["mlflow.sharedViewState.comparison"])
    assert view.keys() == {"name", "createdAt", "updatedAt", "state"}
    [own] = (state for key, state in stored.items() if f'["{experiment.experiment_id}"]' in key)
    assert own == view["state"]
    state = json.loads(own)
    assert state["selectedColumns"][0] == state["orderByKey"] == "metrics.`test_nll`"
