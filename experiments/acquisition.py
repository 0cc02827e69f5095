"""Active learning and bandits: a model chooses, fit after fit, whose outcome it is shown next.

A rule takes the fitted method, the features of the rows that are left, the number to choose and a
random generator. It returns their positions. In a bandit the rows are arms, each pulled once.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from experiments.engine.plugins import load_function
from experiments.errors import PipelineError
from experiments.fitting import Recipe, fit_final, hold_out_a_fifth, record_fit
from experiments.methods.base import Method, Report, Rows


def random(method: Method, X: pd.DataFrame, n: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(X))[:n]


def uncertainty(method: Method, X: pd.DataFrame, n: int, rng: np.random.Generator) -> np.ndarray:
    """The widest distributions, noise included; for classes, those of the most entropy."""
    if method.problem.task == "classification":
        return _highest(special.entr(method.predict_proba(X)).sum(axis=1), n)
    return _highest(method.predict_dist(X).std, n)


def epistemic(method: Method, X: pd.DataFrame, n: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of whose means the model is least sure."""
    sd: Any = getattr(_dist(method, X), "epistemic_std", 0)
    if not np.any(sd):
        raise ValueError("this rule needs a model that has an `epistemic_std`")
    return _highest(sd, n)


def greedy(method: Method, X: pd.DataFrame, n: int, rng: np.random.Generator) -> np.ndarray:
    return _highest(_dist(method, X).mean, n)


def thompson(method: Method, X: pd.DataFrame, n: int, rng: np.random.Generator) -> np.ndarray:
    """For each pull, the row with the best outcome in one joint draw of them all."""
    draws = _dist(method, X).sample(n, int(rng.integers(2**31)), joint=True)
    chosen: list[int] = []
    for outcomes in draws:
        outcomes[chosen] = -np.inf
        chosen.append(int(outcomes.argmax()))
    return np.array(chosen)


def _highest(values: np.ndarray, n: int) -> np.ndarray:
    return np.argsort(-values, kind="stable")[:n]


def _dist(method: Method, X: pd.DataFrame) -> Any:
    if method.problem.task != "regression":
        raise ValueError("this rule is for numbers: for classes, choose `uncertainty`")
    return method.predict_dist(X)


def run_acquisition(
    recipe: Recipe, pool: Rows, rule: str, start: int, batch: int, n_rows: int
) -> tuple[dict[str, Any], bytes]:
    """Like `run_final`, on `n_rows` of the `pool`. The record lists them in order as `acquired`.

    `regret` is how far their mean outcome is below that of the pool's best rows, as many of them.
    """
    choose = load_function(f"{recipe.label}: acquire", rule)
    rng = np.random.default_rng(recipe.problem.seed)
    copies = np.arange(len(pool.X)) if recipe.copies is None else recipe.copies
    acquired = list(range(min(start, n_rows)))  # the pool is in random order

    def fit_acquired(report: Report) -> tuple[Method, float]:
        train, validation, own = hold_out_a_fifth(pool.take(np.array(acquired)), copies[acquired])
        return fit_final(replace(recipe, copies=own), train, validation, report)

    def loop(report: Report) -> tuple[Method, float]:
        while n := min(batch, n_rows - len(acquired)):
            left = np.setdiff1d(np.arange(len(copies)), acquired)
            # The rule that ignores the model needs no fit.
            method = recipe.build() if choose is random else fit_acquired(lambda *_: None)[0]
            picked = np.asarray(choose(method, method.own(pool.take(left)).X, n, rng))
            if picked.shape != (n,) or len(np.intersect1d(picked, np.arange(len(left)))) < n:
                raise PipelineError(f"{recipe.label}: {rule} must return {n} distinct positions")
            acquired.extend(left[picked].tolist())
        return fit_acquired(report)

    record, model = record_fit(recipe, loop)
    if recipe.problem.task == "regression":
        record["regret"] = float(np.sort(pool.y)[-n_rows:].mean() - pool.y[acquired].mean())
    return record | {"acquired": acquired}, model
