"""Zeros and exposure, beside LightGBM with a Tweedie or Poisson loss.

`motor` needs DATA/fremtpl2/fremtpl2.csv.gz: freMTPL2freq of the R package CASdatasets, with the
`test` rows of Wüthrich and Merz (2023).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import mean_poisson_deviance

from experiments.studies.business.common import boosted, covered, main
from priorflow import Regressor


def zeros(data: Path) -> Iterator[dict[str, Any]]:
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(8000, 5))
        chance, log_size = expit(-1.6 + X[:, 0] + 0.5 * X[:, 1] ** 2 - 0.5), 6 + 0.5 * X[:, 2]
        y = (rng.random(8000) < chance) * rng.lognormal(log_size, 1)
        mean, old, new = (chance * np.exp(log_size + 0.5))[3000:], slice(3000), slice(3000, None)
        for name, support in (("priorflow", None), ("with support", (0, None))):
            dist = (
                Regressor(support=support, random_state=0).fit(X[old], y[old]).predict_dist(X[new])
            )
            yield {"table": "80% zeros", "model": name, **_errors(dist.mean, mean)} | {
                "coverage": covered(dist.interval(), y[new]),
                "error of P(0)": np.abs(dist.cdf(0) - 1 + chance[new]).mean(),
            }
        peer = boosted(X[old], y[old], np.arange(3000) % 5 == 0, objective="tweedie")[0]
        yield {"table": "80% zeros", "model": "LightGBM", **_errors(peer(X[new]), mean)}


def amounts(data: Path) -> Iterator[dict[str, Any]]:
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(10_000, 4))).rename(columns=str)
        years, size = rng.uniform(0.1, 3, len(X)), np.exp(6 + 0.4 * X["1"].to_numpy())
        events = years * np.exp(-1 + 0.6 * X["0"].to_numpy())
        y, mean = rng.gamma(2 * rng.poisson(events), size / 2), (events * size)[4000:]
        old, new, both = slice(4000), slice(4000, None), X.assign(years=years)
        dist = (
            Regressor(exposure="years", random_state=0)
            .fit(both[old], y[old])
            .predict_dist(both[new])
        )
        yield {"table": "compound Poisson", "model": "priorflow", **_errors(dist.mean, mean)} | {
            "coverage": covered(dist.interval(), y[new]),
            "error of P(0)": np.abs(dist.cdf(0) - np.exp(-events[new])).mean(),
        }
        is_held = np.arange(4000) % 5 == 0
        peer, _ = boosted(X[old], (y / years)[old], is_held, years[old], objective="tweedie")
        predicted = peer(X[new]) * years[new]
        yield {"table": "compound Poisson", "model": "LightGBM", **_errors(predicted, mean)}


def motor(data: Path) -> Iterator[dict[str, Any]]:
    X = pd.read_csv(data / "fremtpl2/fremtpl2.csv.gz").drop(columns="ClaimTotal")
    is_test, y = X.pop("test").to_numpy(bool), X.pop("ClaimNb").to_numpy()
    ours = Regressor(exposure="Exposure", random_state=0).fit(X[~is_test], y[~is_test])
    means = {"priorflow": ours.predict(X[is_test])}
    years = X.pop("Exposure").to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    is_held = np.random.default_rng(0).random((~is_test).sum()) < 0.1
    peer = boosted(
        X[~is_test], (y / years)[~is_test], is_held, objective="poisson", weights=years[~is_test]
    )[0]
    means["LightGBM"] = peer(X[is_test]) * years[is_test]
    for name, mean in means.items():
        deviance, total = (
            100 * mean_poisson_deviance(y[is_test], mean),
            mean.sum() / y[is_test].sum(),
        )
        yield {"table": "French motor", "model": name, "deviance": deviance, "total": total}


def _errors(predicted: Any, truth: Any) -> dict[str, float]:
    error = np.sqrt(np.mean((predicted - truth) ** 2)) / truth.mean()
    return {"total": predicted.sum() / truth.sum(), "relative error of the mean": error}


if __name__ == "__main__":
    main(__doc__, zeros, amounts, motor)
