"""A linear model with ten correlated columns: the draws' sd over the exact one, by direction.

python -m experiments.studies.bayes.conjugate
"""

from collections.abc import Iterator

import torch
from torch import nn

from experiments.studies.bayes.common import EXPERIMENT, KNOWN_NOISE, fit_with_known_noise
from experiments.tracking.recording import Run, record, timed

N_COLUMNS = 10


def runs() -> Iterator[Run]:
    for n_rows, correlation in [(100, 0.9), (1000, 0.999), (20_000, 0.9)]:
        torch.manual_seed(1)
        X = correlation**0.5 * torch.randn(n_rows, 1)
        X = X + (1 - correlation) ** 0.5 * torch.randn(n_rows, N_COLUMNS)
        y = X @ torch.randn(N_COLUMNS) + KNOWN_NOISE * torch.randn(n_rows)
        precision = X.double().T @ X.double() / KNOWN_NOISE**2 + torch.eye(N_COLUMNS)
        for method in ("sampling", "laplace"):
            module = nn.Linear(N_COLUMNS, 1, bias=False)
            posterior, seconds = timed(fit_with_known_noise, module, X, y, method=method)
            draws = posterior.sample_weights(20_000)["weight"][:, 0].double()
            whitened = draws @ torch.linalg.cholesky(precision)
            low, *_, high = torch.linalg.eigvalsh(whitened.T.cov()).sqrt().tolist()
            params = {"problem": "conjugate", "rows": n_rows, "correlation": correlation}
            figures = {"least_sd_ratio": low, "greatest_sd_ratio": high, "seconds": seconds}
            yield params | {"method": method}, figures


if __name__ == "__main__":
    record(EXPERIMENT, __spec__.name, runs())
