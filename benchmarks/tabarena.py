"""The default estimators on twelve tables of TabArena, beside its published errors.

    python benchmarks/tabarena.py FOLDER [--preset fast] [--tables "credit*"]

FOLDER holds `NAME.csv.gz` for each table, with a `test` column that marks the test rows of its
OpenML task's repeat 0, fold 0. Its `tables.csv` has a row for each: `name`, `target`, `metric`
(`rmse`, `1-auc` or `log_loss`), the `categorical` columns joined by `|`, and the errors that
github.com/autogluon/tabarena publishes for that split. These tables measure; they choose nothing.
"""

import argparse
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

from priorflow import Classifier, Regressor

PEERS = ("catboost_tuned", "autogluon_1_4", "tabicl_v2")


def error_and_seconds(folder: Path, entry: Any, preset: str) -> tuple[float, float]:
    X = pd.read_csv(folder / f"{entry.name}.csv.gz")
    is_test, y = X.pop("test").astype(bool), X.pop(entry.target)
    categorical = entry.categorical.split("|") if entry.categorical else []
    model = (Regressor if entry.metric == "rmse" else Classifier)(
        preset=preset, column_kinds=dict.fromkeys(categorical, "categorical"), random_state=0
    )
    start = time.process_time()
    model.fit(X[~is_test], y[~is_test])
    seconds, X, y = time.process_time() - start, X[is_test], y[is_test]
    if entry.metric == "rmse":
        return root_mean_squared_error(y, model.predict(X)), seconds
    if entry.metric == "log_loss":
        return log_loss(y, model.predict_proba(X), labels=model.classes_), seconds
    return 1 - roc_auc_score(y, model.predict_proba(X)[:, 1]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--tables", default="*", help="a pattern of their names")
    arguments = parser.parse_args()
    print(f"| Table | Metric | Error | CPU seconds | {' | '.join(PEERS)} |\n|" + "---|" * 7)
    ratios = []
    for entry in pd.read_csv(arguments.folder / "tables.csv", keep_default_na=False).itertuples():
        if fnmatch(entry.name, arguments.tables):
            error, seconds = error_and_seconds(arguments.folder, entry, arguments.preset)
            ratios.append([error / float(getattr(entry, peer)) for peer in PEERS])
            figures = " | ".join(f"{ratio:.3f}" for ratio in ratios[-1])
            print(
                f"| {entry.name} | {entry.metric} | {error:.4g} | {seconds:.0f} | {figures} |",
                flush=True,
            )
    means = " | ".join(f"{ratio:.3f}" for ratio in np.exp(np.log(ratios).mean(0)))
    print(f"| Geometric mean | | | | {means} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
