"""When two values are the same level of a category: one rule, in Python and in files."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
# What marks a gap in a column of any kind, in lower case. The first choice is the empty text.
GAP = r"|\?|na|n/a|n\.a\.?|nan|nat|<na>|null|\\n|#n/a|#(div/0|value|ref|num|null)!|#name\?"

_IS_GAP = re.compile(GAP)
_SYNONYMS = {"true": "1", "false": "0", "-0": "0"}
_GUARD = re.compile(r"^'(?= ?[=+\-@])")  # keeps a spreadsheet from running text as a formula
_WHOLE = re.compile(r"^(-?\d+)\.0+$")
_DATE_AND_TIME = re.compile(r"^(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d:\d\d)(?:\.0+)?$")
_LONG_FRACTION = re.compile(r"-?\d{1,7}\.\d{8,}")


def level_key(value: Any) -> str | None:
    """What all the spellings and types of one level share, or None for a gap.

    Letter case, spacing, Unicode form and a final full stop do not count. A key is its own key.

    >>> {level_key(value) for value in ("Acme Inc.", " ACME  Inc", "Ａcme inc")}
    {'acme inc'}
    >>> [level_key(value) for value in (7, 7.0, "7.0", "007", "1.10", True, "n/a", float("nan"))]
    ['7', '7', '7', '007', '1.10', '1', None, None]
    """
    if not isinstance(value, str):
        if pd.isna(value) is True:
            return None
        is_whole = isinstance(value, Integral) or (
            isinstance(value, Real) and float(value).is_integer()
        )
        value = str(int(value) if is_whole else value)
    key = _until_settled(_simplify, value)
    return None if _IS_GAP.fullmatch(key) else key


def key_checksums(keys: Iterable[str], n_bytes: int) -> NDArray[np.uint64]:
    """What stands for a level wherever its label must not be stored."""
    encoded = (key.encode(errors="surrogatepass") for key in keys)
    digests = (hashlib.blake2b(each, digest_size=n_bytes).digest() for each in encoded)
    return np.array([int.from_bytes(each, "little") for each in digests], np.uint64)


def _simplify(text: str) -> str:
    text = _until_settled(_fold, text).strip(PADDING)
    text = _GUARD.sub("", text.rstrip(". ") or text)
    if text[-1:].isdigit():
        text = _DATE_AND_TIME.sub(r"\1 \2", _WHOLE.sub(r"\1", text)).removesuffix(" 00:00:00")
        # In a float64 column, the float32 0.1 reads 0.10000000149011612.
        if _LONG_FRACTION.fullmatch(text) and repr(float(np.float32(text))) == text:
            text = str(np.float32(text))
    return _SYNONYMS.get(text, text)


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _until_settled(step: Callable[[str], str], text: str) -> str:
    """One step can make work for another, as case folding does for accents."""
    while (simpler := step(text)) != text:
        text = simpler
    return text
