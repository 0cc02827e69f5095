"""What `fit` has to say about a table, from the estimator and from the advice, each thing once."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from priorflow.cli.advice import Advice
from priorflow.cli.shell import say

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LEFT_OUT = re.compile(r"(left out of the model \(.*?\)): (.*)")
_IDLE_KEYWORD = re.compile(r"\w+=.* has no effect: ")
_HINT = re.compile(r"pass \w+=(.*) \(at the command line: (--[a-z-]+)\)$")
_FLAGS = {"random_state": "seed", "n_jobs": "jobs", "costs": "cost"}
_KEYWORDS = "preset|model|support|grid|conformal|device|members|atoms"
_PLAIN_KEYWORDS = "max_steps|random_state|group_by|order_by|time_budget|n_jobs|class_weight"
_PLAIN_KEYWORDS += "|series_by|monotonic|^costs"
_CELL = re.compile(rf" such as (?:{_QUOTED})(?= look like)")
_WILD_ROWS = re.compile(rf"^(the target (?:{_QUOTED}) is) .*(?=, while all other rows)")


@dataclass
class Warned:
    """What a fit has `said`, for its report. A call gives the advice that is still `waiting`."""

    waiting: list[Advice]
    left_out: set[str] = field(default_factory=set)
    said: list[str] = field(default_factory=list)

    def __call__(self) -> None:
        while self.waiting:
            each = self.waiting.pop(0)
            text = each.in_words(is_left_out=repr(each.column) in self.left_out)
            say(f"warning: {text}")
            self.note(text)

    def note(self, text: str) -> None:
        # The model's file keeps these, and it spells no row's cell.
        text = _WILD_ROWS.sub(r"\1 far out in a row or a few", _CELL.sub("", text))
        if text not in self.said:
            self.said.append(text)


@contextmanager
def fit_warnings(advice: Iterable[Advice], unit: str) -> Iterator[Warned]:
    """Print a fit's warnings in the command line's terms. Rows are called `unit`s.

    The advice waits for a call of what is yielded, or for the end: by the first training step, the
    estimator has said which columns it leaves out, and the two are then told as one.
    """
    warned = Warned(list(advice))
    advised = {repr(each.column) for each in warned.waiting}

    def retell(message: Warning | str, *place: object) -> None:
        text = str(message)
        if match := _LEFT_OUT.fullmatch(text):
            names = re.findall(_QUOTED, match[2])
            warned.left_out.update(names)
            if not (others := [name for name in names if name not in advised]):
                return
            text = f"{match[1]}: {', '.join(others)}"
        warned.note(text := in_our_terms(text, unit))
        show(text, *place)  # type: ignore[arg-type]

    with warnings.catch_warnings():
        show, warnings.showwarning = warnings.showwarning, retell  # type: ignore[assignment]
        try:
            yield warned
        finally:
            warned()


def in_our_terms(message: str, unit: str) -> str:
    """The estimators speak of keywords and of rows. A user's own text, in quotes, is left alone.

    >>> in_our_terms("preset='fast' has no effect: for model='wide' it only sets max_steps", "line")
    '--preset fast has no effect: for --model wide it only sets --max-steps'
    >>> in_our_terms("the target 'in row 1' is 999 in row 7", "line")
    "the target 'in row 1' is 999 in line 7"
    """
    if _IDLE_KEYWORD.match(message):
        keyword = rf"\b({_KEYWORDS}|{_PLAIN_KEYWORDS})=(?:'(.*?)'|([\w.]+))|\b({_PLAIN_KEYWORDS})\b"
        return re.sub(keyword, _as_flag, message)
    return re.sub(
        rf"(?<!\w)({_QUOTED})|\b({_PLAIN_KEYWORDS})\b|\brow(?= \d)",
        lambda match: match[1] or (flag_for(match[2]) if match[2] else unit),
        _HINT.sub(r"pass \2 \1", message),
    )


def flag_for(keyword: str) -> str:
    return f"--{_FLAGS.get(keyword, keyword).replace('_', '-')}"


def _as_flag(keyword: re.Match[str]) -> str:
    value, flag = keyword[2] or keyword[3], flag_for(keyword[1] or keyword[4])
    return flag if value in (None, "True") else f"{flag} {value}"
