"""A table as a matrix of floats and back, for the peers that generate whole rows."""

import numpy as np
import pandas as pd

from priorflow.table.schema import read_days, read_numbers


class CodedTable:
    """A label is its position among the training labels, a date is in days, and a gap is NaN."""

    def __init__(self, X: pd.DataFrame, kinds: dict[str, str]) -> None:
        self.kinds = {name: kinds[name] for name in X}
        self.is_label = np.array([kind not in ("numeric", "date") for kind in self.kinds.values()])
        self.labels = {n: pd.Index(X[n].value_counts().index) for n in X.columns[self.is_label]}
        self.decimals = [
            next((d for d in range(7) if np.array_equal(own.round(d), own, equal_nan=True)), 15)
            for own in self.encode(X).T
        ]

    def encode(self, X: pd.DataFrame) -> np.ndarray:
        def column(name: str, kind: str) -> np.ndarray:
            if name not in self.labels:
                return read_days(X[name]) if kind == "date" else read_numbers(X[name])
            positions = self.labels[name].get_indexer(X[name])
            return np.where(positions < 0, np.nan, positions)

        return np.column_stack([column(*pair) for pair in self.kinds.items()])

    def decode(self, values: np.ndarray) -> pd.DataFrame:
        """Numbers are rounded as in training."""
        columns = {}
        for (name, kind), own, decimals in zip(
            self.kinds.items(), values.T, self.decimals, strict=True
        ):
            cells = pd.Series(own.round(decimals))
            if name in self.labels:
                cells = cells.map(dict(enumerate(self.labels[name])))
            columns[name] = pd.to_datetime(cells, unit="D") if kind == "date" else cells
        return pd.DataFrame(columns)
