"""What each release's pipeline stored opens whole.

Each archive is a folder in which that release ran its pipeline, by fixtures/write_store.py: the
table, params.yaml, the outputs, the cache with Optuna's study, mlflow.db, mlruns, and in `answers`
what each logged model said of the table's first rows. Never write one again.
"""

import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest

from experiments.fitting import load_method
from experiments.methods.columns import conform
from experiments.methods.predictions import prediction_of
from experiments.tuning import TrialStore

N_MODELS = {"d5abd4e": 4, "3bd8b66": 5}
WRITTEN_IN = "/tmp/frozen-store"
# As a server does, in a process that has imported none of today's code.
SERVE = """
import sys, mlflow, pandas as pd

mlflow.set_tracking_uri("sqlite:///mlflow.db")
experiment = mlflow.get_experiment_by_name("priorflow").experiment_id
models = mlflow.search_logged_models([experiment], output_format="list")
uris = {model.name: model.model_uri for model in models} | {"mine-ensemble": "models:/mine@best"}
for name, uri in uris.items():
    answer = mlflow.pyfunc.load_model(uri).predict(pd.read_csv("table.csv")[:8])
    answer.to_json(f"served-{name}.json", orient="records")
for package in ("priorflow", "experiments"):
    assert "mlruns" in sys.modules[package].__file__
"""


@pytest.fixture(params=N_MODELS)
def answers(request, project):
    """Unpacks a release's store into the project, and gives its models' answers by name."""
    pytest.importorskip("zuko")
    with tarfile.open(Path(__file__).parent / f"fixtures/store-{request.param}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(member.name).parent.mkdir(parents=True, exist_ok=True)
            Path(member.name).write_bytes(archive.extractfile(member).read())
    project.params = json.loads(Path("params.yaml").read_text())
    move_artifacts(project.folder)
    found = {path.stem: pd.read_json(path) for path in Path("answers").iterdir()}
    assert len(found) == N_MODELS[request.param]
    return found


def move_artifacts(folder):
    """MLflow stores absolute paths, which for a user would not have changed."""
    paths = {
        "experiments": "artifact_location",
        "runs": "artifact_uri",
        "logged_models": "artifact_location",
    }
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        for table, column in paths.items():
            update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(update, (WRITTEN_IN, str(folder)))


def assert_same(answer, expected):
    pd.testing.assert_frame_equal(answer, expected, rtol=1e-4, check_dtype=False)


def test_its_cached_fits_give_their_answers_and_its_study_opens(project, answers):
    rows = pd.read_csv("table.csv")[:8]
    for output in Path("outputs/train").glob("*/*/split-0/record.json"):
        entry = Path(".cache/cells", json.loads(output.read_text())["key"])
        method = load_method(json.loads((entry / "record.json").read_text()), entry / "model")
        X = conform(rows, method.problem.column_kinds)
        expected = answers.pop("-".join(output.parts[2:4]))
        if "unfamiliar" in expected:
            assert method.is_unfamiliar(X).tolist() == expected.pop("unfamiliar").tolist()
        assert_same(prediction_of(method, X).to_frame(), expected)
    assert not answers

    [study] = optuna.get_all_study_names("sqlite:///.cache/optuna.db")
    trials = project.record("search", "linear")["trials"]
    assert TrialStore().load(study) == dict(enumerate(trials))


@pytest.mark.integration
def test_its_runs_are_kept_and_its_models_registered_and_served(project, answers):
    def stored():
        return [[run.to_dictionary() for run in runs] for runs in project.mlflow_runs()]

    # The report stage finds the old runs by their keys, and logs none of them again.
    before = stored()
    assert list(map(len, before)) == [len(answers), 3]
    project.run("report")
    assert stored() == before
    project.run("register", "mine", "--model", "ensemble")

    served = subprocess.run([sys.executable, "-c", SERVE], capture_output=True, text=True)
    assert served.returncode == 0, served.stderr
    for name, expected in answers.items():
        assert_same(pd.read_json(f"served-{name}.json"), expected)
