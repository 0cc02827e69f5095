"""What a careful user would fit in place of priorflow: five-fold boosting, or a linear model.

Each peer is the mean of five fits. Its quantiles are those of its out-of-fold residuals.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from tuning_tables import Split

from experiments.methods.base import Problem, Rows
from experiments.methods.features import dense_encoder
from experiments.methods.lightgbm_trees import Fold, LightGBM
from priorflow.table.schema import infer_column_kinds

LEVELS = np.arange(0.05, 1, 0.1)
Answers = tuple[np.ndarray, np.ndarray]  # the new rows' means or probabilities; held-out residuals


def lightgbm_for(X: pd.DataFrame, y: Any, has_classes: bool, **params: Any) -> LightGBM:
    """The pipeline's LightGBM, for this table. Its classes are in sorted order."""
    task, classes = ("classification", np.unique(y)) if has_classes else ("regression", ())
    return LightGBM(Problem(task, infer_column_kinds(X), seed=0, classes=tuple(classes)), **params)


def _lightgbm(split: Split, folds: list[Fold], has_classes: bool) -> Answers:
    model = lightgbm_for(split.X, split.y, has_classes)
    residuals = model.fit_folds(Rows(split.X, split.y), folds)
    return (model.predict_proba if has_classes else model.mean)(split.X_new), residuals


def _catboost(split: Split, folds: list[Fold], has_classes: bool) -> Answers:
    import catboost

    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    both, kinds = pd.concat([split.X, split.X_new]), infer_column_kinds(split.X)
    categories = [name for name in kinds if kinds[name] == "categorical"]
    for name in categories:
        both[name] = both[name].astype(str).astype("category")

    def fit(X: Any, y: Any, held: tuple[Any, Any]) -> Any:
        model = kind(thread_count=1, verbose=False, allow_writing_files=False, border_count=64)
        return model.fit(X, y, categories, eval_set=held, early_stopping_rounds=50)

    return _mean_of_folds(fit, both, split.y, folds, has_classes)


def _linear(split: Split, folds: list[Fold], has_classes: bool) -> Answers:
    encoder = dense_encoder(infer_column_kinds(split.X)).fit(split.X)
    both = pd.DataFrame(encoder.transform(pd.concat([split.X, split.X_new])))

    def fit(X: Any, y: Any, held: tuple[Any, Any]) -> Any:
        if not has_classes:
            return RidgeCV(np.logspace(-3, 4, 15)).fit(X, y)
        penalties = np.logspace(-3, 2, 8)
        return LogisticRegressionCV(Cs=penalties, cv=3, scoring="neg_log_loss").fit(X, y)

    return _mean_of_folds(fit, both, split.y, folds, has_classes)


def _mean_of_folds(
    fit: Callable[..., Any], both: pd.DataFrame, y: Any, folds: list[Fold], has_classes: bool
) -> Answers:
    """`both` has the rows of `y`, and then the new ones."""
    X, X_new, classes = both[: len(y)], both[len(y) :], np.unique(y)
    residuals, answers = np.zeros(len(y)), []
    for old, held in folds:
        model = fit(X.iloc[old], y[old], (X.iloc[held], y[held]))
        if has_classes:
            probabilities = pd.DataFrame(model.predict_proba(X_new), columns=model.classes_)
            answers.append(probabilities.reindex(columns=classes, fill_value=0.0).to_numpy())
        else:
            residuals[held] = y[held] - model.predict(X.iloc[held])
            answers.append(model.predict(X_new))
    return np.mean(answers, 0), residuals


PEERS = {"lightgbm": _lightgbm, "catboost": _catboost, "linear": _linear}


def class_scores(probabilities: Any, classes: Any, y: Any) -> dict[str, float]:
    of_label = (probabilities * (y[:, None] == np.asarray(classes))).sum(1)
    return {"log_loss": float(-np.log(of_label.clip(1e-15)).mean())}


def regression_scores(mean: Any, quantiles: Any, y: Any) -> dict[str, float]:
    """`quantiles`, (N, 10), are those of `LEVELS`: 5%, 15%, ..., 95%."""
    errors = y[:, None] - quantiles
    return {
        "pinball": float(np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()),
        "rmse": float(np.sqrt(np.mean((y - mean) ** 2))),
        "coverage": float(np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))),
    }


def peer_scores(peer: str, split: Split, has_classes: bool) -> dict[str, float]:
    start, y = time.process_time(), split.y
    splitter = (StratifiedKFold if has_classes else KFold)(5, shuffle=True, random_state=0)
    folds = [
        (old, held[np.isin(y[held], y[old])] if has_classes else held)
        for old, held in splitter.split(split.X, y)
    ]
    mean, residuals = PEERS[peer](split, folds, has_classes)
    seconds = {"seconds": time.process_time() - start}
    if has_classes:
        return class_scores(mean, np.unique(y), split.y_new) | seconds
    quantiles = mean[:, None] + np.quantile(residuals, LEVELS)
    return regression_scores(mean, quantiles, split.y_new) | seconds
