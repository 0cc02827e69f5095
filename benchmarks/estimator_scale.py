"""How the default `Regressor`'s CPU time and memory grow with the rows of a 20-column table.

    python benchmarks/estimator_scale.py 10000 100000 1000000

Sizes run from the smallest up, in one process: the peak memory is all that it has held so far.
"""

import resource
import sys
import time

import numpy as np
import torch

from priorflow import Regressor

_MAXRSS_IN_A_GB = 2**30 if sys.platform == "darwin" else 2**20


def table(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 20))
    noise = (0.2 + 0.3 * np.abs(X[:, 3])) * rng.normal(size=n_rows)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + noise


def measure(n_rows: int) -> str:
    start = time.process_time()
    model = Regressor(random_state=0).fit(*table(n_rows, 0))
    fitted = time.process_time()
    X, y = table(n_rows, 1)
    low, high = model.predict_dist(X).interval(0.9)
    seconds = f"{fitted - start:.0f} | {time.process_time() - fitted:.0f}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_IN_A_GB
    return f"| {n_rows:,} | {seconds} | {np.mean((low <= y) & (y <= high)):.3f} | {peak:.2f} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Rows | Fit, s | Intervals, s | Coverage | Peak GB |\n|" + "---|" * 5)
    for size in sorted(map(int, sys.argv[1:] or [10_000, 100_000, 1_000_000])):
        print(measure(size), flush=True)
