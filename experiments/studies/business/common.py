"""What the measurements on business tables share."""

import inspect
import re
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from typer import Argument, Option

from experiments.commands import one_of, run_script
from experiments.methods.base import Problem, Rows
from experiments.methods.lightgbm_trees import LightGBM
from experiments.tracking.measurements import log_measurement
from priorflow.table.schema import infer_column_kinds

Study = Callable[[Path], Iterable[dict[str, Any]]]


def covered(ends: Any, y: Any) -> float:
    return float(np.mean((ends[0] <= y) & (y <= ends[1])))


def boosted(
    X: Any, y: Any, is_held: Any, weights: Any = None, **params: Any
) -> tuple[Callable[[Any], np.ndarray], np.ndarray]:
    """LightGBM's `predict`, with as many trees as suit the rows `is_held`; and their residuals."""

    def as_frame(table: Any) -> pd.DataFrame:
        return pd.DataFrame(table).rename(columns=str)

    rows = Rows(as_frame(X), y)
    problem = Problem("regression", infer_column_kinds(rows.X), seed=0)
    model = LightGBM(problem, patience=50, learning_rate=0.05, feature_fraction=1.0, **params)
    fold = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    residuals = model.fit_folds(rows, [fold], weights)
    model.refit(rows, weights)
    return lambda new: model.mean(as_frame(new)), residuals


def main(description: str | None, *studies: Study) -> None:
    by_name = {study.__name__: study for study in studies}

    def run(
        names: Annotated[
            list[str] | None, Argument(**one_of(by_name), help="Default: all.")
        ] = None,
        data: Annotated[Path, Option(help="The folder of the tables.")] = Path("data"),
    ) -> None:
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        for name in names or by_name:
            _print_means(by_name[name], data)

    run_script(run, description)


def _print_means(study: Study, data: Path) -> None:
    """Of the study's rows, by `table` and `model`. Each is logged with the whole study's time."""
    start = time.process_time()
    with threadpool_limits(1):
        groups = pd.DataFrame(study(data)).groupby(["table", "model"], sort=False)
    table = groups.mean().assign(runs=groups.size()).round(4)
    if "nll" in table:
        table["nll_se"] = groups["nll"].sem().round(4)
    seconds = time.process_time() - start
    print(f"{study.__name__} ({seconds:.0f} s)\n{table.to_string()}\n", flush=True)
    module = f"{__package__}.{Path(inspect.getfile(study)).stem}"
    for (name, model), values in table.iterrows():
        params = {"study": study.__name__, "table": name, "model": model}
        named = {re.sub(r"[^\w ]", "", str(key)): value for key, value in values.items()}
        log_measurement("priorflow-business", params, named | {"seconds": seconds}, module)
