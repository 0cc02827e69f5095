"""Refusals, and the limits of size past which a file is refused."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

LIMITS = {
    "bytes": 2_000_000_000,
    "rows": 5_000_000,
    "columns": 5_000,
    "cells": 200_000_000,
    "classes": 1_000,
}
RECOMPUTE = "open the workbook in a spreadsheet program, and save it"


class InputError(ValueError):
    """A fault in a user's file or options. The message is one line that says where it is."""


def check_limit(where: object, count: int, unit: str) -> None:
    if count > LIMITS[unit]:
        raise InputError(f"{where}: {count:,} {unit} are past the limit of {LIMITS[unit]:,}")


def check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{option} must be one of {listed(choices)}; got {quoted(value)}")


@contextmanager
def unreadable_as(path: object, kind: str) -> Iterator[None]:
    """A damaged file makes the libraries raise nearly anything, and warn of styles they drop."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"({quoted(error, 200)}); it may be cut off or locked with a password"
        raise InputError(f"{path}: cannot be read as {kind} {cause}") from error


def quoted(value: object, most: int = 80) -> str:
    """A user's text on one short line, with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= most else text[: most - 1] + "…")


def listed(values: Iterable[object], most: int = 20) -> str:
    texts = [quoted(value) for value in values]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
