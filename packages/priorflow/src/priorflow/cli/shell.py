"""What all commands share: the options for reading a file, messages, and one-line errors."""

import gc
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import typer
from typer.core import TyperCommand

from priorflow.io.options import ReadingOptions


class TableCommand(TyperCommand):
    """A command that also takes the `ReadingOptions`, which it finds as a dict in `context.obj`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        reading = typer.Typer(add_completion=False)
        reading.command()(ReadingOptions)
        self.params += typer.main.get_command(reading).params

    def invoke(self, context: Any) -> None:
        context.obj = {each.name: context.params.pop(each.name) for each in fields(ReadingOptions)}
        said: set[str] = set()

        def say_once(message: Warning | str, *_: Any, **__: Any) -> None:
            if str(message) not in said:
                said.add(str(message))
                say(f"warning: {message}")

        try:
            with warnings.catch_warnings():
                warnings.showwarning = say_once
                super().invoke(context)
        except (ValueError, OSError, FloatingPointError, MemoryError, ModuleNotFoundError) as error:
            say(f"error: {_in_words(error)}")
            raise typer.Exit(1) from error


def end_start_up() -> None:
    """Turn on the garbage collector, which `main` keeps from walking the libraries as they load."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    return str(error) or "out of memory"


def say_table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(_printable, header), box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns:
        column.overflow = "fold"  # a number that is cut short would be a wrong one
    for row in rows:
        table.add_row(*map(_printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"note: {note}")


def say(message: str, *, aside: bool = True) -> None:
    """Print one line, with no control character from a user's file. Asides go to stderr."""
    typer.echo(_printable(message), err=aside)
