"""`bayes.fit` off the training rows, and on few of them: test NLL in the target's units.

    python benchmarks/bayes_tables.py [gaps] [few] [METHOD ...]

`gaps`: the splits of Foong et al. 2019, one for each column, whose middle third by rank is the test
set. The network has two layers of 32 SiLU units, and a mean and a scale as outputs.
`few`: 50 rows of concrete, against the rest, for a `BayesianTabMlp` of two layers of 64 GELU units.
"""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from bayes_common import mlp, read_table, standardised, timed
from torch import nn

import bayes

N_FEW_ROWS, N_FEW_SPLITS = 50, 3


def score(
    module: nn.Module, X: np.ndarray, y: np.ndarray, is_test: np.ndarray, method: str
) -> list[float]:
    """The NLL, the coverage of 90% ranges, CPU seconds, and the NLL of ignoring the columns."""
    (X_train, X_test), y_test = standardised(X[~is_test], X[is_test]), y[is_test]
    (y_train, y_test), log_unit = standardised(y[~is_test], y_test), np.log(y[~is_test].std())
    likelihood = "gaussian" if getattr(module, "pred_dim", 2) == 1 else "heteroscedastic"
    posterior, seconds = timed(bayes.fit, module, X_train, y_train, likelihood, method)
    predictive, y_test = posterior.predictive(X_test), torch.tensor(y_test).float()
    nll = log_unit - predictive.log_prob(y_test).mean().item()
    coverage = ((predictive.cdf(y_test) - 0.5).abs() < 0.45).float().mean().item()
    plain_nll = log_unit - torch.distributions.Normal(0, 1).log_prob(y_test).mean().item()
    return [nll, coverage, seconds, plain_nll]


def gap_splits(name: str, method: str) -> Iterator[list[float]]:
    X, y = read_table(name)
    for column in X.T:
        ranks = column.argsort(kind="stable").argsort()
        is_test = (ranks >= len(y) // 3) & (ranks < 2 * len(y) // 3)
        yield score(mlp([X.shape[1], 32, 32, 2]), X, y, is_test, method)


def few_rows(method: str, pred_dim: int, fan_in_prior: bool) -> Iterator[list[float]]:
    (X, y), random = read_table("concrete"), np.random.RandomState(1)
    columns = {str(position): position for position in range(X.shape[1])}
    for _ in range(N_FEW_SPLITS):
        torch.manual_seed(0)
        module = bayes.BayesianTabMlp(
            columns,
            continuous_cols=list(columns),
            mlp_hidden_dims=[64, 64],
            mlp_activation="gelu",
            pred_dim=pred_dim,
            fan_in_init=True,
            fan_in_prior=fan_in_prior,
        )
        yield score(module, X, y, random.permutation(len(y)).argsort() >= N_FEW_ROWS, method)


def main(words: list[str]) -> None:
    torch.set_num_threads(1)
    parts = [word for word in words if word in ("gaps", "few")] or ["gaps", "few"]
    print("| Rows | Method | NLL | Coverage | CPU seconds a fit | NLL ignoring the columns |")
    print("|---|---|--:|--:|--:|--:|")
    for method in [word for word in words if word not in parts] or ["sampling"]:
        cases = {}
        if "gaps" in parts:
            cases |= {f"{name}'s gaps": gap_splits(name, method) for name in ("concrete", "yacht")}
        if "few" in parts:
            cases |= {
                f"50 rows, {pred_dim=}, {fan_in_prior=}": few_rows(method, pred_dim, fan_in_prior)
                for pred_dim, fan_in_prior in [(1, True), (2, True), (2, False)]
            }
        for name, splits in cases.items():
            scores = np.array(list(splits))
            nll, coverage, seconds, plain_nll = scores.mean(0)
            error = scores[:, 0].std(ddof=1) / len(scores) ** 0.5
            figures = f"{nll:.2f} ± {error:.2f} | {coverage:.2f} | {seconds:.0f} | {plain_nll:.2f}"
            print(f"| {name}, {len(scores)} splits | {method} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
