"""What `fit` has to say about a table, from the estimator and from the advice, each thing once."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from priorflow.cli.advice import Advice
from priorflow.cli.shell import say

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LEFT_OUT = re.compile(r"(left out of the model \(.*?\)): (.*)")
_IDLE_KEYWORD = re.compile(r"\w+=.* has no effect: ")
_FLAGS = {
    **{name: name for name in ("preset", "model", "support", "grid", "conformal", "device")},
    **{"max_steps": "max-steps", "random_state": "seed"},
}


@contextmanager
def fit_warnings(advice: Iterable[Advice], unit: str) -> Iterator[Callable[[], None]]:
    """Print a fit's warnings in the command line's terms. Rows are called `unit`s.

    The advice waits for the yielded function, or for the end: by the first training step, the
    estimator has said which columns it leaves out, and the two are then told as one.
    """
    waiting, left_out = list(advice), set()
    advised = {repr(each.column) for each in waiting}

    def give_advice() -> None:
        while waiting:
            each = waiting.pop(0)
            say(f"warning: {each.in_words(is_left_out=repr(each.column) in left_out)}")

    def retell(message: Warning | str, *place: object) -> None:
        text = str(message)
        if match := _LEFT_OUT.fullmatch(text):
            names = re.findall(_QUOTED, match[2])
            left_out.update(names)
            if not (others := [name for name in names if name not in advised]):
                return
            text = f"{match[1]}: {', '.join(others)}"
        show(in_our_terms(text, unit), *place)  # type: ignore[arg-type]

    with warnings.catch_warnings():
        show, warnings.showwarning = warnings.showwarning, retell  # type: ignore[assignment]
        try:
            yield give_advice
        finally:
            give_advice()


def in_our_terms(message: str, unit: str) -> str:
    """The estimators speak of keywords and of rows. A user's own text, in quotes, is left alone.

    >>> in_our_terms("preset='fast' has no effect: for model='wide' it only sets max_steps", "line")
    '--preset fast has no effect: for --model wide it only sets --max-steps'
    >>> in_our_terms("the target 'in row 1' is 999 in row 7", "line")
    "the target 'in row 1' is 999 in line 7"
    """
    if _IDLE_KEYWORD.match(message):
        keyword = rf"\b({'|'.join(_FLAGS)})=(?:'(.*?)'|([\w.]+))|\b(max_steps|random_state)\b"
        return re.sub(keyword, _as_flag, message)
    return re.sub(rf"(?<!\w)({_QUOTED})|\brow(?= \d)", lambda match: match[1] or unit, message)


def _as_flag(keyword: re.Match[str]) -> str:
    value = keyword[2] or keyword[3]
    flag = f"--{_FLAGS[keyword[1] or keyword[4]]}"
    return flag if value in (None, "True") else f"{flag} {value}"
