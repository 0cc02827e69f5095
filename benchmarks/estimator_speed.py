"""CPU time of `Regressor` as a ratio to NGBoost's, on one thread, in the same run.

    python benchmarks/estimator_speed.py concrete kin8nm protein

Both fit the first standard split. NGBoost grows up to 2,000 trees and stops early on a fifth of
the training rows, with no refit.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ngboost import NGBRegressor
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from experiments.datasets.fetch import fetch
from experiments.datasets.registry import registry
from experiments.datasets.splits import random_splits
from priorflow import Regressor


def first_split(name: str) -> tuple[np.ndarray, ...]:
    source = registry()[name]
    frame = source.read_file(fetch(name, source.files[0]))
    X, y = frame.drop(columns=source.target).to_numpy(float), frame[source.target].to_numpy(float)
    (split,) = random_splits(len(frame), 1)
    training = np.concatenate([split.train, split.validation])
    return X[training], y[training], X[split.test], y[split.test]


def fit_ngboost(X: np.ndarray, y: np.ndarray) -> Any:
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.2, random_state=0)
    model = NGBRegressor(n_estimators=2000, verbose=False, random_state=0)
    return model.fit(X, y, X_held, y_held, early_stopping_rounds=50)


def timed(fit: Callable[..., Any], *data: np.ndarray) -> tuple[Any, float]:
    start = time.process_time()
    model = fit(*data)
    return model, time.process_time() - start


def compare(name: str) -> None:
    X, y, X_test, y_test = first_split(name)
    peer, peer_seconds = timed(fit_ngboost, X, y)
    dist = peer.pred_dist(X_test, max_iter=peer.best_val_loss_itr + 1)
    rows = [("NGBoost", peer_seconds, dist.logpdf(y_test), dist.mean())]
    for preset in ("default", "fast"):
        model, seconds = timed(Regressor(preset=preset, random_state=0).fit, X, y)
        dist = model.predict_dist(X_test)
        rows.append((preset, seconds, dist.log_prob(y_test), dist.mean))
    for label, seconds, log_probs, means in rows:
        rmse = np.sqrt(np.mean((means - y_test) ** 2))
        figures = f"{seconds:.1f} | {seconds / peer_seconds:.2f} | {-log_probs.mean():.2f}"
        print(f"| {name} | {label} | {figures} | {rmse:.3g} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Data | Model | CPU seconds | Ratio to NGBoost | NLL | RMSE |\n|" + "---|" * 6)
    with threadpool_limits(1):
        for name in sys.argv[1:] or ["concrete"]:
            compare(name)
