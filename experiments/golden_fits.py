"""Show that a change which only moves code changes no prediction.

    python -m experiments.golden_fits before.npz    # records, if the file is not there yet
    python -m experiments.golden_fits before.npz    # after the change: compares

The fits cover the kinds of outcome, the relations between rows, the presets and the sizes at which
a fit changes. Rounding differs between processors, so record and compare on one machine.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from threadpoolctl import threadpool_limits

from priorflow import Classifier, Regressor, censored

FAST = {"preset": "fast", "max_steps": 15}
# Each fit's outcome, rows and keywords.
FITS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "amounts": ("amounts", 120, {}),
    "best": ("skewed", 200, {"preset": "best", "max_steps": 15}),
    "large": ("skewed", 10_500, {"max_steps": 15}),
    "kernel": ("amounts", 100, {"members": ["kernel", "linear"]}),
    "grid": ("counts", 300, FAST),
    "zeros": ("zeros", 300, FAST),
    "counts": ("counts", 300, FAST | {"exposure": "years"}),
    "accrued": ("zeros", 300, FAST | {"exposure": "years"}),
    "censored": ("censored", 300, FAST | {"support": (0, None)}),
    "joint": ("joint", 100, FAST),
    "groups": ("amounts", 300, FAST | {"group_by": "site"}),
    "time": ("amounts", 300, FAST | {"order_by": "week"}),
    "counts in time": ("counts", 300, FAST | {"order_by": "week", "exposure": "years"}),
    "conformal": ("amounts", 200, FAST | {"conformal": True}),
    "bayesian_mlp": ("amounts", 100, {"model": "bayesian_mlp", "max_steps": 15}),
    "nsf": ("zeros", 100, {"model": "nsf", "max_steps": 15}),
    "two classes": ("two classes", 300, {"max_steps": 15}),
    "three classes": ("three classes", 300, FAST | {"group_by": "site"}),
}


def draw(outcome: str, n_rows: int) -> tuple[pd.DataFrame, Any]:
    rng = np.random.default_rng(n_rows)
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "years": rng.uniform(0.5, 2, n_rows)})
    X["site"], X["week"] = rng.choice(list("abcdefghijkl"), n_rows), np.arange(n_rows) // 3
    score = (np.sin(2 * X["x"]) + (X["site"] < "e") + rng.normal(0, 0.5, n_rows)).to_numpy()
    X.loc[::17, "x"] = np.nan
    times = np.exp(score)
    return X, {
        "amounts": score,
        "skewed": times,
        "counts": rng.poisson(times * X["years"]),
        "zeros": times * (rng.random(n_rows) < 0.6),
        "censored": censored(np.minimum(times, 2), np.where(times < 2, times, np.inf)),
        "joint": np.column_stack([score, times]),
        "two classes": score > 0.8,
        "three classes": np.digitize(score, [0, 1]),
    }[outcome]


def answers() -> Iterator[tuple[str, Any]]:
    for name, (outcome, n_rows, keywords) in FITS.items():
        X, y = draw(outcome, n_rows)
        kind = Classifier if "classes" in outcome else Regressor
        model = kind(random_state=0, **keywords).fit(X, y)
        dist: Any = model.predict_dist(X[:40])
        found = [dist.probabilities] if kind is Classifier else [dist.mean, dist.std]
        yield name, np.concatenate([*map(np.ravel, found), [model.validation_nll_]])


def largest_change(found: np.ndarray, recorded: np.ndarray) -> float:
    """Infinite if the shapes differ, or either side has a NaN, which no answer should.

    >>> largest_change(np.array([1.0, np.inf]), np.array([1.5, np.inf]))
    0.5
    >>> largest_change(np.array([np.nan]), np.array([1.0]))
    inf
    """
    if found.shape != recorded.shape or np.isnan([found, recorded]).any():
        return np.inf
    differs = found != recorded
    return float(np.abs(found[differs] - recorded[differs]).max(initial=0))


def main(record: Path) -> None:
    if not record.exists():
        fitted = dict(answers())
        with record.open("wb") as file:  # by its name, NumPy would add an ending
            np.savez(file, **fitted)
        return
    recorded, n_changed = np.load(record), 0
    for name, found in answers():
        change = largest_change(found, recorded.get(name, np.empty(0)))
        n_changed += change != 0
        print(f"{name:16}{change:.1e}", flush=True)
    raise typer.Exit(int(n_changed > 0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with threadpool_limits(1):
        typer.run(main)
