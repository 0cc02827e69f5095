"""Showing how far a fit has come."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from priorflow.cli.shell import say
from priorflow.progress import Progress as Check


@contextmanager
def showing_progress(on_check: Callable[[], None]) -> Iterator[Callable[[Check], None]]:
    """A bar on a terminal; in a log, a line for each fifth of the work."""
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    fifths_shown = set()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=None)

        def show(check: Check) -> None:
            on_check()
            text = f"Training, validation NLL {check.validation_loss:.3f}"
            if math.isnan(check.validation_loss):
                text = "Training on all the rows"
            bar.update(task, description=text, completed=check.step, total=check.total_steps)
            fifth = 5 * check.step // check.total_steps
            if not console.is_terminal and fifth not in fifths_shown:
                fifths_shown.add(fifth)
                say(f"{text}, step {check.step:,} of {check.total_steps:,}")

        yield show
        # Training may stop early, and not every member reports its steps.
        bar.update(task, description="Trained", completed=1, total=1)
