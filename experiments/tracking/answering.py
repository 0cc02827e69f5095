"""A served model's answer to a request: for each row, with reasons, or in total."""

from typing import Any

import pandas as pd

from experiments.methods.base import Method
from experiments.tracking.requests import Spellings, column_of, read_request
from priorflow.distributions.answers import beside, reason_columns, total_columns, with_unfamiliar


def answer(
    method: Method,
    request: Any,
    spellings: Spellings,
    level: float = 0.9,
    explain: int = 0,
    explain_output: str = "",
    total: bool = False,
    by: str = "",
) -> pd.DataFrame:
    """The keywords mean what the options of `priorflow predict` do."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, as 0.9 is for 90%; got {level:g}")
    if explain < 0 or (explain_output and not explain):
        raise ValueError("explain must be the number of reasons to give")
    if explain and (total or by):
        raise ValueError("explain gives reasons for rows, and total gives no rows: choose one")
    X = read_request(request, method.problem.column_kinds, spellings)
    estimator = getattr(method, "estimator", None)
    for name in method.problem.zones if estimator is not None else ():
        # As sent, since a model that was fitted on offsets alone follows a date's own offset.
        if (written := column_of(request, name)) is not None:
            X[name] = written
    if total or by:
        return _totals(method, request, X, level, by)
    rows = method.prediction(X).to_frame(level)
    if hasattr(method, "is_unfamiliar"):
        rows = with_unfamiliar(rows, method.is_unfamiliar(X))
    if not explain:
        return rows
    return rows.join(reason_columns(estimator, X, explain, explain_output or None))


def _totals(method: Method, request: Any, X: pd.DataFrame, level: float, by: str) -> pd.DataFrame:
    if method.problem.task != "regression" or not hasattr(method, "is_unfamiliar"):
        raise ValueError("only a regression model of priorflow's gives totals")
    keys, group = X[[]], method.problem.roles.get("group_by")
    if by:
        if (values := column_of(request, by)) is None:
            raise ValueError(f"by names {by!r}, which is not a column that the model received")
        keys = pd.DataFrame({by: values})
    if group and (groups := column_of(request, group)) is not None:
        X = X.assign(**{group: groups})
    totals = total_columns(method.predict_dist(X), keys, method.is_unfamiliar(X), level, ())
    return beside(keys.iloc[totals.index], totals).reset_index(drop=True)
