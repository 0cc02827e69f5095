"""Splits whose test rows are unlike the training rows.

A split is a function of the features, the target and the split's index, and of the keywords in
`split_params`. It returns the test rows, as a mask or as positions, and the others train.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.errors import unknown

_LARGEST_SCORE = 3.0  # in standard deviations, so that an outlier is no cluster


def gap(X: pd.DataFrame, y: Any, index: int, columns: Sequence[str] = ()) -> np.ndarray:
    """The middle third of one column, by rank (Foong et al. 2019).

    >>> gap(pd.DataFrame({"x": [5, 0, 3, 1, 4, 2]}), None, 0).tolist()
    [5, 2]
    """
    order = _by_rank(X, index, columns)
    return order[len(order) // 3 : 2 * len(order) // 3]


def tail(
    X: pd.DataFrame, y: Any, index: int, columns: Sequence[str] = (), share: float = 0.2
) -> np.ndarray:
    """The rows with the highest values of one column."""
    if not 0 < share < 1:
        raise ValueError(f"share must be between 0 and 1; got {share}")
    order = _by_rank(X, index, columns)
    return order[round((1 - share) * len(order)) :]


def cluster(X: pd.DataFrame, y: Any, index: int, clusters: int = 5) -> np.ndarray:
    """One of the k-means clusters of the features. Those of the most even size come first."""
    from sklearn.cluster import KMeans

    from experiments.methods.features import dense_encoder

    if index >= clusters:
        raise ValueError(f"it has {clusters} clusters, and so at most {clusters} splits")
    by_type = {"f": "numeric", "M": "date"}
    kinds = {name: by_type.get(column.dtype.kind, "categorical") for name, column in X.items()}
    points = dense_encoder(kinds).fit_transform(X).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    labels = KMeans(clusters, n_init=3, random_state=0).fit_predict(points)
    unevenness = np.abs(np.bincount(labels, minlength=clusters) - len(X) / clusters)
    return labels == np.argsort(unevenness, kind="stable")[index]


def _by_rank(X: pd.DataFrame, index: int, columns: Sequence[str]) -> np.ndarray:
    """The rows that have a value in column `index` of the ordered ones, from the lowest up.

    Columns of two values come last, since they have no middle.
    """
    counts = X.select_dtypes(["number", "datetime"]).nunique()
    ordered = [*counts.index[counts > 2], *counts.index[counts == 2]]
    if isinstance(columns, str):
        columns = [columns]
    if wrong := [name for name in columns if name not in ordered]:
        raise ValueError(unknown("column of numbers or dates", wrong[0], ordered))
    names = columns or ordered
    if index >= len(names):
        raise ValueError(
            f"there is one split for each column of numbers or dates, so at most {len(names)}"
        )
    values = X[names[index]].reset_index(drop=True).dropna()
    return values.sort_values(kind="stable").index.to_numpy()
