"""What `monotonic` costs where it is true: `python -m experiments.studies.monotonic`.

Each model is scored beside the stack inside it, which is the same fit without the constraint.
"""

import copy
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import typer
from scipy.special import expit

from experiments.datasets.everyday import everyday_tables
from experiments.tracking.recording import Run, record, seconds_in_turns
from priorflow import Classifier, Regressor

N_TRAINING, N_TEST = 1000, 2000
SIGNS = {"income": -1, "debt": 1, "late": 1}
SIMULATED = ("classes", "amounts", "little_noise", "steps", "zeros", "counts")
# Constraints that the subject suggests, though nobody knows that they hold.
EVERYDAY = {
    "diamond_prices": {"Carat": 1},
    "grinnell_houses": {"SquareFeet": 1, "Baths": 1},
    "hawks": {"Wing": 1, "Culmen": 1},
    "exam_scores": {"standLRT": 1},
    "heart_disease": {"column_2": 1, "column_3": 1, "column_9": 1},
}


def simulated(kind: str, seed: int) -> tuple[pd.DataFrame, Any]:
    """Loans whose risk follows the `SIGNS`, with interactions, a category and gaps."""
    rng, n = np.random.default_rng(100 + seed), N_TRAINING + N_TEST
    income, debt, late = rng.lognormal(0, 0.6, n), rng.beta(2, 5, n), rng.poisson(0.6, n)
    (age, other, noise), region = rng.normal(size=(3, n)), rng.integers(5, size=n)
    risk = 3 * debt * (1 + (late > 0) / 2) - 1.2 * np.log(income) * (1 + np.tanh(other) / 2)
    risk += 0.4 * late + age**2 / 3 + np.sin(2 * other) / 2 + region / 4 - 2.5
    X = pd.DataFrame({"income": income, "debt": debt, "late": late, "age": age, "other": other})
    X = X.assign(region=region.astype(str), years=rng.uniform(0.2, 2, n))
    happens = rng.random(n) < expit(risk - 1)
    outcomes = {
        "classes": happens,
        "amounts": risk + noise,
        "little_noise": risk + noise / 10,
        "steps": risk + 2 * (debt > 0.3) - 1.5 * (income > 1) * (other > 0) + noise / 5,
        "zeros": happens * rng.gamma(3, np.exp(risk / 5)),
        "counts": rng.poisson(X["years"] * np.exp(risk / 2)),
    }
    return X.assign(debt=X["debt"].mask(rng.random(n) < 0.02 * (kind == "classes"))), outcomes[kind]


def problems(seed: int) -> Iterator[tuple[str, Any, pd.DataFrame, Any]]:
    for kind in SIMULATED:
        model = Classifier() if kind == "classes" else Regressor()
        model.set_params(monotonic=SIGNS, **{"exposure": "years"} if kind == "counts" else {})
        yield kind, model, *simulated(kind, seed)
    for name, signs in EVERYDAY.items():
        table = everyday_tables("tuning")[name]
        X, y = table.load()
        order = np.random.default_rng(seed).permutation(len(X))
        estimator = Classifier if table.task == "classification" else Regressor
        yield name, estimator(monotonic=signs), X.iloc[order], np.asarray(y)[order]


def without_the_constraint(model: Any) -> Any:
    free = copy.copy(model)
    if hasattr(model, "classes_"):
        free._predictor = model._predictor.original.predictor
    else:
        free._forecast = model._forecast.original.forecast
    return free


def measure(model: Any, X: pd.DataFrame, y: Any) -> dict[str, float]:
    """The ratios of the loss (log-loss or CRPS) and of the time to predict."""
    n_training, started = min(N_TRAINING, 2 * len(X) // 3), time.process_time()
    model.fit(X[:n_training], y[:n_training])
    seconds, test = time.process_time() - started, slice(n_training, n_training + N_TEST)
    losses, predictions = {}, {}
    for name, each in (("constrained", model), ("free", without_the_constraint(model))):
        scores = each.predict_dist(X[test]).scores(y[test])
        losses[name] = scores.get("crps", scores["nll"])
        predictions[name] = partial(each.predict, X[test])
    times = seconds_in_turns(predictions, budget=0.1)
    return {
        "loss": losses["constrained"] / losses["free"],
        "predicting": times["constrained"] / times["free"],
        "seconds": seconds,
    }


def runs(splits: int) -> Iterator[Run]:
    for seed in range(splits):
        for name, model, X, y in problems(seed):
            model.set_params(preset="fast", random_state=seed)
            yield {"problem": name, "seed": seed}, measure(model, X, y)


def main(splits: int = 3) -> None:
    warnings.simplefilter("ignore", UserWarning)
    record("monotonic", __spec__.name, runs(splits))


if __name__ == "__main__":
    typer.run(main)
