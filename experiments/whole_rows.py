"""Metrics of a density model's draws and filled gaps, for `metrics` in params.yaml."""

from typing import Any

import pandas as pd

from priorflow.density import quality


def detection_auc(prediction: Any, y: None, X: pd.DataFrame, model: Any) -> float | None:
    """How well LightGBM tells the model's draws from the test rows: 0.5 is not at all."""
    if not hasattr(generator := getattr(model, "estimator", model), "sample"):
        return None
    drawn = generator.sample(len(X), random_state=model.problem.seed)
    return quality.detection_auc(X, drawn, model.problem.column_kinds)


def imputation_error(prediction: Any, y: None, X: pd.DataFrame, model: Any) -> float | None:
    """The mean absolute error, in sds, with which it fills a fifth of the test rows' cells."""
    if not hasattr(generator := getattr(model, "estimator", model), "impute"):
        return None
    return quality.imputation_error(generator.impute, X, model.problem.column_kinds)
