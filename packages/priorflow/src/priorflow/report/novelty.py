"""Saying in words which columns make rows unlike the training rows."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from priorflow.io.errors import quoted

_NAMED_COLUMNS = 3


def describe_unfamiliar(estimator: Any, X: pd.DataFrame) -> str:
    """A sentence that counts the unfamiliar rows, and names the columns most often to blame."""
    is_unfamiliar = np.zeros(len(X), bool)
    blamed: dict[str, Any] = defaultdict(bool)
    for column, phrase, rows in estimator._causes(X):
        is_unfamiliar |= rows
        if column is not None and rows.any():
            blamed[f"{quoted(column)} {phrase}"] |= rows
    commonest = sorted(blamed, key=lambda cause: -blamed[cause].sum())[:_NAMED_COLUMNS]
    causes = ", ".join(f"{cause} in {blamed[cause].sum():,}" for cause in commonest)
    sentence = f"{is_unfamiliar.sum():,} of {len(X):,} rows are unlike the training rows"
    return f"{sentence}: {causes}" if causes else sentence
