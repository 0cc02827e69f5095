"""Logging to MLflow while a stage is still at work."""

import time

from experiments.engine.cache import Record
from experiments.engine.imports import long_lived
from experiments.errors import PipelineError
from experiments.study import Cell, Study

_SECONDS_BETWEEN_WRITES = 4


class LiveLog:
    """Finished trials and fits, written a few at a time.

    Nothing depends on it: whatever it misses, the report stage logs from the outputs.
    """

    def __init__(self, study: Study) -> None:
        self._study, self._is_on = study, study.tracked
        self._waiting: list[tuple[Cell, Record]] = []
        self._next_write = 0.0

    def add(self, cell: Cell, record: Record) -> None:
        """`record` is a trial's, or the final fit's."""
        # A search that only other models inherit from has no run.
        if self._is_on and cell.name in self._study.config.datasets[cell.dataset].models:
            self._waiting.append((cell, record))

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write:
            self.write()

    def write(self) -> None:
        if not self._waiting:
            return
        with long_lived():
            from experiments.tracking.runs import log_progress

        waiting, self._waiting = self._waiting, []
        try:
            log_progress(self._study, waiting)
        except PipelineError as error:
            self._is_on = False
            print(f"warning: {error}", flush=True)
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
