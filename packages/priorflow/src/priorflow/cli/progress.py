"""Showing how far a fit has come, and how long it has to go."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeElapsedColumn
from rich.text import Text

from priorflow.cli.shell import say
from priorflow.progress import Progress as Check


def time_left(elapsed: float, expected: float | None, budget: float | None) -> str:
    """In words. All are seconds from the start; the networks are `expected` to end then.

    Only the networks count their steps, so only a budget tells when the whole fit ends.

    >>> time_left(10, 100, None), time_left(10, 100, 30), time_left(10, None, None)
    ('about 0:01:30 left for the networks', 'up to 0:00:20 left', '')
    """
    if budget is not None:
        return f"up to {timedelta(seconds=math.ceil(budget - elapsed))} left" * (elapsed < budget)
    if expected is None or expected <= elapsed:
        return ""
    return f"about {timedelta(seconds=math.ceil(expected - elapsed))} left for the networks"


class _TimeLeftColumn(ProgressColumn):
    """It counts down between checks, which may be minutes apart."""

    def render(self, task: Task) -> Text:
        return Text("" if task.finished else time_left(task.elapsed or 0.0, **task.fields))


@contextmanager
def showing_progress(
    on_check: Callable[[], None], budget: float | None
) -> Iterator[Callable[[Check], None]]:
    """A bar on a terminal; in a log, a line for each fifth of the work."""
    console, fifths_shown = Console(stderr=True), set()
    columns = ("{task.description}", BarColumn(12), TimeElapsedColumn(), _TimeLeftColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=None, expected=None, budget=budget)

        def show(check: Check) -> None:
            on_check()
            text = f"Training, validation NLL {check.validation_loss:.3f}"
            if math.isnan(check.validation_loss):
                text = "Training on all the rows"
            share = check.step / check.total_steps
            # Other members may follow the networks, so the bar must not count as finished yet.
            bar.update(
                task,
                description=text if share < 1 else "Training and stacking",
                completed=min(share, 0.95),
                total=1,
                expected=(bar.tasks[0].elapsed or 0.0) / share if share else None,
                refresh=True,
            )
            if not console.is_terminal and int(5 * share) not in fifths_shown:
                fifths_shown.add(int(5 * share))
                say(f"{text}, step {check.step:,} of {check.total_steps:,}")

        yield show
        bar.update(task, description="Trained", completed=1, total=1)
