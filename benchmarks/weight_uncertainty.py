"""What weight uncertainty adds where a random split cannot show it: away from the training rows.

    python benchmarks/weight_uncertainty.py    # about ten minutes

Only the training rows of the first standard split are used. Each case holds some of them out, and
fits the default `Regressor` to the rest, with and without weight uncertainty.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from experiments.datasets.fetch import fetch
from experiments.datasets.registry import registry
from experiments.datasets.splits import random_splits
from priorflow import Regressor
from priorflow.metrics import regression_scores

# The position of a column with few values, which is read as categories in the last scenario.
FEW_VALUED = {"concrete": 7, "yacht": 2, "wine": None, "abalone": 0}
MOST_ROWS = 1000
N_CASES = 3  # for each table and scenario

Case = tuple[str, pd.DataFrame, np.ndarray]  # the scenario, the features, and which are held out


def cases(X: pd.DataFrame, few_valued: int | None) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for _ in range(N_CASES):
        yield "60 training rows", X, rng.permutation(len(X)) >= 60
    numeric = X.select_dtypes("number")
    for column in rng.choice(numeric.columns, N_CASES, replace=False):
        yield (
            "beyond a column's range",
            X,
            (X[column].rank(method="min", pct=True) > 0.7).to_numpy(),
        )
    if few_valued is not None:
        column = X.columns[few_valued]
        text = X.assign(**{column: "level " + X[column].astype(str)})
        for level in text[column].value_counts().index[:N_CASES]:
            yield "an unseen category", text, (text[column] == level).to_numpy()


def measure(name: str) -> Iterator[dict[str, str | float]]:
    source = registry()[name]
    frame = source.read_file(fetch(name, source.files[0]))
    [split] = random_splits(len(frame), 1)
    frame = frame.iloc[np.concatenate([split.train, split.validation])[:MOST_ROWS]]
    y = frame.pop(source.target).to_numpy(float)
    for seed, (scenario, X, held) in enumerate(cases(frame, FEW_VALUED[name])):
        row = {}
        for label in ("with", "without"):
            model = Regressor(weight_uncertainty=label == "with", random_state=seed)
            scores = regression_scores(model.fit(X[~held], y[~held]).predict_dist(X[held]), y[held])
            row |= {f"NLL {label}": scores["nll"], f"coverage {label}": scores["coverage_90"]}
        print(name, scenario, {key: round(value, 3) for key, value in row.items()}, flush=True)
        yield {"scenario": scenario, **row}


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        table = pd.DataFrame(row for name in FEW_VALUED for row in measure(name))
    table["gain"] = table["NLL without"] - table["NLL with"]
    summary = table.groupby("scenario", sort=False).agg(
        cases=("gain", "size"),
        better_with=("gain", lambda gain: (gain > 0).sum()),
        mean_gain=("gain", "mean"),
        standard_error=("gain", "sem"),
        coverage_with=("coverage with", "mean"),
        coverage_without=("coverage without", "mean"),
    )
    print(summary.round(3).to_string())
