"""Run tasks in this process, on local cores or on a Dask cluster, with one interface."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack
from typing import Any

from rich import progress
from rich.console import Console

from experiments import settings
from experiments.errors import PipelineError

Call = Callable[[], Any]
_SECONDS_BETWEEN_CHECKS = 5


class Workers:
    """A queue of tasks whose results are handed, one at a time, to callbacks in this process.

    Only this process writes anything, so workers need no database and no shared disk.
    """

    def __init__(
        self, stage: str, pool: Executor | None, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """`meanwhile` is called every few seconds or sooner, once the workers have their tasks."""
        self._stage, self._pool, self._meanwhile = stage, pool, meanwhile
        self._backlog: deque[tuple[Callable[[], Call], Callable[[Any], str]]] = deque()
        self._client: Any = None

    def add(self, make_call: Callable[[], Call], finish: Callable[[Any], str]) -> None:
        """Queue a task. `make_call` loads its data, just in time, and returns a picklable call.

        `finish` stores the result and returns a line for the log. It may add more tasks.
        """
        self._backlog.append((make_call, finish))

    def run(self, total: int | None = None) -> None:
        """Work until the queue is empty. `total` counts the tasks that callbacks will add, too."""
        if not self._backlog:
            print(f"{self._stage}: nothing new to compute", flush=True)
            return
        total = total or len(self._backlog)
        with ExitStack() as stack:
            executor = self._start(stack)
            bar = stack.enter_context(_progress_bar())
            row = bar.add_task(self._stage, total=total)
            running: dict[Future[Any], Callable[[Any], str]] = {}
            n_done = 0
            while self._backlog or running:
                while self._backlog and len(running) < self._capacity():
                    make_call, finish = self._backlog.popleft()
                    running[_submit(executor, make_call())] = finish
                self._meanwhile()
                done, _ = wait(running, _SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED)
                # Successes first, so that none is lost to a neighbour's error.
                for future in sorted(done, key=lambda f: f.cancelled() or bool(f.exception())):
                    line = running.pop(future)(self._result(future))
                    n_done += 1
                    bar.advance(row)
                    print(f"{self._stage} {n_done}/{total}  {line}", flush=True)

    def _start(self, stack: ExitStack) -> Executor:
        if address := settings.dask_scheduler():
            self._client = stack.enter_context(_connect(address))
            return self._client.get_executor(pure=False)
        return self._pool or InThisProcess()

    def _capacity(self) -> int:
        """Enough tasks in flight to keep every worker busy, and few enough to bound memory."""
        if self._client is not None:
            return 2 * max(1, self._client.scheduler_info()["total_threads"])
        return 2 * settings.worker_count() if self._pool else 1

    def _result(self, future: Future[Any]) -> Any:
        error = None if future.cancelled() else future.exception()
        lost_worker = isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"
        if future.cancelled() or lost_worker:
            raise PipelineError(
                f"{self._stage}: lost the workers (killed, out of memory or disconnected). "
                "Finished work is kept: run the same command again"
            )
        return future.result()


def _submit(executor: Executor, call: Call) -> Future[Any]:
    """A pool that has lost a worker refuses new tasks: fail them like those that it was running."""
    try:
        return executor.submit(call)
    except BrokenExecutor as error:
        refused: Future[Any] = Future()
        refused.set_exception(error)
        return refused


class InThisProcess(Executor):
    def submit(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(call(*args, **kwargs))
        return future


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise PipelineError(
            "PRIORFLOW_SCHEDULER needs Dask: pip install -e './experiments[cluster]'"
        ) from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PipelineError(f"cannot reach the Dask scheduler at {address}: {error}") from None


def _progress_bar() -> progress.Progress:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=1,
    )
