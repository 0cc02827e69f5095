"""Censored times on scikit-survival's tables, beside a Weibull model and a survival forest.

pip install scikit-survival lifelines

Curves are scored on ten bins of time, so that the forest's steps have a likelihood too.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from experiments.studies.business.common import main
from priorflow import Regressor

TABLES = ("whas500", "aids", "breast_cancer")


def _weibull(X: pd.DataFrame, y: Any, X_new: pd.DataFrame, times: Any) -> Any:
    """With the ridge penalty that a third of its training rows like best."""
    from lifelines import WeibullAFTFitter

    event, time = y.dtype.names
    table = X.assign(event=y[event], time=y[time] / times.mean())

    def fitted(rows: pd.DataFrame, penalty: float) -> Any:
        return WeibullAFTFitter(penalizer=penalty).fit(rows, "time", "event")

    is_held = np.arange(len(table)) % 3 == 0
    penalties = (0.01, 0.1, 1.0)[X.shape[1] > len(X) / 10 :]  # else the weakest does not converge
    penalty = max(penalties, key=lambda p: fitted(table[~is_held], p).score(table[is_held]))
    return (
        fitted(table, penalty).predict_survival_function(X_new, times / times.mean()).to_numpy().T
    )


def _binned_nll(curves: Any, times: Any, y: Any) -> float:
    event, time = (y[name] for name in y.dtype.names)
    curves = np.pad(curves, ((0, 0), (1, 1)), constant_values=(1, 0))
    rows, bins = np.arange(len(y)), np.searchsorted(times, time)
    masses = curves[rows, bins] - event * curves[rows, bins + 1]
    return float(-np.log(masses.clip(1e-4)).mean())


def survival(data: Path) -> Iterator[dict[str, Any]]:
    from lifelines import KaplanMeierFitter
    from sksurv import datasets
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.metrics import integrated_brier_score

    for table in TABLES:
        X, y = getattr(datasets, f"load_{table}")()
        event, time = y.dtype.names
        dense = pd.get_dummies(X, drop_first=True, dtype=float)
        dense = (dense - dense.mean()) / dense.std()
        times = np.unique(np.quantile(y[time][y[event]], np.arange(1, 10) / 10))
        for old, new in KFold(5, shuffle=True, random_state=0).split(X):
            dist = Regressor(random_state=0).fit(X.iloc[old], y[old]).predict_dist(X.iloc[new])
            forest = RandomSurvivalForest(300, min_samples_leaf=10, random_state=0)
            steps = forest.fit(dense.iloc[old], y[old]).predict_survival_function(dense.iloc[new])
            curves = {
                "priorflow": dist.sf(times[:, None]).T,
                "Weibull": _weibull(dense.iloc[old], y[old], dense.iloc[new], times),
                "forest": np.array([step(times) for step in steps]),
            }
            plain = KaplanMeierFitter().fit(y[time], y[event]).predict(times).to_numpy()
            is_inside = (y[time][new].min() < times) & (times < y[time][new].max())
            for name, own in curves.items():
                yield {"table": table, "model": name, "nll": _binned_nll(own, times, y[new])} | {
                    "brier": integrated_brier_score(y, y[new], own[:, is_inside], times[is_inside]),
                    **{
                        f"KM gap {i}": gap
                        for i, gap in enumerate(own.mean(0) - plain)
                        if i % 2 == 0
                    },
                }


if __name__ == "__main__":
    main(__doc__, survival)
