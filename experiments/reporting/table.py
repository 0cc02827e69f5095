"""A table of estimates, written as Markdown, LaTeX or CSV."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

_LATEX = str.maketrans(
    {"_": r"\_", "%": r"\%", "&": r"\&", "±": r"$\pm$", "−": "$-$", "†": r"$\dagger$"}
)


class Estimate(NamedTuple):
    """A mean over `n` splits. One split has no standard error."""

    mean: float
    se: float
    n: int
    mark: str = ""

    @classmethod
    def of(cls, values: pd.Series) -> "Estimate":
        values = values.dropna().astype(float)
        return cls(float(values.mean()), float(values.sem()), len(values))

    def __str__(self) -> str:
        """Three significant digits, or three decimals where that is more.

        >>> str(Estimate(-2.61349, 0.0312, 20)), str(Estimate(0.000123456, math.nan, 1))
        ('−2.613 ± 0.031', '0.000123')
        """
        size = max(abs(self.mean), 0 if math.isnan(self.se) else self.se)
        magnitude = math.floor(math.log10(size)) if 0 < size < math.inf else 0
        decimals = max(3 - max(magnitude, 0), 0) if magnitude >= -2 else 2 - magnitude
        error = "" if math.isnan(self.se) else f" ± {self.se:.{decimals}f}"
        return f"{self.mean:.{decimals}f}{error}{self.mark}".replace("-", "−")


Entry = Estimate | str | int | float | None


@dataclass
class Table:
    name: str
    title: str
    header: list[str]
    rows: list[list[Entry]]
    show_counts: bool = True

    def markdown(self, padded: bool = True) -> str:
        texts = self._texts()
        widths = [padded * max(map(len, column)) for column in zip(*texts, strict=True)]
        texts.insert(1, ["-" * max(3, width) for width in widths])
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in texts)

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        header, *rows = (" & ".join(t.translate(_LATEX) for t in row) for row in self._texts())
        lines = [
            f"% {self.title}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            *(r"\toprule", rf"{header} \\", r"\midrule"),
            *(rf"{row} \\" for row in rows),
            *(r"\bottomrule", r"\end{tabular}"),
        ]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        """Numbers stay numbers: a column of estimates becomes mean, standard error and count."""
        columns = zip(*self.rows, strict=True)
        is_wide = [any(isinstance(entry, Estimate) for entry in column) for column in columns]
        output = io.StringIO()
        writer = csv.writer(output, lineterminator="\n")
        headings = [(name, f"{name} se", f"{name} splits") for name in self.header]
        rows: list[Sequence[object]] = [headings, *self.rows]
        for row in rows:
            fields: list[object] = []
            for entry, wide in zip(row, is_wide, strict=True):
                parts = entry if isinstance(entry, tuple) else (entry, None, None)
                fields += map(_csv_field, parts[: 3 if wide else 1])
            writer.writerow(fields)
        return output.getvalue()

    def _texts(self) -> list[list[str]]:
        return [self.header, *([self._text(entry) for entry in row] for row in self.rows)]

    def _text(self, entry: Entry) -> str:
        if isinstance(entry, Estimate):
            return f"{entry} ({entry.n})" if self.show_counts else str(entry)
        if isinstance(entry, float):
            return f"{entry:.2f}".replace("-", "−")
        return "" if entry is None else str(entry)


def listed(parts: Iterable[str]) -> str:
    *first, last = list(parts) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def _csv_field(value: object) -> object:
    if isinstance(value, float):
        return None if math.isnan(value) else f"{value:.6g}"
    return value
