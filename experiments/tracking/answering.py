"""A served model's answer to a request: for each row, with reasons, in total, or of drift."""

from typing import Any

import pandas as pd

from experiments.methods.base import Method
from experiments.methods.predictions import prediction_of
from experiments.tracking.requests import Spellings, column_of, read_request
from priorflow.distributions.answers import beside, reason_columns, total_columns, with_unfamiliar


def answer(
    method: Method,
    request: Any,
    spellings: Spellings,
    level: float = 0.9,
    explain: int = 0,
    explain_output: str = "",
    explain_only: str = "",
    total: bool = False,
    by: str = "",
    sets: bool = False,
    per_class: bool = False,
    drift: bool = False,
) -> pd.DataFrame:
    """The keywords mean what the options of `priorflow predict` do."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, as 0.9 is for 90%; got {level:g}")
    if explain < 0 or ((explain_output or explain_only) and not explain):
        raise ValueError("explain must be the number of reasons to give")
    if explain and (total or by):
        raise ValueError("explain gives reasons for rows, and total gives no rows: choose one")
    if drift and (explain or total or by or sets or per_class):
        raise ValueError("drift gives columns in place of rows: ask for it alone")
    if (sets or per_class) and method.problem.task != "classification":
        raise ValueError("only a classification model gives sets")
    X = read_request(request, method.problem.column_kinds, spellings)
    estimator: Any = getattr(method, "estimator", None)
    for name in method.problem.zones if estimator is not None else ():
        # As sent, since a model that was fitted on offsets alone follows a date's own offset.
        if (written := column_of(request, name)) is not None:
            X[name] = written
    if total or by:
        return _totals(method, request, X, level, by)
    if drift:
        if not hasattr(estimator, "drifted_columns"):
            raise ValueError("only a model of priorflow's, without `folds`, checks for drift")
        return estimator.drifted_columns(X)
    prediction: Any = prediction_of(method, X)
    rows = prediction.to_frame(level)
    if sets or per_class:
        rows = rows.assign(**prediction.set_columns(level, per_class=per_class))
    if hasattr(method, "is_unfamiliar"):
        rows = with_unfamiliar(rows, method.is_unfamiliar(X))
    if not explain:
        return rows
    return rows.join(
        reason_columns(estimator, X, explain, explain_output or None, explain_only or None)
    )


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
