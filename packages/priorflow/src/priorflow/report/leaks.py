"""Columns that give the outcome away, and so are probably not known before it."""

import numpy as np
import pandas as pd

_FEWEST_ROWS, _ROWS_TO_COMPARE = 10, 20_000


def thinned(n_rows: int) -> slice:
    """Rows enough to compare columns by."""
    return slice(None, None, -(-n_rows // _ROWS_TO_COMPARE))


def is_copy(column: pd.Series, target: pd.Series, correlation: float = 0.97) -> bool:
    pairs = pd.DataFrame({"x": column, "y": target}).dropna()
    if len(pairs) < _FEWEST_ROWS or pairs.nunique().min() < 2:
        return False
    if all(dtype.kind == "f" for dtype in pairs.dtypes):
        linear, ranked = (abs(pairs.corr(method).iloc[0, 1]) for method in ("pearson", "spearman"))
        return bool(linear > correlation or ranked > 0.999)
    if 4 * pairs["x"].nunique() > len(pairs):
        return False
    misses = len(pairs) - pairs.value_counts().groupby(level="x").max().sum()
    return bool(misses <= 0.01 * (len(pairs) - pairs["y"].value_counts().max()))


def terms_of_target(features: pd.DataFrame, target: pd.Series) -> list[str]:
    """The numeric columns from which the target can be computed exactly, if there are any."""
    numbers = features.select_dtypes(float).dropna(axis=1)
    numbers = numbers.loc[:, numbers.std() > 0]
    if not 1 < numbers.shape[1] <= min(200, len(target) // 4) or not target.std() > 0:
        return []
    x, y = (((each - each.mean()) / each.std()).to_numpy() for each in (numbers, target))
    weights = np.linalg.lstsq(x, y, rcond=None)[0]
    return list(numbers.columns[abs(weights) > 1e-3]) if np.std(y - x @ weights) < 1e-4 else []
