"""The filters with which the templates of docs/figures/ pick rows and write numbers."""

import math
import string
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from experiments.reporting.table import Entry, Table


def where(rows: pd.DataFrame, /, **wanted: Any) -> pd.DataFrame:
    """The rows that have each column's wanted value, or one of a list of them."""
    for column, value in wanted.items():
        values = value if isinstance(value, list) else [value]
        rows = rows[rows[column].isin(values)]
        if absent := set(values) - set(rows[column]):
            raise LookupError(f"no row has the {column} {absent.pop()!r}")
    return rows


def one(rows: pd.DataFrame, /, **wanted: Any) -> dict[str, Any]:
    """The only row that has the wanted values."""
    found = where(rows, **wanted).to_dict("records")
    if len(found) != 1:
        raise LookupError(f"{len(found)} rows have {wanted}")
    return found[0]


def side_by_side(rows: pd.DataFrame, each: str, across: str) -> pd.DataFrame:
    """A row for each value of `each`, whose other fields are dicts by the value of `across`."""
    if rows.duplicated([each, across]).any():
        raise LookupError(f"several rows have the same {each} and {across}")
    groups = rows.set_index(across).groupby(each, sort=False)
    return pd.DataFrame(own.to_dict() | {each: name} for name, own in groups)


def number(value: float, spec: str) -> str:
    """In Python's format `spec`, with a true minus sign.

    >>> number(-0.256, ".2f"), number(0.256, ".0%")
    ('−0.26', '26%')
    """
    if math.isnan(value):
        raise ValueError("this figure was not measured")
    return format(value, spec).replace("-", "−")


def span(values: pd.Series, spec: str) -> str:
    """From the least of the values to the greatest.

    >>> span(pd.Series([2.04, 0.5, 1.0]), ".1f")
    '0.5 to 2.0'
    """
    return f"{number(values.min(skipna=False), spec)} to {number(values.max(), spec)}"


def table(
    rows: pd.DataFrame,
    columns: Mapping[str, str],
    names: Mapping[str, str] | None = None,
    missing: str | None = None,
) -> str:
    """Markdown, from each heading's format string.

    `names` rewords the rows' text values. A NaN is an error, unless `missing` gives words for it.

    >>> rows = pd.DataFrame({"model": ["gp"], "nll": [-0.256]})
    >>> print(table(rows, {"Model": "{model}", "NLL": "{nll:.2f}"}, {"gp": "Gaussian process"}))
    | Model | NLL |
    | --- | --- |
    | Gaussian process | −0.26 |
    """
    formatter = _Formatter(names or {}, missing)
    cells: list[list[Entry]] = [
        [formatter.vformat(pattern, (), row) for pattern in columns.values()]
        for row in rows.to_dict("records")
    ]
    return Table("", "", list(columns), cells).markdown(padded=False)


def processor(rows: pd.DataFrame) -> str:
    return " or ".join(rows["processor"].dropna().unique())


class _Formatter(string.Formatter):
    def __init__(self, names: Mapping[str, str], missing: str | None) -> None:
        self.names, self.missing = names, missing

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, str):
            return self.names.get(value, value)
        if self.missing is not None and math.isnan(value):
            return self.missing
        return number(value, format_spec)


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (where, one, side_by_side, number, span, table, processor)
}
