"""Cells as text: tidying them, and telling when two spellings are one column's name."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from priorflow.table.levels import GAP, PADDING, level_key
from priorflow.table.schema import without_arrow

TEXT = pd.StringDtype("pyarrow")

# What statistics offices write after a number: provisional, estimated, a break in the series...
# Letters that are as often a unit, such as k, m and bn, are not among them.
_LETTERS = "(?:[bdep]{1,4}[fsru]?|[cfinrsuz])"
FLAG = rf"(?: {_LETTERS}| ?[(\[](?i:{_LETTERS})[)\]]| ?[*†‡]+)"
_NO_VALUE = (
    rf"{GAP}|[-–—.…*_#?:]+({FLAG}| m)?|\[[cuxz]]|none|missing|unknown|0000-00-00( 00:00:00)?"
)
is_gap = re.compile(_NO_VALUE, re.IGNORECASE).fullmatch  # among numbers and dates


def as_text(column: pd.Series) -> pd.Series:
    """A column of any type as text without padding. An empty cell is `""`."""
    return exact_text(column).fillna("").str.strip(PADDING)


def exact_text(column: pd.Series) -> pd.Series:
    """A column of any type as text, with its gaps."""
    column = without_arrow(column)
    if column.dtype == "category":
        column = column.astype(object)
    if column.dtype == object and infer_dtype(column) != "string":
        cells = [None if pd.isna(cell) is True else spelled(cell) for cell in column]
        return pd.Series(cells, column.index, TEXT, column.name)
    if column.dtype.kind == "M":  # pandas writes the year 1 with one digit
        return ("000" + column.astype(TEXT)).str.replace(r"^0*(\d{4})", r"\1", regex=True)
    return column.astype(TEXT)


def spelled(value: object) -> str:
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def plain_forms(text: pd.Series) -> pd.Series:
    """Text in which wide digits, narrow spaces and the like are the ordinary ones."""
    return pd.Series(pd.array(pc.utf8_normalize(pa.array(text), "NFKC"), TEXT), text.index)


def without_gaps(text: pd.Series, *, words_count: bool) -> pd.Series:
    """The cells that hold something. "none" and "-" are gaps only where no `words_count`."""
    return text[~text.str.fullmatch(f"(?i)({GAP if words_count else _NO_VALUE})")]


def tidy(cell: str) -> str:
    """One cell with single spaces, composed accents and no spreadsheet's guard apostrophe."""
    cell = " ".join(unicodedata.normalize("NFC", cell.strip(PADDING)).split())
    return re.sub(r"^'(?=[=+\-@])", "", cell)


def read_categories(column: pd.Series) -> pd.Series:
    """Each cell in the commonest spelling of its category, or None where it is missing."""
    codes, spellings = as_text(column).factorize()
    commonest_first = pd.Series(spellings).iloc[np.argsort(-np.bincount(codes), kind="stable")]
    chosen: dict[str, str] = {}
    levels = np.full(len(spellings), None, dtype=object)
    for code, spelling in commonest_first.items():
        if key := level_key(spelling):
            levels[code] = chosen.setdefault(key, re.sub(r"^(-?\d+)\.0$", r"\1", tidy(spelling)))
    return pd.Series(levels[codes], column.index, dtype=object, name=column.name)


def name_key(name: str) -> str:
    """What the spellings of one column name share.

    >>> name_key("Cast Date ") == name_key("cast_date") == name_key("castDate")
    True
    """
    return re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def match_names(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Map each wanted name to the one of `names` that it equals or, failing that, resembles."""
    wanted, exact = list(wanted), set(names)
    resembling: dict[str, list[str]] = {}
    for name in exact.difference(wanted):
        resembling.setdefault(name_key(name), []).append(name)
    matches = {name: [name] if name in exact else resembling.get(name_key(name)) for name in wanted}
    return {name: found[0] for name, found in matches.items() if found and len(found) == 1}
