"""Sampled networks off the training rows, and on few of them: test NLL in the target's units.

    python -m experiments.studies.bayes.tables [--case concrete_gaps] [--model bayes.fit]

The gap splits (Foong et al. 2019) are one for each column, whose middle third by rank is the test
set. The few rows are 50 of concrete, against the rest. `bayes.fit` gets two layers of 32 SiLU
units, with a mean and a scale as outputs. The estimator is `bayesian_mlp`, sampled.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
import typer
from scipy import stats

import bayes
from experiments.studies.bayes.common import EXPERIMENT, mlp, read_table, standardised
from experiments.tracking.recording import Run, record, timed
from priorflow import Regressor

N_FEW_ROWS, N_FEW_SPLITS = 50, 3
Scores = tuple[np.ndarray, np.ndarray]  # Each test row's log-density and cumulative probability.


def gap_splits(X: np.ndarray) -> Iterator[np.ndarray]:
    for column in X.T:
        ranks = column.argsort(kind="stable").argsort()
        yield (ranks >= len(X) // 3) & (ranks < 2 * len(X) // 3)


def few_rows(X: np.ndarray) -> Iterator[np.ndarray]:
    random = np.random.RandomState(1)
    for _ in range(N_FEW_SPLITS):
        yield random.permutation(len(X)).argsort() >= N_FEW_ROWS


def network(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> Scores:
    X, X_test = standardised(X, X_test)
    posterior = bayes.fit(mlp([X.shape[1], 32, 32, 2]), X, y, "heteroscedastic")
    predictive, targets = posterior.predictive(X_test), torch.tensor(y_test).float()
    return predictive.log_prob(targets).numpy(), predictive.cdf(targets).numpy()


def estimator(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> Scores:
    model = Regressor("bayesian_mlp", inference="sampling", random_state=0).fit(X, y)
    predictive = model.predict_dist(X_test)
    return predictive.log_prob(y_test), predictive.cdf(y_test)


CASES = {
    "concrete_gaps": ("concrete", gap_splits),
    "yacht_gaps": ("yacht", gap_splits),
    "concrete_50_rows": ("concrete", few_rows),
}
MODELS = {"bayes.fit": network, "Regressor": estimator}


def runs(cases: list[str], models: list[str]) -> Iterator[Run]:
    for case, model in product(cases, models):
        table, splits = CASES[case]
        X, y = read_table(table)
        for split, is_test in enumerate(splits(X)):
            rows = X[~is_test], y[~is_test], X[is_test], y[is_test]
            (log_density, levels), seconds = timed(MODELS[model], *rows)
            plain = stats.norm(y[~is_test].mean(), y[~is_test].std())
            figures = {
                "nll": -float(log_density.mean()),
                "coverage_90": float((abs(levels - 0.5) < 0.45).mean()),
                "nll_without_columns": -float(plain.logpdf(y[is_test]).mean()),
                "seconds": seconds,
            }
            yield {"problem": case, "method": model, "split": split}, figures


def main(case: list[str] | None = None, model: list[str] | None = None) -> None:
    record(EXPERIMENT, __spec__.name, runs(case or list(CASES), model or list(MODELS)))


if __name__ == "__main__":
    typer.run(main)
