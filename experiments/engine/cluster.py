"""Dask, PostgreSQL and an MLflow server on this machine, for trying the scaled-out pipeline."""

import contextlib
import os
import pwd
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import settings
from experiments.errors import PipelineError
from experiments.tracking.store import server_command

_STARTUP_SECONDS = 300
_SHUTDOWN_SECONDS = 20


def serve(folder: Path | None) -> None:
    """Run the servers until Ctrl-C. Their data stays in `folder` for the next start."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = (folder or _default_folder()).resolve()
    with contextlib.suppress(KeyboardInterrupt), local_cluster(folder) as variables:
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items())
        (folder / "env").touch(mode=0o600)
        (folder / "env").write_text(exports)
        print(f"MLflow is at {variables['MLFLOW_TRACKING_URI']}. In another shell:\n")
        print(f"    . {shlex.quote(str(folder / 'env'))} && make experiment\n", flush=True)
        signal.pause()


@contextlib.contextmanager
def local_cluster(folder: Path) -> Iterator[dict[str, str]]:
    """Start the servers on free loopback ports, and yield the variables that point at them."""
    try:
        import psycopg
    except ImportError:
        raise PipelineError("this needs: pip install -e './experiments[cluster]'") from None
    folder.mkdir(parents=True, exist_ok=True)
    database_port, dask_port, mlflow_port = _free_ports(3)
    scheduler = f"tcp://127.0.0.1:{dask_port}"
    dask = [sys.executable, "-m", "dask"]
    with contextlib.ExitStack() as stack:

        def start(name: str, command: list[str], port: int | None, **options: Any) -> None:
            print(f"starting {name}", flush=True)
            stack.enter_context(_running(command, folder / f"{name}.log", port, **options))

        postgres, account, password = _prepare_postgres(folder / "postgres")
        start("postgres", [*postgres, "-p", str(database_port)], database_port, **account)
        server = f"priorflow:{password}@127.0.0.1:{database_port}"
        with psycopg.connect(f"postgresql://{server}/postgres", autocommit=True) as connection:
            for database in ("optuna", "mlflow"):
                with contextlib.suppress(psycopg.errors.DuplicateDatabase):
                    connection.execute(f"CREATE DATABASE {database}")

        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        # Dask's profiler and frequent ticks would take CPU from the fits.
        quiet = os.environ | {
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
        }
        start(
            "scheduler",
            [*dask, "scheduler", "--port", str(dask_port), *local],
            dask_port,
            env=quiet,
        )
        size = ["--nworkers", str(settings.worker_count()), "--nthreads", "1"]
        start("workers", [*dask, "worker", scheduler, *size, *local], None, env=quiet)
        store = f"postgresql+psycopg://{server}/mlflow"
        artifacts = ["--artifacts-destination", str(folder / "artifacts")]
        # In the environment, where other users cannot read the password.
        environment = {"MLFLOW_BACKEND_STORE_URI": store}
        command = server_command(mlflow_port, *artifacts)
        start("mlflow", command, mlflow_port, env=os.environ | environment)
        yield {
            "PRIORFLOW_SCHEDULER": scheduler,
            "PRIORFLOW_OPTUNA_STORAGE": f"postgresql://{server}/optuna",
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow_port}",
        }


def postgres_programs() -> Path | None:
    """Debian keeps them off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def _default_folder() -> Path:
    if os.geteuid() == 0:  # PostgreSQL then runs as another user, who may not reach the checkout
        folder = Path(tempfile.mkdtemp(prefix="priorflow-cluster-"))
        folder.chmod(0o711)
        return folder
    return settings.cache_folder() / "cluster"


def _prepare_postgres(data: Path) -> tuple[list[str], dict[str, Any], str]:
    """The server's command, the account to run it under, and the password."""
    programs = postgres_programs()
    if programs is None or not (programs / "initdb").exists():
        raise PipelineError(
            "PostgreSQL's server is not installed: `apt install postgresql`, "
            "or put conda-forge's `postgresql` on the PATH"
        )
    account: dict[str, Any] = {}
    if os.geteuid() == 0:  # it refuses to run as root
        group = pwd.getpwnam("nobody").pw_gid
        account = {"user": "nobody", "group": group, "extra_groups": [], "cwd": "/"}
    password_file = data.with_name("password")
    if not (data / "PG_VERSION").exists():
        data.mkdir(mode=0o700, exist_ok=True)
        password_file.touch(mode=0o600)
        password_file.write_text(secrets.token_hex(16))
        for path in (data, password_file) if account else ():
            shutil.chown(path, account["user"])
        initdb = [str(programs / "initdb"), f"--pgdata={data}", "--encoding=UTF8"]
        initdb += ["--username=priorflow", "--auth=scram-sha-256", f"--pwfile={password_file}"]
        done = subprocess.run(initdb, capture_output=True, text=True, **account)
        if done.returncode:
            raise PipelineError(f"initdb failed: {done.stderr.strip()}")
    command = [str(programs / "postgres"), "-D", str(data), "-h", "127.0.0.1", "-k", ""]
    return command, account, password_file.read_text()


@contextlib.contextmanager
def _running(command: list[str], log: Path, port: int | None, **options: Any) -> Iterator[None]:
    """A server in a process group of its own, since its children outlive a signal to it alone."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        deadline = time.monotonic() + _STARTUP_SECONDS
        while port and not _is_ready(port, log):
            if process.poll() is not None or time.monotonic() > deadline:
                raise PipelineError(f"{log.stem} did not start: see {log}")
            time.sleep(0.2)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_SHUTDOWN_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_ready(port: int, log: Path) -> bool:
    if log.stem == "postgres":  # it listens before it accepts
        probe = str((postgres_programs() or Path()) / "pg_isready")
        return subprocess.run([probe, "-q", "--host=127.0.0.1", f"--port={port}"]).returncode == 0
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]
