"""Scores for each segment of a column that the user names, which need not be one of the model's."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorflow.io.columns import ColumnReader
from priorflow.io.reader import TypedTable
from priorflow.io.roles import CENSORING
from priorflow.plain import Indices
from priorflow.report import checks
from priorflow.report.actuals import Actuals, actuals_of
from priorflow.report.breakdowns import Breakdown, Parts, scores_by
from priorflow.report.evaluation import Evaluation

_MOST_SEGMENTS, _N_BANDS, _FEWEST_ROWS = 60, 5, 10
_FEW_NUMBERS, _ROWS_A_NUMBER = 12, 20
_CHANCE = 0.02  # of a false alarm in any segment


class Segments(NamedTuple):
    """The rows' `parts`, and for each the `faults` that chance does not explain, in words."""

    evaluation: Evaluation
    parts: Parts
    faults: list[str]

    @classmethod
    def of(cls, evaluation: Evaluation, name: str) -> "Segments":
        column, most = _column(evaluation.table, name), _MOST_SEGMENTS
        if column.dtype.kind in "fM":  # numbers with few rows each are ages, rather than branches
            most = int(np.clip(len(column) // _ROWS_A_NUMBER, _FEW_NUMBERS, most))
        parts = Parts.of(column, _N_BANDS, most)
        actuals, chance = actuals_of(evaluation), _CHANCE / len(parts.labels)
        # Among rows that were picked by their outcomes, even a perfect model is biased.
        target, roles = evaluation.table.target, evaluation.table.roles
        is_outcome = column.name in (getattr(target, "name", None), *map(roles.get, CENSORING))
        faults = [
            "" if is_outcome else ", ".join(_faults(evaluation, actuals, rows, chance))
            for rows in parts.positions()
        ]
        return cls(evaluation, parts, faults)

    def table(self) -> Breakdown:
        title = f"Scores by segment: {self.parts.column}"
        table = scores_by(title, self.evaluation, self.parts)
        if not any(self.faults):
            return table
        rows = [[*row, fault] for row, fault in zip(table.rows, self.faults, strict=True)]
        caption = f"{table.caption} A fault is named only where chance does not explain it."
        return Breakdown(title, caption, [*table.header, "fault"], rows)

    def records(self) -> list[dict[str, Any]]:
        """Every score of the model and of the baseline, for each segment."""
        each = zip(self.parts.labels, self.parts.positions(), self.faults, strict=True)
        return [
            {"segment": label, "rows": len(rows), **scores}
            | {"baseline": baseline or None, "fault": fault or None}
            for label, rows, fault in each
            for scores, baseline in [self.evaluation.scores_of_rows(rows)]
        ]


def _column(table: TypedTable, name: str) -> pd.Series:
    name = table.sheet.find_column(name)
    if name in table.features:
        return table.features[name]
    reader = ColumnReader(table.sheet)
    column = reader.read(name, reader.infer_kind(name, stray_share=0.0))
    return column.loc[table.features.index].rename(name)


def _faults(evaluation: Evaluation, actuals: Any, rows: Indices, chance: float) -> list[str]:
    if len(rows) < _FEWEST_ROWS or evaluation.flattery:
        return []
    found, clusters = [], None if evaluation.clusters is None else evaluation.clusters[rows]
    if clusters is not None and len(np.unique(clusters)) == 1:  # the segment is one of them
        clusters = None
    if isinstance(actuals, Actuals):
        sign = checks.bias_sign(actuals.take(rows), clusters, chance)
        found += [checks.bias_in_words(sign)] if sign else []
    if evaluation.has_exact_numbers:
        misses = np.where(evaluation.is_inside[rows], 0.0, 1.0)
        found += ["too narrow"] * checks.is_too_narrow(misses, 0.1, clusters, chance)
    return found
