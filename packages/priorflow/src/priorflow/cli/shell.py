"""What all commands share: the options for reading a file, messages, and one-line errors."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer
from typer import Option

Command = Callable[..., None]

_READING_OPTIONS: dict[str, Any] = {
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet to read.")],
    "no_header": Annotated[
        bool, Option("--no-header", help="There are no names: use column_1, column_2, ...")
    ],
    "header_row": Annotated[int | None, Option(min=1, help="The line that holds the names.")],
    "separator": Annotated[str | None, Option(help="A character, 'tab' or 'space'.")],
    "decimal": Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")],
    "date_order": Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="The order of the parts in 01/02/24.")
    ],
    "encoding": Annotated[str | None, Option(help="Such as cp1251 or shift_jis.")],
}


def table_command(app: typer.Typer) -> Callable[[Command], Command]:
    """Register a command, whose parameter `reading` stands for the options above, as a dict."""

    def register(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            reading = {name: arguments.pop(name) for name in _READING_OPTIONS}
            try:
                with warnings.catch_warnings():
                    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
                    command(**arguments, reading=reading)
            except (ValueError, OSError, FloatingPointError, MemoryError) as error:
                say(f"error: {_in_words(error)}")
                raise typer.Exit(1) from error

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if name == "no_header" else None,
                annotation=annotation,
            )
            for name, annotation in _READING_OPTIONS.items()
        ]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in [*own, *shared]}
        return app.command()(run)

    return register


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    return str(error) or "out of memory"


def say(message: str, *, aside: bool = True) -> None:
    """Print one line, with no control character from a user's file. Asides go to stderr."""
    typer.echo("".join(c if c.isprintable() else " " for c in message), err=aside)
