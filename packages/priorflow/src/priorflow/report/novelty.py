"""Saying in words which columns make rows, or a whole batch, unlike the training rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.io.errors import listed, quoted
from priorflow.table.familiarity import OUT_OF_RANGE

_NAMED_COLUMNS = 3


@dataclass(frozen=True)
class Unfamiliar:
    """Which `rows`, (N,), are unfamiliar, and how many for each of the `causes`."""

    rows: NDArray[np.bool_]
    causes: Counter[str]

    @classmethod
    def of(cls, estimator: Any, X: pd.DataFrame, excused: str | None = None) -> "Unfamiliar":
        """The `excused` column is the time of a forecast, which must lie past the training rows."""
        is_unfamiliar, is_odd, is_excused = np.zeros((3, len(X)), bool)
        blamed: dict[str, Any] = defaultdict(bool)
        for column, phrase, rows in estimator._causes(X):
            if column is None:
                is_odd |= rows
            elif column == excused and phrase == OUT_OF_RANGE:
                is_excused |= rows
            elif rows.any():
                is_unfamiliar |= rows
                blamed[f"{quoted(column)} {phrase}"] |= rows
        counts = Counter({cause: int(rows.sum()) for cause, rows in blamed.items()})
        return cls(is_unfamiliar | (is_odd & ~is_excused), counts)

    def __str__(self) -> str:
        commonest = self.causes.most_common(_NAMED_COLUMNS)
        causes = ", ".join(f"{cause} in {count:,}" for cause, count in commonest)
        sentence = f"{self.rows.sum():,} of {len(self.rows):,} rows are unlike the training rows"
        return f"{sentence}: {causes}" if causes else sentence


def describe_drift(estimator: Any, X: pd.DataFrame) -> str | None:
    """None if no column has drifted, or the model's file is too old to tell."""
    if estimator._profile is None or (drifts := estimator.drifted_columns(X)).empty:
        return None
    first, others = drifts[:_NAMED_COLUMNS], drifts["column"][_NAMED_COLUMNS:]
    changes = [f"{quoted(each.column)} ({each.change})" for each in first.itertuples()]
    rest = f", and in {listed(others, 20)}" if len(others) else ""
    return f"these rows have drifted from the training rows in {', '.join(changes)}{rest}"
