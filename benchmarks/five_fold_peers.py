"""What a careful user would fit in place of priorflow: five-fold boosting, or a linear model.

Each peer is the mean of five fits. Its quantiles are those of its out-of-fold residuals.
"""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from tuning_tables import Split

from experiments.methods.features import dense_encoder
from priorflow.table.schema import infer_column_kinds

LEVELS = np.arange(0.05, 1, 0.1)


def _lightgbm(X: Any, y: Any, X_held: Any, y_held: Any, has_classes: bool) -> Any:
    import lightgbm

    kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    model = kind(
        num_leaves=12, learning_rate=0.03, n_estimators=3000, colsample_bytree=0.5, n_jobs=1
    )
    stop = [lightgbm.early_stopping(100, verbose=False)]
    return model.set_params(verbose=-1).fit(X, y, eval_set=[(X_held, y_held)], callbacks=stop)


def _catboost(X: Any, y: Any, X_held: Any, y_held: Any, has_classes: bool) -> Any:
    import catboost

    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    model = kind(thread_count=1, verbose=False, allow_writing_files=False, border_count=64)
    categories = list(X.select_dtypes("category"))
    return model.fit(X, y, categories, eval_set=(X_held, y_held), early_stopping_rounds=50)


def _linear(X: Any, y: Any, X_held: Any, y_held: Any, has_classes: bool) -> Any:
    if not has_classes:
        return RidgeCV(np.logspace(-3, 4, 15)).fit(X, y)
    return LogisticRegressionCV(Cs=np.logspace(-3, 2, 8), cv=3, scoring="neg_log_loss").fit(X, y)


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
    start, y, n = time.process_time(), split.y, len(split.y)
    both, kinds = pd.concat([split.X, split.X_new]), infer_column_kinds(split.X)
    if peer == "linear":
        both = pd.DataFrame(dense_encoder(kinds).fit(split.X).transform(both))
    else:
        for name in (name for name, kind in kinds.items() if kind == "categorical"):
            both[name] = both[name].astype(str).astype("category")
    X, X_new, classes = both[:n], both[n:], np.unique(y)
    residuals, answers = np.zeros(n), []
    folds = (StratifiedKFold if has_classes else KFold)(5, shuffle=True, random_state=0)
    for old, held in folds.split(X, y):
        held = held[np.isin(y[held], y[old])] if has_classes else held
        model = PEERS[peer](X.iloc[old], y[old], X.iloc[held], y[held], has_classes)
        if has_classes:
            probabilities = pd.DataFrame(model.predict_proba(X_new), columns=model.classes_)
            answers.append(probabilities.reindex(columns=classes, fill_value=0.0).to_numpy())
        else:
            residuals[held] = y[held] - model.predict(X.iloc[held])
            answers.append(model.predict(X_new))
    mean, seconds = np.mean(answers, 0), {"seconds": time.process_time() - start}
    if has_classes:
        return class_scores(mean, classes, split.y_new) | seconds
    quantiles = mean[:, None] + np.quantile(residuals, LEVELS)
    return regression_scores(mean, quantiles, split.y_new) | seconds
