"""What the measurements on business tables share."""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Argument, Option

from experiments.commands import one_of, run_script
from experiments.methods.base import Problem, Rows
from experiments.methods.lightgbm_trees import LightGBM
from experiments.tracking.recording import Run, record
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
        for name in names or by_name:
            script = f"{__package__}.{Path(inspect.getfile(by_name[name])).stem}"
            record("priorflow-business", script, _runs(by_name[name], data))

    run_script(run, description)


def _runs(study: Study, data: Path) -> Iterator[Run]:
    """A study yields one row for each `table`, `model` and split. The other keys are figures."""
    splits: Counter[tuple[str, str]] = Counter()
    for row in study(data):
        table, model = row.pop("table"), row.pop("model")
        params = {"study": study.__name__, "table": table, "model": model}
        figures = {"_".join(re.findall(r"\w+", name.lower())): value for name, value in row.items()}
        yield params | {"split": splits[table, model]}, figures
        splits[table, model] += 1
