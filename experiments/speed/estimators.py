"""The default estimators beside early-stopped LightGBM, on simulated tables of 20 columns.

    python -m experiments.speed.estimators 1000 1000000 [--classes] [--time-budget 30] [--jobs 2]

Sizes run from the smallest up, in one process: the peak memory is all that it has held so far.
LightGBM has 63 leaves and a rate of 0.1, and its quantiles are those of its held-out residuals.
A prediction is the 90% interval, or the classes' probabilities. All times but `wall` are the CPU's.
"""

import resource
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Option

from experiments.commands import run_script
from experiments.methods.base import Problem, Rows
from experiments.methods.lightgbm_trees import LightGBM
from experiments.metrics import LEVELS, pinball_loss
from experiments.tracking.recording import Run, record
from priorflow import Classifier, Regressor
from priorflow.metrics import classification_scores

_MAXRSS_IN_A_GB = 2**30 if sys.platform == "darwin" else 2**20


def table(n_rows: int, seed: int, has_classes: bool) -> tuple[pd.DataFrame, np.ndarray]:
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
    return pd.DataFrame(X, copy=False).rename(columns=str), y > 0 if has_classes else y


def class_scores(probabilities: Any, classes: Any, y: Any) -> dict[str, float]:
    return {"log_loss": classification_scores(probabilities, y, classes)["nll"]}


def regression_scores(mean: Any, quantiles: Any, y: Any) -> dict[str, float]:
    """`quantiles`, (N, 10), are those of `LEVELS`."""
    return {
        "pinball": pinball_loss(quantiles, y),
        "rmse": float(np.sqrt(np.mean((y - mean) ** 2))),
        "coverage": float(np.mean((quantiles[:, 0] <= y) & (y <= quantiles[:, -1]))),
    }


def _prediction_times(predict: Callable[[Any], Any], X: pd.DataFrame) -> dict[str, float]:
    def seconds(rows: pd.DataFrame, n_calls: int) -> float:
        return (
            timeit.timeit(lambda: predict(rows), timer=time.process_time, number=n_calls) / n_calls
        )

    one, many = X[:1], X[:20_000]
    return {
        "ms for one row": 1e3 * seconds(one, 100),
        "microseconds a row": 1e6 * seconds(many, 1) / len(many),
    }


def _peer(X: Any, y: Any, X_new: Any, y_new: Any, has_classes: bool) -> dict[str, float]:
    start = time.process_time()
    params = {"num_leaves": 63, "learning_rate": 0.1, "feature_fraction": 1.0, "max_trees": 5000}
    task, classes = ("classification", np.unique(y)) if has_classes else ("regression", np.empty(0))
    problem = Problem(task, dict.fromkeys(X, "numeric"), seed=0, classes=tuple(classes))
    model = LightGBM(problem, patience=50, **params)
    held, old = np.split(np.arange(len(y)), [len(y) // 10])
    residuals = model.fit_folds(Rows(X, y), [(old, held)])
    row = {"seconds": time.process_time() - start} | _prediction_times(model.mean, X_new)
    if has_classes:
        return row | class_scores(model.predict_proba(X_new), model.problem.classes, y_new)
    mean = model.mean(X_new)
    return row | regression_scores(mean, mean[:, None] + np.quantile(residuals, LEVELS), y_new)


def _ours(
    X: Any, y: Any, X_new: Any, y_new: Any, has_classes: bool, **keywords: Any
) -> dict[str, float]:
    model: Any = (Classifier if has_classes else Regressor)(random_state=0, **keywords)
    start, wall = time.process_time(), time.monotonic()
    model.fit(X, y)
    row = {"seconds": time.process_time() - start, "wall": time.monotonic() - wall}
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_IN_A_GB
    dist = model.predict_dist(X_new)
    if has_classes:
        row |= _prediction_times(model.predict_proba, X_new)
        return row | class_scores(dist.probabilities, dist.classes, y_new)
    row |= _prediction_times(lambda rows: model.predict_dist(rows).interval(), X_new)
    return row | regression_scores(dist.mean, dist.quantile(LEVELS), y_new)


def runs(sizes: list[int], classes: bool, variants: dict[str, dict[str, Any]]) -> Iterator[Run]:
    new = table(50_000, 1, classes)
    Classifier(max_steps=1).fit(*table(200, 0, True))  # so that no timed fit pays for the imports
    for size in sorted(sizes):
        data = (*table(size, 0, classes), *new, classes)
        rows = {name: _ours(*data, **keywords) for name, keywords in variants.items()}
        rows = {"priorflow": _ours(*data), **rows, "LightGBM": _peer(*data)}
        problem = "classes" if classes else "numbers"
        for model, values in rows.items():
            yield {"problem": problem, "rows": size, "model": model}, values


def main(
    sizes: list[int],
    classes: Annotated[bool, Option("--classes")] = False,
    time_budget: Annotated[list[float] | None, Option(help="More fits, with these.")] = None,
    jobs: Annotated[list[int] | None, Option(help="More fits, with these as n_jobs.")] = None,
) -> None:
    variants: dict[str, dict[str, Any]] = {f"{n} jobs": {"n_jobs": n} for n in jobs or ()}
    variants |= {f"budget {each:g}": {"time_budget": each} for each in time_budget or ()}
    record("priorflow-speed", __spec__.name, runs(sizes, classes, variants))


if __name__ == "__main__":
    run_script(main, __doc__)
