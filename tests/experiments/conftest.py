import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments.__main__ import main
from experiments.engine import sources

PATIENCE_SECONDS = 600
SETTINGS = ("DVC_ROOT", "MLFLOW_TRACKING_URI", "PRIORFLOW_CACHE", "PRIORFLOW_SCHEDULER")


class Project:
    """A folder with a table, the toy method and a params.yaml, in which to run the pipeline."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        rng = np.random.default_rng(0)
        x = rng.normal(size=80)
        self.table = pd.DataFrame(
            {
                "x": x,
                "age": rng.integers(20, 60, 80),
                "site": rng.choice(["north", "south"], 80),
                "y": 10 + 3 * x + rng.normal(size=80),
            }
        )
        self.table.to_csv(folder / "table.csv", index=False)
        shutil.copy(Path(__file__).with_name("toy.py"), folder / "toy_method.py")
        self.dataset = {"path": "table.csv", "target": "y", "models": ["searched", "plain"]}
        self.search = {"trials": 6, "batch": 2, "folds": 1}
        self.search["space"] = {"shift": {"low": -2, "high": 2}}
        self.models = {
            "searched": {"method": "toy_method:Toy", "search": self.search},
            "plain": {"method": "toy_method:Toy"},
        }
        self.params = {"datasets": {"mine": self.dataset}, "models": self.models}

    def write_params(self):
        (self.folder / "params.yaml").write_text(json.dumps(self.params, indent=1))

    def run(self, *arguments, tracked=False):
        """Run the command in this process. Returns the fits that it made."""
        self.write_params()
        for cached in vars(sources).values():
            getattr(cached, "cache_clear", lambda: None)()
        before = len(self.fits())
        main(list(arguments) or ["run", *([] if tracked else ["--no-tracking"])])
        return self.fits()[before:]

    def error(self, *arguments, **options):
        with pytest.raises(SystemExit) as stop:
            self.run(*arguments, **options)
        assert "\n" not in stop.value.code
        return stop.value.code

    def spawn(self, *arguments, module="experiments", env=None, **options):
        """Start a real process, in a group of its own. Its output goes to `process.log`."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
                start_new_session=True,
                **options,
            )
        process.log = log
        self.processes.append(process)
        return process

    def call(self, *arguments, status=0, **options):
        process = self.spawn(*arguments, **options)
        assert process.wait(PATIENCE_SECONDS) == status, process.log.read_text()
        return process.log.read_text()

    def wait_for(self, condition, process=None):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (outcome := condition()):
            assert process is None or process.poll() is None, process.log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return outcome

    def waiting_workers(self):
        return [int(file.name.partition("-")[2]) for file in self.folder.glob("waiting-*")]

    def fits(self):
        log = self.folder / "fits"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def record(self, stage, model="searched", split=0):
        path = self.folder / f"outputs/{stage}/mine/{model}/split-{split}/record.json"
        return json.loads(path.read_text())

    def outcome(self):
        """All that must not depend on workers or interruptions: the trials and the test scores."""
        scores = pd.read_csv(self.folder / "outputs/report/scores.csv")
        trials = [
            (trial["params"], trial["state"], trial.get("validation_nll"))
            for split in scores["split"].unique()
            for trial in self.record("search", split=split)["trials"]
        ]
        return trials, scores[["model", "split", "nll", "crps"]].to_dict("records")

    def forget(self):
        for name in (".cache", "outputs"):
            shutil.rmtree(self.folder / name)
        (self.folder / "fits").unlink()

    def mlflow_runs(self, uri=None):
        """The comparison's runs and the trials' runs, deleted ones included."""
        from mlflow import MlflowClient
        from mlflow.entities import ViewType

        client = MlflowClient(uri or f"sqlite:///{self.folder}/mlflow.db")
        experiments = map(client.get_experiment_by_name, ("priorflow", "priorflow-trials"))
        return [client.search_runs([e.experiment_id], "", ViewType.ALL) for e in experiments]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "toy_method", raising=False)
    for variable in (*SETTINGS, "PRIORFLOW_OPTUNA_STORAGE", "PRIORFLOW_DATA_MIRROR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PRIORFLOW_WORKERS", "1")
    monkeypatch.setenv("TOY_FOLDER", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    project = Project(tmp_path)
    yield project
    sys.modules.pop("toy_method", None)
    for process in project.processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def closed_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def repository():
    return Path(__file__).parents[2]
