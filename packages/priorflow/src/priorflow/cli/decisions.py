"""Reading the options on which decisions rest: `--monotonic` and `--cost`."""

from collections.abc import Callable
from typing import Any

from priorflow.io.errors import InputError, quoted

_SIGNS = {"1": 1, "+1": 1, "up": 1, "-1": -1, "down": -1}


def read_monotonic(texts: list[str] | None) -> dict[str, int] | None:
    """
    >>> read_monotonic(["income=down", "debt=1"])
    {'income': -1, 'debt': 1}
    """
    return _pairs(
        texts, lambda text: _SIGNS[text.lower()], "--monotonic", "COLUMN=up or COLUMN=down"
    )


def read_costs(texts: list[str] | None) -> dict[str, float] | None:
    return _pairs(texts, float, "--cost", "CLASS=COST, such as fraud=20")


def _pairs(texts: list[str] | None, read: Callable[[str], Any], flag: str, form: str) -> Any:
    pairs: dict[str, Any] = {}
    for text in texts or ():
        try:
            name, spelled = text.rsplit("=", 1)
            value = read(spelled.strip())
        except (KeyError, ValueError):
            raise InputError(f"{flag} takes {form}; got {quoted(text)}") from None
        if pairs.setdefault(name, value) is not value:
            raise InputError(f"{flag} names {quoted(name)} twice")
    return pairs or None
