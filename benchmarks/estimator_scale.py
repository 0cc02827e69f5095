"""The default estimators beside early-stopped LightGBM, on simulated tables of 20 columns.

    python benchmarks/estimator_scale.py 100000 1000000 [--classes] [--time-budget 30]

Sizes run from the smallest up, in one process: the peak memory is all that it has held so far.
LightGBM has 63 leaves and a rate of 0.1, and its quantiles are those of its held-out residuals.
"""

import argparse
import resource
import sys
import time
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import torch
from five_fold_peers import LEVELS, class_scores, regression_scores
from threadpoolctl import threadpool_limits

from priorflow import Classifier, Regressor

_MAXRSS_IN_A_GB = 2**30 if sys.platform == "darwin" else 2**20


def table(n_rows: int, seed: int, has_classes: bool) -> tuple[np.ndarray, np.ndarray]:
    """Smooth effects, steps and interactions, with noise that varies."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 20))
    y = (
        np.sin(2 * X[:, 0])
        + X[:, 1] * X[:, 2]
        + (X[:, 4] > 0.5) * (1 + X[:, 5])
        + np.floor(X[:, 6]) / 2
    )
    y += np.tanh(X[:, 7:12].sum(1)) + (0.2 + 0.3 * np.abs(X[:, 3])) * rng.normal(size=n_rows)
    return X, y > 0 if has_classes else y


def _peer(X: Any, y: Any, X_new: Any, y_new: Any, has_classes: bool) -> dict[str, float]:
    kind, cut = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor, len(y) // 10
    start, stop = time.process_time(), [lightgbm.early_stopping(50, verbose=False)]
    model = kind(n_estimators=5000, num_leaves=63, n_jobs=1, verbose=-1)
    model.fit(X[cut:], y[cut:], eval_set=[(X[:cut], y[:cut])], callbacks=stop)
    seconds = {"seconds": time.process_time() - start}
    if has_classes:
        return seconds | class_scores(model.predict_proba(X_new), model.classes_, y_new)
    mean, offsets = model.predict(X_new), np.quantile(y[:cut] - model.predict(X[:cut]), LEVELS)
    return seconds | regression_scores(mean, mean[:, None] + offsets, y_new)


def _ours(
    X: Any, y: Any, X_new: Any, y_new: Any, has_classes: bool, budget: Any
) -> dict[str, float]:
    start, wall = time.process_time(), time.monotonic()
    model = (Classifier if has_classes else Regressor)(time_budget=budget, random_state=0).fit(X, y)
    row = {"seconds": time.process_time() - start, "wall": time.monotonic() - wall}
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_IN_A_GB
    dist = model.predict_dist(X_new)
    if has_classes:
        return row | class_scores(dist.probabilities, dist.classes, y_new)
    return row | regression_scores(dist.mean, dist.quantile(LEVELS), y_new)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sizes", nargs="+", type=int)
    parser.add_argument("--classes", action="store_true")
    parser.add_argument(
        "--time-budget", type=float, nargs="*", default=[], help="more fits, with these"
    )
    arguments = parser.parse_args()
    new = table(50_000, 1, arguments.classes)
    for size in sorted(arguments.sizes):
        data = (*table(size, 0, arguments.classes), *new, arguments.classes)
        rows = {
            f"budget {budget}": _ours(*data, budget) for budget in (*arguments.time_budget, None)
        }
        rows = {"priorflow": rows.pop("budget None"), **rows, "LightGBM": _peer(*data)}
        print(f"{size:,} rows\n{pd.DataFrame(rows).T.round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
