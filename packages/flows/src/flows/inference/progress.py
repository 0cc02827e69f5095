"""One line on standard error that says how far a long job has come."""

import sys
import time

_SECONDS_BETWEEN_REDRAWS, _SECONDS_BETWEEN_LINES = 0.2, 10.0


class Progress:
    """`enabled=None` shows it at a terminal or in a notebook. A log gets a line now and then."""

    def __init__(self, title: str, enabled: bool | None) -> None:
        at_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._redraws = at_terminal or "ipykernel" in sys.modules
        self._enabled = self._redraws if enabled is None else enabled
        self._title, self._started = title, time.monotonic()
        self._due, self._width, self._latest = self._started, 0, ""

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._enabled and self._latest:
            self._write(end="\n")

    def show(self, state: str) -> None:
        self._latest = state
        if self._enabled and time.monotonic() >= self._due:
            self._write(end="" if self._redraws else "\n")

    def _write(self, end: str) -> None:
        now = time.monotonic()
        line = f"{self._title}: {self._latest} [{now - self._started:.0f} s]"
        if self._redraws:
            line, self._width = "\r" + line.ljust(self._width), len(line)
        print(line, end=end, file=sys.stderr, flush=True)
        self._due = now + (_SECONDS_BETWEEN_REDRAWS if self._redraws else _SECONDS_BETWEEN_LINES)
