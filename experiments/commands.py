"""What the command lines of the pipeline, the simulation study and the benchmarks share."""

from collections.abc import Callable, Collection
from typing import Any

import typer
from typer.core import TyperCommand


class ListCommand(TyperCommand):
    """A command that reads `--models a b` as `--models a --models b`."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        takes_lists = {flag for option in self.params if option.multiple for flag in option.opts}
        spelled_out: list[str] = []
        flag = None
        for argument in arguments:
            if argument.startswith("-"):
                flag = argument
            elif flag in takes_lists and spelled_out[-1] != flag:
                spelled_out.append(flag)
            spelled_out.append(argument)
        return super().parse_args(context, spelled_out)


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run_script(function: Callable[..., None], description: str | None) -> None:
    """Call `function` with the command line's arguments. The help keeps the description's lines."""
    paragraphs = (description or "").split("\n\n")
    app = new_app()
    app.command(cls=ListCommand, help="\n\n".join(f"\b\n{each}" for each in paragraphs))(function)
    app()


def one_of(choices: Collection[str]) -> dict[str, Any]:
    """The keywords of an option or argument whose values must be among `choices`."""

    def choice(value: str) -> str:
        if value not in choices:
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(choices)}")
        return value

    return {"parser": choice, "metavar": "|".join(choices)}
