"""What the measurements on business tables share."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

LEVELS = np.arange(0.05, 1, 0.1)
Study = Callable[[Path], Iterable[dict[str, Any]]]


def covered(ends: Any, y: Any) -> float:
    return float(np.mean((ends[0] <= y) & (y <= ends[1])))


def pinball(quantiles: Any, y: Any) -> float:
    errors = np.asarray(y)[:, None] - quantiles
    return float(np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean())


def boosted(X: Any, y: Any, is_held: Any, **options: Any) -> Any:
    """LightGBM, for as many rounds as suit the rows `is_held`, and those rows' residuals."""
    import lightgbm

    weights = options.pop("weights", np.ones(len(y)))
    model = lightgbm.LGBMRegressor(
        n_estimators=3000, learning_rate=0.05, num_leaves=12, verbose=-1, n_jobs=1, **options
    ).fit(
        X[~is_held],
        y[~is_held],
        weights[~is_held],
        eval_set=[(X[is_held], y[is_held])],
        eval_sample_weight=[weights[is_held]],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    residuals = y[is_held] - model.predict(X[is_held])
    return model.set_params(n_estimators=model.best_iteration_).fit(X, y, weights), residuals


def main(description: str | None, *studies: Study) -> None:
    """Print the mean of each study's rows by `table` and `model`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("studies", nargs="*", help=", ".join(study.__name__ for study in studies))
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of the tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for study in studies:
        if study.__name__ in (arguments.studies or [study.__name__]):
            start = time.process_time()
            with threadpool_limits(1):
                groups = pd.DataFrame(study(arguments.data)).groupby(["table", "model"], sort=False)
            table = groups.mean().assign(runs=groups.size()).round(4)
            if "nll" in table:
                table["nll_se"] = groups["nll"].sem().round(4)
            print(
                f"{study.__name__} ({time.process_time() - start:.0f} s)\n{table.to_string()}\n",
                flush=True,
            )
