"""Numbers as people write them: 1,040.5, 1.040,5, 1 040,5, $12, 7%, (300), 3 kg."""

import re
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorflow.io.text import FLAG, TEXT, plain_forms

_SYMBOL = "[$¢-¥฿₠-₿]"
_CURRENCY = (
    rf"[A-Z]{{0,2}}{_SYMBOL}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN"
    r"|ZAR|kr\.?|zł|Kč|Rs\.?|円|元"
)
# A closed list: "4G" or "12 Main" is a name, and not a quantity.
_MEASURE = (
    "[km]?g|lb|oz|ms|[kcmμ]?m[23]?|mi|mile|ft|sq ?ft|m?[lL]|km/h|m/s|mph|° ?[CF]?|[kM]?Wh?|[kM]?Pa"
    "|bar|psi|[kMGT]B|sec|min|h|hr|second|minute|hour|day|week|month|year|yr"
)
_UNIT_BEFORE = rf"^(?P<sign>[(+-]?)(?P<before>{_CURRENCY}) ?(?P<start>[-+(.\d])"
_UNIT_AFTER = rf"(?P<digit>\d) ?(?P<after>{_CURRENCY}|{_MEASURE})s?(?P<end>\)?)$"
_FLAGGED = rf"([\d%]){FLAG}+$|([.,]\d+)[epr]$"
_CODE = r"0\d+|\d{16,}"  # as a number, it would lose its leading zeros or its last digits


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '’]\d{{2,3}})*[{thousands} '’]\d{{3}})"
    return rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?%?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(cell: str) -> bool:
    bare = re.sub(f"{_SYMBOL}|{FLAG}$", "", cell).strip()
    return any(re.fullmatch(pattern, bare) for pattern in _PATTERNS.values())


def has_codes(text: pd.Series) -> bool:
    """Whether the cells are all digits, and some are no quantity, such as 007."""
    return bool(text.str.fullmatch(_CODE).any() and text.str.fullmatch(r"\d+").all())


def read_plain(column: pd.Series) -> tuple[np.ndarray, bool] | None:
    """The quick way, for text that is all empty cells and numbers such as -12.5, or else None.

    Gives the floats, and whether some have a decimal point. It leaves doubts to `Numerals`.
    """
    cells = pa.array(column)
    is_plain = pc.match_substring_regex(cells, r"^(-?(0|[1-9]\d{0,14})(\.\d+)?([eE]-?\d\d?)?)?$")
    if not pc.all(is_plain, skip_nulls=False).as_py():
        return None
    pointed = cells.filter(pc.match_substring(cells, "."))
    if pc.all(pc.match_substring_regex(pointed, r"^-?[1-9]\d{0,2}\.\d{3}(e|E|$)")).as_py():
        return None
    filled = pc.if_else(pc.equal(cells, ""), "nan", cells)
    return np.array(pc.cast(filled, pa.float64())), len(pointed) > 0


class Numerals:
    """A column of text without gaps, read with either decimal mark.

    >>> numerals = Numerals(pd.Series(["1.040,5 €", "−7", "x"], dtype=TEXT))
    >>> numerals.evident_decimal, numerals.unit, numerals.values(",").tolist()
    (',', '€', [1040.5, -7.0, nan])
    """

    def __init__(self, text: pd.Series) -> None:
        is_bare = text.str.fullmatch(r"[0-9.,eE+-]+").all()
        self._text, self.unit = (text, "") if is_bare else _undress(text)
        self.flagged = text[:0]
        if not is_bare and self.unit in ("", "%"):  # beside 2 min, 30 s has no flag
            marked, self._text = self._text, self._text.str.replace(_FLAGGED, r"\1\2", regex=True)
            self.flagged = text[marked != self._text]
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
        is_percent = text.str.endswith("%").to_numpy(bool)
        # Beside 12%, 0.13 is a fraction, but 13 may have lost its sign: the rarer form is refused.
        is_odd = min(~is_percent & (abs(numbers) > 1), is_percent, key=np.sum)
        numbers = np.where(is_percent, numbers / 100, numbers)
        return pd.Series(np.where(np.isinf(numbers) | is_odd, np.nan, numbers), text.index)


def _undress(text: pd.Series) -> tuple[pd.Series, str]:
    """The cells without their commonest unit, and that unit. Any other stays, and so is refused."""
    text = text.str.replace(r"(\d)[⁰¹²³⁴-⁹]", r"\1^", regex=True)  # or else 82¹ would be 821
    plain = plain_forms(text).str.replace("[−–]", "-", regex=True).str.replace(" %", "%")
    cells = pa.array(plain)
    found = pc.extract_regex(cells, f"{_UNIT_BEFORE}|{_UNIT_AFTER}")
    units = pc.max_element_wise(*(pc.struct_field(found, side) for side in ("before", "after")))
    units = pd.Series(pd.array(units, TEXT), text.index)
    unit = next(iter(units.mode()), "")
    has_unit = units.fillna("").eq(unit).to_numpy(bool)
    # A word after a few of the numbers is a remark, and not the column's unit.
    if unit and (re.search(_SYMBOL, unit) or has_unit.mean() > 0.5):
        bare = pc.replace_substring_regex(cells, _UNIT_BEFORE, r"\1\3")
        bare = pd.Series(pd.array(pc.replace_substring_regex(bare, _UNIT_AFTER, r"\1\3"), TEXT))
        plain = plain.mask(has_unit, bare.replace("-", "0").array)  # accountants write 0 as $ -
    else:
        unit = "%" if plain.str.contains("%").any() else ""
    return plain.str.replace(r"^\((.*)\)$", r"-\1", regex=True), unit
