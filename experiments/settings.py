"""Where things are kept and run. These come from the environment, and change no result."""

import os
from pathlib import Path

import joblib

from experiments.errors import PipelineError


def checkout() -> Path:
    """The main checkout, also while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT") or ".").resolve()


def cache_folder() -> Path:
    return Path(os.environ.get("PRIORFLOW_CACHE") or checkout() / ".cache").resolve()


def data_mirror() -> Path | None:
    folder = os.environ.get("PRIORFLOW_DATA_MIRROR")
    return Path(folder) if folder else None


def worker_count() -> int:
    """Local worker processes. Each takes about 0.5 GB, hence the cap on the default."""
    count = os.environ.get("PRIORFLOW_WORKERS")
    if not count:
        return min(joblib.cpu_count(), 8)
    if not count.isdecimal() or int(count) < 1:
        raise PipelineError(f"PRIORFLOW_WORKERS must be a whole number from 1; got {count!r}")
    return int(count)


def dask_scheduler() -> str | None:
    return os.environ.get("PRIORFLOW_SCHEDULER") or None


def optuna_storage() -> str | None:
    return os.environ.get("PRIORFLOW_OPTUNA_STORAGE") or None


def tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None
