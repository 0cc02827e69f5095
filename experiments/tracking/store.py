"""Opening the MLflow store: mlflow.db in the checkout, or MLFLOW_TRACKING_URI."""

import gc
import logging
import os
import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import mlflow
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db.utils import _initialize_tables

from experiments import settings
from experiments.errors import PipelineError
from experiments.tracking.pages import NOTE_TAG
from priorflow.atomic import atomic_path

KEY_TAG = "priorflow.key"
_PATHS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # its own default retries for minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # else a server takes 16 processes and 3 GB
}


@contextmanager
def connect() -> Iterator[MlflowClient]:
    """A client, with this checkout's lock held, and MLflow's errors as one message."""
    _configure()
    settings.cache_folder().mkdir(parents=True, exist_ok=True)
    configured = settings.tracking_uri()
    uri = configured or _local_uri()
    with FileLock(settings.cache_folder() / "mlflow.lock"):
        try:
            with _local_store() if uri == _local_uri() else nullcontext():
                mlflow.set_tracking_uri(uri)
                yield MlflowClient(uri)
        except (MlflowException, sqlalchemy.exc.SQLAlchemyError, sqlite3.Error) as error:
            message = f"MLflow at {uri} failed: {str(error).splitlines()[0][:300]}"
            raise PipelineError(
                f"{re.sub(r'//[^/@ ]+@', '//', message)}. "  # no passwords in logs
                "The results are kept: the same command logs them once it works again"
            ) from None
        finally:
            # It writes to the environment; None undoes that.
            mlflow.set_tracking_uri(configured)  # type: ignore[arg-type]


def experiment_id(client: MlflowClient, name: str, note: str = "") -> str:
    experiment = client.get_experiment_by_name(name)
    artifacts = (
        (settings.checkout() / "mlruns").as_uri() if client.tracking_uri == _local_uri() else None
    )
    if experiment and artifacts and experiment.artifact_location != artifacts:
        follow_move(client)
        experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    if experiment and artifacts and experiment.artifact_location != artifacts:
        # The store has moved without its artifacts, so its runs are logged again.
        client.rename_experiment(experiment.experiment_id, f"{name}-{experiment.experiment_id}")
    elif experiment:
        if note and NOTE_TAG not in experiment.tags:
            client.set_experiment_tag(experiment.experiment_id, NOTE_TAG, note)
        return experiment.experiment_id
    tags = {"mlflow.experimentKind": "custom_model_development"}
    tags |= {NOTE_TAG: note} if note else {}
    return client.create_experiment(name, artifacts, tags)


def has_store() -> bool:
    return settings.tracking_uri() not in (None, _local_uri()) or _local_file().exists()


def follow_move(client: MlflowClient) -> None:
    """MLflow keeps absolute paths. If mlruns has moved with the checkout, point them at it."""
    folder = settings.checkout() / "mlruns"
    if client.tracking_uri != _local_uri() or not folder.is_dir():
        return
    with closing(sqlite3.connect(_local_file(), timeout=60)) as database, database:
        runs = database.execute("SELECT run_uuid, artifact_uri FROM runs").fetchall()
        homes = {
            uri.removesuffix(f"/{run}/artifacts") for run, uri in runs if (folder / run).is_dir()
        }
        for old in {home for home in homes if home.endswith("/mlruns")} - {folder.as_uri()}:
            for table, column in _PATHS.items():
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": folder.as_uri()},
                )


def server_command(port: int, *options: str) -> list[str]:
    _configure()
    address = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    return [sys.executable, "-m", "mlflow", "server", *address, *options]


def _configure() -> None:
    for variable, value in _DEFAULTS.items():
        os.environ.setdefault(variable, value)
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)


def _local_file() -> Path:
    return settings.checkout() / "mlflow.db"


def _local_uri() -> str:
    return f"sqlite:///{_local_file()}"


@contextmanager
def _local_store() -> Iterator[None]:
    """MLflow commits five times for a trial. With a write-ahead log, none waits for the disk.

    A power cut can then undo the last commits, but not harm the file, and they are logged again.
    """

    def relax(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous=NORMAL")

    if not _local_file().exists():
        _create(_local_file())
    with closing(sqlite3.connect(_local_file(), timeout=60)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        sqlalchemy.event.listen(sqlalchemy.Engine, "connect", relax)
        try:
            yield
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "connect", relax)
        # Move the log into the file, which can then be copied alone. MLflow leaves unread
        # cursors behind, and until they are collected they hold that back.
        gc.collect()
        database.execute("PRAGMA wal_checkpoint")


def _create(path: Path) -> None:
    """Made under another name, since a kill during creation leaves a file that never opens."""
    for ending in ("wal", "shm"):  # those of a deleted store would be replayed into this one
        Path(f"{path}-{ending}").unlink(missing_ok=True)
    with atomic_path(path) as temporary:
        engine = sqlalchemy.create_engine(f"sqlite:///{temporary}")
        sqlalchemy.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous=0"))
        _initialize_tables(engine)
        engine.dispose()
