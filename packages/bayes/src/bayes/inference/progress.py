"""A progress bar on standard error."""

import sys
import time

_WIDTH = 30
_SECONDS_BETWEEN_DRAWINGS = 0.2


class Progress:
    """`is_shown=None` shows it in a terminal or a notebook, and not in a log file."""

    def __init__(self, label: str, total: int, is_shown: bool | None) -> None:
        if is_shown is None:
            is_shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.label, self.total, self.is_shown, self.done = label, max(total, 1), is_shown, 0
        self.started = self.drawn = time.monotonic()

    def advance(self) -> None:
        self.done += 1
        if self.is_shown and time.monotonic() - self.drawn > _SECONDS_BETWEEN_DRAWINGS:
            self._draw(min(self.done / self.total, 0.99), end="")

    def finish(self) -> None:
        if self.is_shown:
            self._draw(1.0, end="\n")

    def _draw(self, share: float, end: str) -> None:
        self.drawn = time.monotonic()
        bar = ("#" * int(share * _WIDTH)).ljust(_WIDTH)
        line = f"\r{self.label} |{bar}| {share:4.0%}, {self.drawn - self.started:.0f} s"
        print(line, end=end, file=sys.stderr, flush=True)
