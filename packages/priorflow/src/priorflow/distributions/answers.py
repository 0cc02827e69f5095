"""The columns of a model's answer, for the command line, the pipeline and served models alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from priorflow import metrics
from priorflow.metrics import Floats


class Prediction(Protocol):
    """What the answer for N rows offers, whatever the task."""

    def log_prob(self, y: Any, /) -> Floats: ...
    def scores(self, y: Any, /) -> dict[str, float]: ...
    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame: ...


def predict(model: Any, X: Any) -> Prediction:
    """The answer of any of priorflow's estimators."""
    if hasattr(model, "predict_dist"):
        return model.predict_dist(X)
    return RowDensities(model.score_samples(X))


def synthetic_rows(model: Any, n_rows: int, seed: int) -> pd.DataFrame:
    """A density model's draws as a table, also if it was fitted on an array."""
    rows = model.sample(n_rows, random_state=seed)
    return pd.DataFrame(rows, columns=list(model.column_kinds_)).infer_objects()


def number_columns(dist: Any, level: float, quantiles: Sequence[float]) -> pd.DataFrame:
    low, high = dist.interval(level)
    columns = {"mean": dist.mean, "std": dist.std, "lower": low, "upper": high}
    return pd.DataFrame(columns | {f"q{100 * q:g}": dist.quantile(q) for q in quantiles})


def class_columns(probabilities: Floats, classes: NDArray[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(probabilities, columns=[f"probability_{c}" for c in classes], copy=True)
    frame.insert(0, "prediction", classes[probabilities.argmax(axis=1)])
    return frame


def with_unfamiliar(answer: pd.DataFrame, is_unfamiliar: ArrayLike) -> pd.DataFrame:
    return answer.assign(unfamiliar=np.asarray(is_unfamiliar, bool))


@dataclass(frozen=True)
class ForeignDistribution:
    """Another library's distribution of a number, as a `Prediction`."""

    dist: metrics.Distribution

    def log_prob(self, y: ArrayLike) -> Floats:
        return self.dist.log_prob(y)

    def scores(self, y: ArrayLike) -> dict[str, float]:
        return metrics.regression_scores(self.dist, y)

    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        return number_columns(self.dist, level, quantiles)


@dataclass(frozen=True)
class RowDensities:
    """A density model's log-densities, (N,), as a `Prediction`. The rows are their own outcomes."""

    log_densities: Floats

    def log_prob(self, y: None = None) -> Floats:
        return self.log_densities

    def scores(self, y: None = None) -> dict[str, float]:
        return {"nll": -float(np.mean(self.log_densities))}

    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        return pd.DataFrame({"log_density": self.log_densities})
