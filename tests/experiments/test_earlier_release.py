"""What the first release's pipeline stored opens whole. That release writes it, from git."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest

from experiments.fitting import load_method
from experiments.methods.columns import conform
from experiments.tuning import TrialStore

pytestmark = pytest.mark.integration

RELEASE = "d5abd4e"
# Runs under that release: the pipeline, and then each logged model's answers.
WRITE = """
import mlflow, pandas as pd
from experiments.__main__ import main

main(["run"])
mlflow.set_tracking_uri("sqlite:///mlflow.db")
rows = pd.read_csv("table.csv")[:8]
experiment = mlflow.get_experiment_by_name("priorflow").experiment_id
for model in mlflow.search_logged_models([experiment], output_format="list"):
    mlflow.pyfunc.load_model(model.model_uri).predict(rows).to_parquet(f"{model.name}.parquet")
"""


@pytest.fixture
def released_sources(repository, tmp_path_factory):
    command = ["git", "-C", str(repository), "archive", RELEASE, "packages", "experiments"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        pytest.skip("needs the git history")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(files.extractfile(member).read())
    return os.pathsep.join(map(str, [folder, *folder.glob("packages/*/src")]))


def test_its_cache_studies_runs_and_served_models_open(project, released_sources, monkeypatch):
    pytest.importorskip("zuko")
    table = project.table.assign(label=np.where(project.table["x"] > 0, "up", "down"))
    table.to_csv("table.csv", index=False)
    file = {"path": "table.csv", "splits": 1}
    project.params["datasets"] = {
        "mine": file | {"target": "y", "drop": ["label"], "models": ["ensemble", "linear"]},
        "labels": file | {"target": "label", "drop": ["y"], "models": ["ensemble"]},
        "rows": file | {"task": "density", "models": ["zuko"]},
    }
    project.params["models"] = {
        "ensemble": {"params": {"preset": "fast", "max_steps": 5}},
        "linear": {
            "method": "experiments.methods.linear:Linear",
            "search": {"trials": 3, "space": {"penalty": {"low": 0.1, "high": 10}}},
        },
        "zuko": {
            "method": "experiments.methods.zuko_nsf:ZukoNSF",
            "params": {"n_blocks": 1, "hidden_size": 8, "max_steps": 5},
        },
    }
    project.write_params()
    environment = os.environ | {"PYTHONPATH": released_sources}
    written = subprocess.run([sys.executable, "-c", WRITE], env=environment, capture_output=True)
    assert written.returncode == 0, written.stderr.decode()
    answers = {path.stem: pd.read_parquet(path) for path in Path().glob("*.parquet")}
    assert len(answers) == 4

    def assert_same(answer, name):
        pd.testing.assert_frame_equal(answer, answers[name], rtol=1e-4, check_dtype=False)

    for output in Path("outputs/train").glob("*/*/split-0/record.json"):
        entry = Path(".cache/cells", json.loads(output.read_text())["key"])
        method = load_method(json.loads((entry / "record.json").read_text()), entry / "model")
        X = conform(table[:8], method.problem.column_kinds)
        assert_same(method.prediction(X).to_frame(), "-".join(output.parts[2:4]))

    [study] = optuna.get_all_study_names("sqlite:///.cache/optuna.db")
    trials = project.record("search", "linear")["trials"]
    assert TrialStore().load(study) == dict(enumerate(trials))

    # The report stage finds the old runs by their keys, and logs none of them again.
    def stored():
        return [[run.to_dictionary() for run in runs] for runs in project.mlflow_runs()]

    before = stored()
    assert list(map(len, before)) == [4, 3]
    project.run("report")
    assert stored() == before
    project.run("register", "mine", "--model", "ensemble")

    # The stored wrappers run on today's modules here, since those are already imported.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    experiment = mlflow.get_experiment_by_name("priorflow").experiment_id
    models = mlflow.search_logged_models([experiment], output_format="list")
    uris = {model.name: model.model_uri for model in models} | {
        "mine-ensemble": "models:/mine@best"
    }
    assert uris.keys() == answers.keys()
    for name, uri in uris.items():
        assert_same(mlflow.pyfunc.load_model(uri).predict(table[:8]), name)
