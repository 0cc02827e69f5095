"""Real processes: kills, parallel workers, a full disk, DVC and a served model."""

import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import urllib.request
from contextlib import closing
from pathlib import Path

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
    project.search["trials"] = 12
    project.models["searched"]["params"] = {"fail_above": 1.0}
    n_fits = len(project.run())
    uninterrupted = project.outcome()
    project.forget()

    for hold in ("search 9", "train 1"):
        Path("hold").write_text(hold)
        process = project.spawn("run", env=TWO_WORKERS)
        stage, count = hold.split()
        project.wait_for(lambda: project.waiting_workers()[1:], process)
        # The parent has stored a result by the time that it prints it.
        stored = f"{stage} {count}/"
        project.wait_for(lambda: stored in process.log.read_text(), process)  # noqa: B023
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
    assert {trial.info.status for trial in trials} == {"FINISHED", "FAILED"}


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
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)] * (2 + 12)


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

    output = project.call("run", "--no-tracking", status=1, preexec_fn=limit_file_size)
    assert message in output.splitlines()[-1]
    assert "Traceback" not in output
    project.run()
    assert len(project.fits()) <= 16 + 1


def test_dvc_runs_the_pipeline(project, repository):
    for name in ("data", ".dvc", "experiments", "packages"):
        ignored = shutil.ignore_patterns("__pycache__", "tmp", "cache", "config.local")
        shutil.copytree(repository / name, name, ignore=ignored)
    for name in ("dvc.yaml", "data.dvc", ".dvcignore", ".gitignore", ".gitattributes"):
        shutil.copy(repository / name, name)
    project.params["seed"] = 0
    project.dataset["splits"] = 1
    project.models["plain"]["params"] = {"shift": 0.0}
    project.search["trials"] = 2
    project.write_params()
    Path(".git/info").mkdir(parents=True)
    Path(".git/info/exclude").write_text("fits\n*.log\n")
    identity = [["config", "user.name", "test"], ["config", "user.email", "test@example.com"]]
    for command in (["init", "-q"], *identity, ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *command], check=True)

    def dvc(*arguments):
        return project.call(*arguments, module="dvc")

    dvc("status", "-q", "data.dvc")
    dvc("repro")
    assert len(project.fits()) == 4
    assert dvc("repro").count("didn't change, skipping") == 4  # data.dvc, search, train, evaluate
    assert len(project.fits()) == 4
    assert "mine.plain.test_nll" in dvc("metrics", "show")
    dvc("plots", "show")
    page = Path("dvc_plots/index.html").read_text()
    assert all(part in page for part in ("comparison.png", "pit.png", "mine/searched"))
    dvc("exp", "run", "-S", "models.plain.params.shift=0.25", "--name", "shifted")
    assert [fit["shift"] for fit in project.fits()[4:]] == [0.25]
    runs, _ = project.mlflow_runs()
    assert sorted(run.data.tags.get("dvc_experiment", "") for run in runs) == ["", "", "shifted"]


def test_a_served_model_answers_with_intervals(project):
    project.dataset.update(models=["bayesian_mlp"], splits=1)
    project.models["bayesian_mlp"] = {"params": {"model": "bayesian_mlp", "max_steps": 30}}
    project.run(tracked=True)
    project.run("register", "mine")
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    options = ["-m", "models:/mine@best", "--env-manager", "local", "--port", str(port)]
    store = {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    server = project.spawn("models", "serve", *options, module="mlflow", env=store)
    project.wait_for(lambda: "Uvicorn running" in server.log.read_text(), server)

    rows = project.table[["x", "age", "site"]][:3]
    body = json.dumps({"dataframe_records": rows.to_dict("records")}).encode()
    url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=300) as reply:
        answers = json.load(reply)["predictions"]
    saved = priorflow.load("outputs/train/mine/bayesian_mlp/split-0/model")
    low, high = saved.predict_dist(rows).interval(0.9)
    assert [answer["lower"] for answer in answers] == pytest.approx(low)
    assert [answer["upper"] for answer in answers] == pytest.approx(high)
