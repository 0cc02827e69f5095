"""Real processes: kills, parallel workers, a full disk and a served model."""

import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import psutil
import pytest

import priorflow

pytestmark = pytest.mark.integration
TWO_WORKERS = {"PRIORFLOW_WORKERS": "2"}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kills_in_every_stage_lose_nothing_and_two_workers_agree_with_one(project):
    project.search.update(trials=12, folds=1)
    project.models["searched"]["params"] = {"fail_above": 1.0}
    n_fits = len(project.run())
    uninterrupted = project.outcome()
    project.forget()

    def is_logged(stage):
        if not Path("mlflow.db").exists():
            return False
        runs = "name like '%trial-%'" if stage == "search" else "status = 'RUNNING'"
        curve = "validation_loss" if stage == "search" else "train_loss"
        query = f"select * from metrics join runs using (run_uuid) where key = '{curve}' and {runs}"
        with closing(sqlite3.connect("mlflow.db", timeout=60)) as store:
            return bool(store.execute(query).fetchall())

    # Of the four final fits, a race may let three through.
    for hold, n_waiting in (("search 9", 2), ("train 2", 1)):
        Path("hold").write_text(hold)
        process = project.spawn("run", env=TWO_WORKERS)
        stage, count = hold.split()
        project.wait_for(lambda: len(project.waiting_workers()) >= n_waiting, process)  # noqa: B023
        # The parent has stored a result by the time that it prints it.
        stored = f"{stage} {count}/"
        project.wait_for(lambda: stored in process.log.read_text(), process)  # noqa: B023
        # Its runs and their curves are in MLflow while it is still at work.
        project.wait_for(lambda: is_logged(stage), process)  # noqa: B023
        process.kill()
        project.wait_for(lambda: all(map(is_gone, project.waiting_workers())))
        for file in [Path("hold"), *Path().glob("waiting-*")]:
            file.unlink()

    process = project.spawn("run")
    project.wait_for(lambda: len(list(Path().glob("mlruns/*/artifacts/*.png"))), process)
    process.kill()
    process.wait()
    project.run(tracked=True)

    assert project.outcome() == uninterrupted
    assert len(project.fits()) <= n_fits + 2 * 4  # at most those in flight are repeated
    runs, trials = project.mlflow_runs()
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert len(trials) == len({trial.info.run_name for trial in trials}) == 24
    assert {trial.info.status for trial in trials} == {"FINISHED", "FAILED", "KILLED"}
    assert all(trial.data.params for trial in trials)


def test_a_store_deleted_after_a_kill_is_refilled_and_whole_in_one_file(project):
    project.run()
    process = project.spawn("report")
    project.wait_for(lambda: "to MLflow" in process.log.read_text(), process)
    process.kill()
    process.wait()
    assert Path("mlflow.db-wal").stat().st_size
    Path("mlflow.db").unlink()
    project.call("report")
    with closing(sqlite3.connect(shutil.copy("mlflow.db", "copy.db"))) as store:
        statuses = store.execute("select status from runs").fetchall()
    assert len(statuses) == 2 + 12 + 1  # the models, the trials and the report
    assert ("RUNNING",) not in statuses


def test_a_killed_worker_gives_one_message(project):
    project.write_params()
    Path("hold").write_text("search 2")
    process = project.spawn("run", env=TWO_WORKERS)
    os.kill(project.wait_for(project.waiting_workers, process)[0], signal.SIGKILL)
    assert process.wait(600) == 1
    assert "lost the workers" in process.log.read_text()
    assert "Traceback" not in process.log.read_text()


@pytest.mark.parametrize(
    ("limit", "message"), [(50_000, "optuna.db"), (1_000_000, "free some space")]
)
def test_running_out_of_space_gives_one_message_and_keeps_the_work(project, limit, message):
    project.models["plain"]["params"] = {"ballast": 2_000_000}
    project.write_params()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    # Python would keep a compiled module that the limit cuts short.
    limited = {"preexec_fn": limit_file_size, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    output = project.call("run", "--no-tracking", status=1, **limited)
    assert message in output.splitlines()[-1]
    assert "Traceback" not in output
    project.run()
    assert len(project.fits()) <= 16 + 1


@pytest.mark.parametrize("other_zip", ["008", "7"])
def test_a_served_model_gives_a_row_one_answer_however_it_is_sent(project, monkeypatch, other_zip):
    codes, zips = np.resize([10, 20, 30], 80), np.resize(["007", other_zip], 80)
    days = pd.date_range("2024-01-01", periods=80).astype(str)
    table = project.table.assign(code=codes, zip=zips, day=days).drop(columns="site")
    table["y"] += codes + 9 * (zips == other_zip)
    table.to_csv("table.csv", index=False)
    project.dataset.update(models=["small"], splits=1, column_kinds={"code": "categorical"})
    project.models["small"] = {"params": {"members": ["linear"]}}
    project.run(tracked=True)
    project.run("register", "mine")
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    options = ["-m", "models:/mine@best", "--env-manager", "local", "--port", str(port)]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    server = project.spawn("models", "serve", *options, module="mlflow")
    project.wait_for(lambda: "Uvicorn running" in server.log.read_text(), server)

    def ask(body, kind="application/json"):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
        url = f"http://127.0.0.1:{port}/invocations"
        request = urllib.request.Request(url, body, {"Content-Type": kind})
        with urllib.request.urlopen(request, timeout=300) as reply:
            return pd.DataFrame(json.load(reply)["predictions"])

    row = {"x": 1, "age": 30, "code": 30, "zip": "007", "day": "2024-02-01"}
    without_age = {name: value for name, value in row.items() if name != "age"}
    rows = pd.DataFrame([row, dict.fromkeys(row) | {"x": 0.5}, without_age])
    saved = priorflow.load("outputs/train/mine/small/split-0/model")
    expected = saved.predict_dist(rows).to_frame().assign(unfamiliar=[False, True, True])
    assert expected["mean"][0] == pytest.approx(43, abs=2)
    in_python = mlflow.pyfunc.load_model("models:/mine@best").predict
    records = json.loads(rows.to_json(orient="records"))
    typed = {"x": float, "age": float, "code": str} if other_zip == "7" else {"day": "M8[s]"}
    for answer, positions in [
        (ask({"dataframe_records": [row]}), [0]),
        (ask({"dataframe_records": records}), [0, 1, 2]),
        (ask({"dataframe_records": [without_age]}), [2]),
        (ask({"dataframe_split": json.loads(rows.to_json(orient="split"))}), [0, 1, 2]),
        (ask({"instances": records}), [0, 1, 2]),
        (ask({"inputs": records}), [0, 1, 2]),
        (ask({"inputs": {name: [value] for name, value in row.items()}}), [0]),
        (ask(rows.to_csv(index=False), "text/csv"), [0, 1, 2]),
        (ask(pd.DataFrame([without_age]).to_csv(index=False), "text/csv"), [2]),
        (in_python(pd.DataFrame([row]).astype(typed)), [0]),
        (in_python(rows.astype({"code": object} if other_zip == "7" else {})), [0, 1, 2]),
    ]:
        wanted = expected.iloc[positions].reset_index(drop=True)
        pd.testing.assert_frame_equal(answer, wanted, rtol=1e-5)
    explained = ask({"dataframe_records": records, "params": {"explain": 1}})
    assert explained["reason_1"][0] == "code"
    totals = ask({"dataframe_records": [row, row], "params": {"total": True, "by": "code"}})
    assert totals["mean"].tolist() == pytest.approx([2 * expected["mean"][0]])
    with pytest.raises(urllib.error.HTTPError) as refusal:
        ask({"dataframe_records": [{"height": 2}]})
    assert refusal.value.code == 400
    assert "none of the model's columns" in refusal.value.read().decode()
