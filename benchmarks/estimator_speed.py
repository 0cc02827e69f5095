"""The default estimators' time and scores beside those of an earlier commit, in one run.

    python benchmarks/estimator_speed.py concrete german kin8nm [--splits 5] [--commit d5abd4e]

Each side fits the standard splits in a process of its own, with one thread. Fits are timed by the
CPU clock, but for `n_jobs=2`, which needs two idle cores and is timed by the wall's.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets.fetch import fetch
from experiments.datasets.registry import registry
from experiments.datasets.splits import random_splits
from priorflow import Classifier, Regressor

ROOT = Path(__file__).parents[1]


def seconds(action: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    action()
    return clock() - start


def measure(name: str, n_splits: int, is_thorough: bool) -> Iterator[dict[str, Any]]:
    source = registry()[name]
    frame = source.read_file(fetch(name, source.files[0]))
    X, y = frame.drop(columns=source.target), frame[source.target].to_numpy()
    kind = Regressor if source.task == "regression" else Classifier
    kind(max_steps=2).fit(X[:40], y[:40])  # imports are not part of a fit
    for seed, split in enumerate(random_splits(len(frame), n_splits)):
        old, new = np.concatenate([split.train, split.validation]), split.test
        yield {"table": name} | _one(
            kind(random_state=seed),
            X.iloc[old],
            y[old],
            X.iloc[new],
            y[new],
            is_thorough and not seed,
        )


def _one(model: Any, X: Any, y: Any, X_new: Any, y_new: Any, is_thorough: bool) -> dict[str, float]:
    started = time.monotonic()
    row = {"fit s": seconds(lambda: model.fit(X, y))}
    wall = time.monotonic() - started
    if isinstance(model, Classifier):
        chances = model.predict_proba(X_new)[y_new[:, None] == model.classes_]
        row["nll"] = -np.log(chances).mean()
    else:
        dist = model.predict_dist(X_new)
        low, high = dist.interval(0.9)
        row["nll"], row["rmse"] = (
            -dist.log_prob(y_new).mean(),
            np.sqrt(np.mean((dist.mean - y_new) ** 2)),
        )
        row["coverage"] = np.mean((low <= y_new) & (y_new <= high))
        if is_thorough:
            one, many = X_new[:1], X.sample(20_000, replace=True, random_state=0)
            row["one row ms"] = 10 * seconds(
                lambda: [model.predict_dist(one).interval() for _ in range(100)]
            )
            row["a row of many us"] = 50 * seconds(lambda: model.predict_dist(many).interval())
    if is_thorough and "n_jobs" in model.get_params():
        for name in ("two jobs, first fit", "two jobs"):
            row[name] = seconds(lambda: model.set_params(n_jobs=2).fit(X, y), time.monotonic) / wall
    return row


def in_a_process(source: Path) -> pd.DataFrame:
    folders = [*map(str, source.glob("packages/*/src")), str(source)]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, *sys.argv[1:], "--here"]
    return pd.read_json(io.BytesIO(subprocess.check_output(command, env=settings)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--commit", default="d5abd4e", help="or 'none'")
    parser.add_argument("--scores-only", action="store_true")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        warnings.simplefilter("ignore")
        rows = (
            measure(name, arguments.splits, not arguments.scores_only) for name in arguments.tables
        )
        print(pd.DataFrame(row for own in rows for row in own).to_json())
        return
    sides = {"now": in_a_process(ROOT)}
    if arguments.commit != "none":
        with tempfile.TemporaryDirectory() as folder:
            archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            sides[arguments.commit] = in_a_process(Path(folder))
    groups = {side: rows.groupby("table", sort=False) for side, rows in sides.items()}
    means = {side: own.mean().assign(nll_se=own["nll"].sem()) for side, own in groups.items()}
    if len(means) > 1:
        means["ratio"] = (means["now"] / means[arguments.commit]).drop(columns=["nll", "nll_se"])
    print(pd.concat(means).round(3).to_string())


if __name__ == "__main__":
    main()
