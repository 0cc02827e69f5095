"""Warnings about columns that will make a model look better than it is, or teach it nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from priorflow.io.errors import listed, quoted
from priorflow.io.reader import TypedTable
from priorflow.report import leaks

_FEWEST_ROWS = 10
_WORDS = {"categorical": "categories", "text": "free text"}
_IDENTIFIER_NAME = r"(?i:(?<![a-z])(id|key|index|uuid|no|nr|number|serial)(?![a-z]))|[a-z]I[Dd]\b|#"
_QUANTITY_OR_DATE = r"[<>~$€£]? ?\d[\d.,]* ?\D{1,12}|\d\d?\W+\w.*\b(19|20)\d\d\b.*|\d{4}-.*:\d\d.*"


@dataclass(frozen=True)
class Advice:
    """What was `seen` in a `column`, or in several, and the `remedy`."""

    column: str | None
    seen: str
    remedy: str = ""

    def in_words(self, is_left_out: bool) -> str:
        seen = f"{self.seen}, and is left out of the model" if is_left_out else self.seen
        is_moot = is_left_out and "--drop" in self.remedy
        return f"{seen}; {self.remedy}" if self.remedy and not is_moot else seen


def column_advice(table: TypedTable) -> Iterator[Advice]:
    """One piece for each suspect column."""
    if len(table.features) < _FEWEST_ROWS:
        return
    some = leaks.thinned(len(table.features))
    target = None if table.target is None else table.target.iloc[some]
    for name, column in table.features.items():
        if name in table.roles.values():
            continue
        kind = table.written_as(name)
        label, drop = quoted(name), f"leave it out with --drop {quoted(name)}"
        if target is not None and leaks.is_copy(column.iloc[some], target):
            remedy = f"unless it is known before the outcome, {drop}"
            yield Advice(name, f"{label} looks like a copy of the target", remedy)
        elif (read_as := _WORDS.get(kind)) and (cell := _unread_value(column)):
            yield Advice(
                name,
                f"{label} is read as {read_as}, though cells such as {quoted(cell)} look like "
                "numbers or dates",
                "if they are, write them as 1234.5 or 2024-01-31",
            )
        elif _is_identifier(column, kind):
            yield Advice(name, f"{label} looks like an identifier", drop)
        elif column.isna().all():
            yield Advice(name, f"{label} is empty")
        elif kind == "categorical" and _is_mostly_numbers(column):
            yield Advice(name, f"{label} mixes numbers with text, and is read as categories")
    if target is not None and table.task == "regression":
        terms = leaks.terms_of_target(table.features.iloc[some], target)
        if len(terms) > 1:
            remedy = "unless they are known before the outcome, leave them out with --drop"
            yield Advice(None, f"the target is a weighted sum of {listed(terms)}", remedy)


def _is_identifier(column: pd.Series, kind: str) -> bool:
    present = column.dropna()
    if kind in ("date", "text") or len(present) < _FEWEST_ROWS:
        return False
    if present.nunique() < 0.95 * len(present):
        return False
    if kind == "categorical":
        return True
    counts_rows = present.max() - present.min() < 1.5 * len(present)
    is_named = re.search(_IDENTIFIER_NAME, str(column.name))
    return bool((present % 1 == 0).all() and (counts_rows or is_named))


def _unread_value(column: pd.Series) -> str | None:
    """An example, if many levels look like quantities or dates that the reader does not know."""
    levels = pd.Series(column.dropna().unique()[:1000], dtype=object)
    similar = levels[levels.str.fullmatch(_QUANTITY_OR_DATE).astype(bool)]
    return similar.iloc[0] if len(similar) > max(_FEWEST_ROWS, len(levels) / 2) else None


def _is_mostly_numbers(column: pd.Series) -> bool:
    return bool(0.5 < pd.to_numeric(column.dropna(), errors="coerce").notna().mean() < 1)
