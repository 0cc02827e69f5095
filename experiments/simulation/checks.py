"""Coverage and bias of one fit, overall and by segment, beside what chance would allow."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.simulation.tables import Rows, Scenario
from priorflow import Classifier, Regressor
from priorflow.likelihoods.weights import effective_rows
from priorflow.plain import Floats

LEVEL = 0.9
_SIGMAS = 4.0  # the study makes thousands of checks
# What shrinkage may cost a segment: in coverage, and in sds of the outcome.
_COVERAGE_SLACK, _BIAS_SLACK = 0.02, 0.05
_TOTAL_SLACK = 0.005


class Check(NamedTuple):
    """A `measure` of a `segment`. Its `error` is zero for the truth, and may reach `allowed`."""

    measure: str
    segment: str
    error: float
    allowed: float

    @property
    def passes(self) -> bool:
        return abs(self.error) <= self.allowed


def run(scenario: Scenario, **keywords: Any) -> list[Check]:
    """Fit an estimator with these `keywords`, and check it."""
    training, given_weights, fresh = scenario.draw()
    kind = Classifier if scenario.outcome == "classes" else Regressor
    model = kind(random_state=scenario.seed, **scenario.keywords, **keywords)
    weights = np.ones(len(training.X)) if given_weights is None else given_weights
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model.fit(training.X, training.y, sample_weight=given_weights)
        checks = list(_on_fresh_rows(model, fresh, _evidence(training, weights), scenario))
        if scenario.outcome != "early_end":
            gap = np.average(_means(model, training.X) - training.y, weights=weights)
            checks.append(Check("total", "training", gap / training.y.std(), _TOTAL_SLACK))
    return checks


def _on_fresh_rows(model: Any, fresh: Rows, n_rows: float, scenario: Scenario) -> Iterator[Check]:
    errors = (_means(model, fresh.X) - fresh.means) / fresh.y.std()
    is_inside = None if isinstance(model, Classifier) else _is_inside(model, fresh)
    for name, rows in _segments(fresh.X).items():
        # Both the training rows and the fresh ones are samples.
        chance = np.sqrt(1 / (n_rows * rows.mean()) + 1 / rows.sum())
        if scenario.outcome != "early_end":  # its means rest on times that nobody saw
            spread = fresh.y[rows].std() / fresh.y.std()
            allowed = _BIAS_SLACK + _SIGMAS * chance * spread
            yield Check("bias", name, float(errors[rows].mean()), allowed)
        if is_inside is not None:
            allowed = _COVERAGE_SLACK + _SIGMAS * chance * np.sqrt(LEVEL * (1 - LEVEL))
            yield Check("coverage", name, float(is_inside[rows].mean() - LEVEL), allowed)


def _evidence(training: Rows, weights: Floats) -> float:
    """The number of independent rows that repeated and weighted ones are worth (Kish)."""
    totals = np.bincount(np.unique(training.X["x2"], return_inverse=True)[1], weights)
    worth = effective_rows(totals.astype(float))
    is_censored = training.y.dtype.names is not None
    return float(worth * (np.isfinite(training.y["high"]).mean() if is_censored else 1))


def _segments(X: pd.DataFrame) -> dict[str, Any]:
    segments = {
        "all": np.ones(len(X), bool),
        "low x0": X["x0"] < -0.7,
        "high x0": X["x0"] > 0.7,
        "site c": X["site"] == "c",
        "gaps": X["x0"].isna(),
    }
    return {name: np.asarray(rows) for name, rows in segments.items() if rows.any()}


def _means(model: Any, X: pd.DataFrame) -> Floats:
    return model.predict_proba(X)[:, 1] if isinstance(model, Classifier) else model.predict(X)


def _is_inside(model: Regressor, fresh: Rows) -> Any:
    """By the randomised probability integral transform, so that counts too should cover 90%."""
    dist = model.predict_dist(fresh.X)
    below, up_to = dist.cdf_below(fresh.y), dist.cdf(fresh.y)
    levels = below + np.random.default_rng(0).random(len(below)) * (up_to - below)
    return np.abs(levels - 0.5) <= LEVEL / 2
