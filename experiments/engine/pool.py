"""The local worker processes."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from experiments import settings


@contextmanager
def local_pool(for_fits: bool) -> Iterator[Executor | None]:
    """Worker processes for all of a command's stages. They start with the first task.

    With one worker there is no pool: this process does the work.
    """
    if settings.worker_count() == 1 or settings.dask_scheduler():
        yield None
        return
    # On macOS, forking is unsafe once torch has loaded the system's frameworks.
    forks = for_fits and sys.platform == "linux"
    if forks:
        from multiprocessing import forkserver

        # It imports torch now, while this process is still finding out what there is to do.
        forkserver.set_forkserver_preload(["experiments.engine.preloaded"])
        forkserver.ensure_running()
    context = multiprocessing.get_context("forkserver" if forks else "spawn")
    pool = ProcessPoolExecutor(settings.worker_count(), context, initializer=_start_worker)
    try:
        yield pool
    finally:
        # After an error or Ctrl-C, do not wait for fits whose results nobody will store.
        for process in pool._processes.values():
            process.kill()
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    os.nice(5)  # the driver's work is serial, so it must not wait for a core
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Without this, a worker outlives a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
