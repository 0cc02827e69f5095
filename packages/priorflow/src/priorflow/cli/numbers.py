"""Numbers as people write them: 1,040.5, 1.040,5, 1 040,5, $12, 7%, (300)."""

import re
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorflow.cli.text import TEXT

_CURRENCY = "[$€£¥₹]"
_CODE = r"0\d+|\d{16,}"  # as a number, it would lose its leading zeros or its last digits


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '’]\d{{2,3}})*[{thousands} '’]\d{{3}})"
    return rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?%?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(cell: str) -> bool:
    bare = re.sub(_CURRENCY, "", cell).strip()
    return any(re.fullmatch(pattern, bare) for pattern in _PATTERNS.values())


def has_codes(text: pd.Series) -> bool:
    """Whether the cells are all digits, and some are no quantity, such as 007."""
    return bool(text.str.fullmatch(_CODE).any() and text.str.fullmatch(r"\d+").all())


class Numerals:
    """A column of text without gaps, read with either decimal mark.

    >>> numerals = Numerals(pd.Series(["1.040,5 €", "−7", "x"], dtype=TEXT))
    >>> numerals.evident_decimal, numerals.values(",").tolist()
    (',', [1040.5, -7.0, nan])
    """

    def __init__(self, text: pd.Series) -> None:
        self._text = text if text.str.fullmatch(r"[0-9.,eE+-]+").all() else _undress(text)
        self._fits = {
            mark: self._text.str.fullmatch(pattern).to_numpy(bool)
            for mark, pattern in _PATTERNS.items()
        }
        self.readable = self._fits["."] | self._fits[","]

    @cached_property
    def evident_decimal(self) -> str | None:
        """The mark with which more cells are numbers, or None if both read all of them."""
        if np.array_equal(self._fits["."], self._fits[","]):
            return None
        return max(self._fits, key=lambda mark: self._fits[mark].sum())

    @property
    def ambiguous(self) -> pd.Series:
        """The cells, such as 1,234, that are a different number with each mark."""
        both = self._text[self._fits["."] & self._fits[","]]
        return both[both.str.contains("[.,]")]

    def values(self, decimal: str) -> pd.Series:
        """Floats, with NaN for what is not a number when written with this mark."""
        text = self._text.where(self._fits[decimal], "nan")
        bare = text.str.replace(rf"[^0-9eEna+\-{decimal}]", "", regex=True).str.replace(",", ".")
        numbers = np.asarray(pc.cast(pa.array(bare), pa.float64()))
        numbers = np.where(text.str.endswith("%"), numbers / 100, numbers)
        return pd.Series(np.where(np.isinf(numbers), np.nan, numbers), text.index)


def _undress(text: pd.Series) -> pd.Series:
    """Take off what surrounds a number. A second currency stays, and so is refused."""
    plain = pd.Series(pd.array(pc.utf8_normalize(pa.array(text), "NFKC"), TEXT), text.index)
    priced = plain[plain.str.contains(_CURRENCY)]
    if len(priced):
        symbol = re.findall(_CURRENCY, priced.iloc[0])[0]
        plain = plain.str.replace(rf"^([(+−-]?)[{symbol}] ?| ?[{symbol}]$", r"\1", regex=True)
    plain = plain.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    return plain.str.replace("^[−–]", "-", regex=True).str.replace(" %", "%")
