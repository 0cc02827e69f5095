"""The pipeline against real Dask, PostgreSQL and MLflow servers."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from experiments.engine.cluster import local_cluster, postgres_programs
from experiments.tuning import TrialStore

pytest.importorskip("distributed")
psycopg = pytest.importorskip("psycopg")


@pytest.mark.integration
@pytest.mark.skipif(not postgres_programs(), reason="needs PostgreSQL's server")
def test_a_cluster_survives_a_killed_worker_and_agrees_with_one_process(
    project, monkeypatch, capsys
):
    project.run()
    alone = project.outcome()
    project.forget()
    monkeypatch.setenv("PRIORFLOW_WORKERS", "2")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)  # under root, PostgreSQL runs as another user
        with local_cluster(Path(folder)) as variables:
            Path("hold").write_text("search 5")
            driver = project.spawn("run", env=variables)
            worker = project.wait_for(project.waiting_workers, driver)[0]
            os.kill(worker, signal.SIGKILL)
            Path("hold").unlink()
            assert driver.wait(600) == 0, driver.log.read_text()
            assert worker != driver.pid
            assert project.outcome() == alone

            # A colleague, with a checkout of their own, finds the trials and the runs.
            project.forget()
            for variable, value in variables.items():
                monkeypatch.setenv(variable, value)
            assert {fit["stage"] for fit in project.run(tracked=True)} == {"train"}
            store = TrialStore()
            with psycopg.connect(variables["PRIORFLOW_OPTUNA_STORAGE"]) as database:
                assert database.execute("select count(*) from trials").fetchone() == (12,)
                [study] = database.execute("select min(study_name) from studies").fetchone()
                trials = store.load(study)
                # The server drops the idle connection, as a firewall would during a long trial.
                database.execute(
                    "select pg_terminate_backend(pid, 60000) from pg_stat_activity "
                    "where datname = current_database() and pid <> pg_backend_pid()"
                )
            assert store.load(study) == trials != {}
            runs, trials = project.mlflow_runs(variables["MLFLOW_TRACKING_URI"])
            assert [run.info.status for run in runs] == ["FINISHED"] * 2
            ends = ["KILLED" if state == "pruned" else "FINISHED" for _, state, _ in alone[0]]
            assert sorted(trial.info.status for trial in trials) == sorted(ends)
            project.run("ui")
            address = (
                f"{variables['MLFLOW_TRACKING_URI']}/#/experiments/{runs[0].info.experiment_id}/"
            )
            assert address in capsys.readouterr().out
            assert list(Path(folder).glob("artifacts/**/MLmodel"))
    assert not Path("mlflow.db").exists()


@pytest.mark.parametrize("scheme", ["postgresql", "postgres"])
def test_an_unreachable_service_is_named(project, monkeypatch, closed_port, scheme):
    with monkeypatch.context() as patch:
        url = f"{scheme}://me:secret@127.0.0.1:{closed_port}/optuna"
        patch.setenv("PRIORFLOW_OPTUNA_STORAGE", url)
        message = project.error()
    assert "cannot use Optuna's storage" in message
    assert "secret" not in message
    monkeypatch.setenv("PRIORFLOW_SCHEDULER", f"tcp://127.0.0.1:{closed_port}")
    with pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "1s"}):
        assert "cannot reach the Dask scheduler" in project.error()
