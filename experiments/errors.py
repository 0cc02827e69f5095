import difflib
from collections.abc import Iterable


class PipelineError(Exception):
    """A problem that the user can mend. It is shown as one message, without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, and what was probably meant.

    >>> unknown("data set", "concret", ["concrete", "yacht"])
    "unknown data set 'concret'; did you mean 'concrete'?"
    """
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return f"unknown {kind} {name!r}; {hint}"
