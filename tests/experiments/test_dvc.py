"""The pipeline under DVC, in a git repository of its own."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True)


def test_dvc_follows_a_users_files_and_shares_the_results(
    project, repository, tmp_path_factory, monkeypatch
):
    def dvc(*arguments):
        return project.call(*arguments, module="dvc")

    def status():
        return json.loads(dvc("status", "--json").splitlines()[-1])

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
    git("init", "-q")
    Path(".git/info/exclude").write_text("fits\n*.log\n")
    dvc("status", "-q", "data.dvc")
    dvc("remote", "add", "--default", "store", str(tmp_path_factory.mktemp("remote")))
    project.call("link")
    git("add", ".")
    git("commit", "-qm", "Start")

    dvc("repro")
    assert len(project.fits()) == 2 + 2
    assert status() == {}
    assert {run.data.tags["mlflow.source.git.dirty"] for run in project.mlflow_runs()[0]} == {
        "false"
    }
    assert "mine.plain.test_nll" in dvc("metrics", "show")
    dvc("plots", "show")
    page = Path("dvc_plots/index.html").read_text()
    assert all(part in page for part in ("comparison.png", "pit.png", "mine/searched"))
    git("add", "dvc.lock")
    git("commit", "-qm", "Run")
    dvc("push")

    for name in ("table.csv", "toy_method.py"):
        Path(name).write_text(Path(name).read_text() + "\n")
    assert status()["prepare"] == [
        {"changed deps": {"table.csv": "modified", "toy_method.py": "modified"}}
    ]

    clone = tmp_path_factory.mktemp("clone")
    git("clone", "-q", ".", str(clone))
    monkeypatch.chdir(clone)
    for setting in (("user.name", "test"), ("user.email", "test@example.com")):
        git("config", *setting)
    assert not Path("table.csv").exists()
    dvc("pull")
    assert status() == {}
    dvc("exp", "run", "-S", "models.plain.params.shift=0.25", "--name", "shifted")
    assert [fit["shift"] for fit in project.fits()[4:]] == [0.25]
    runs, trials = project.mlflow_runs(f"sqlite:///{clone}/mlflow.db")
    assert [run.data.tags["dvc_experiment"] for run in runs] == ["shifted"] * 2
    assert len(trials) == 2


def test_a_plain_dvc_repro_links_a_new_file_itself(project, repository, monkeypatch):
    shutil.copy(repository / "dvc.yaml", "dvc.yaml")
    git("init", "-q")
    git("add", "table.csv")
    monkeypatch.setenv("DVC_STAGE", "prepare")
    project.run("prepare")
    added = "      - experiments\n      - table.csv\n      - toy_method.py\n"
    original = (repository / "dvc.yaml").read_text()
    assert Path("dvc.yaml").read_text() == original.replace("      - experiments\n", added)
    assert not Path("table.csv.dvc").exists()  # git keeps it
