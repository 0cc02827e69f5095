"""The columns of a model's answer, for the command line, the pipeline and served models alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from priorflow import metrics
from priorflow.metrics import Floats
from priorflow.table.schema import read_levels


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
    named = {f"q{percent(q, quantiles)}": q for q in quantiles}
    return pd.DataFrame(columns | {name: dist.quantile(q) for name, q in named.items()})


def percent(share: float, others: Sequence[float] = ()) -> str:
    """`share` in per cent: in six digits, or in all if those would pass for 100 or for another.

    >>> percent(0.1 + 0.2), percent(0.9999999), percent(0.5000001, [0.5])
    ('30', '99.99999', '50.00001')
    """
    short = f"{100 * share:g}"
    is_taken = any(other != share and f"{100 * other:g}" == short for other in [*others, 1])
    return f"{Decimal(repr(float(share))).scaleb(2):f}" if is_taken else short


def class_columns(probabilities: Floats, classes: NDArray[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(probabilities, columns=[f"probability_{c}" for c in classes], copy=True)
    frame.insert(0, "prediction", classes[probabilities.argmax(axis=1)])
    return frame


def reason_columns(
    model: Any, X: pd.DataFrame, n_reasons: int, output: Any = None, only: str | None = None
) -> pd.DataFrame:
    """The answer that is `explained`, its `baseline`, and each row's largest effects on it.

    `reason_1` names a column of `X`, and `effect_1` is what it adds. `output` is `explain`'s; of
    three classes or more it is by default each row's likeliest. With `only` as `raising` or
    `lowering`, the other effects are left out, and a row that has too few gets gaps.
    """
    if only not in (None, "raising", "lowering"):
        raise ValueError(f"reasons can be only 'raising' or only 'lowering'; got {only!r}")
    if not hasattr(model, "explain"):
        raise ValueError("only a regression or classification model of priorflow's gives reasons")
    classes = getattr(model, "classes_", None)
    if classes is None:
        outputs = np.full(len(X), output or "mean", object)
    elif output is None and len(classes) > 2:
        outputs = model.predict_dist(X).mode.astype(object)
    else:
        by_text = {str(label): label for label in classes.tolist()}
        label = classes.tolist()[-1] if output is None else by_text.get(str(output), output)
        outputs = np.full(len(X), label, object)
    X = X[[name for name in model.column_kinds_ if name in X]]
    shares = np.empty((len(X), 1 + X.shape[1]))
    for each in pd.unique(outputs):
        shares[outputs == each] = model.explain(X[outputs == each], each)
    is_used = X.columns != model._relations.group_by
    names, effects = X.columns[is_used].to_numpy(object), shares[:, 1:][:, is_used]
    explained = outputs if classes is None else [f"probability_{each}" for each in outputs]
    columns = {"explained": explained, "baseline": shares[:, 0]}
    sizes = np.abs(effects) if only is None else effects * (1 if only == "raising" else -1)
    noise = 1e-9 * np.abs(effects).sum(1)  # an idle column's share is zero only up to rounding
    for rank, at in enumerate(np.argsort(-sizes, kind="stable").T[:n_reasons], 1):
        cells = np.arange(len(X)), at
        is_given = (sizes[cells] > noise) | (only is None)
        columns[f"reason_{rank}"] = np.where(is_given, names[at], np.array(None))
        columns[f"effect_{rank}"] = np.where(is_given, effects[cells], np.nan)
    return pd.DataFrame(columns)


def total_columns(
    dist: Any, by: pd.DataFrame, unfamiliar: ArrayLike, level: float, quantiles: Sequence[float]
) -> pd.DataFrame:
    """The total of the rows that agree in the columns of `by`, (N, columns), of which there may be
    none. Each is indexed by the position of its first row."""
    if not hasattr(dist, "sum"):
        raise ValueError("only a regression model of priorflow's gives totals")
    keys = [np.zeros(len(by)), *(read_levels(column)[0] for _, column in by.items())]
    totals = {}
    for _, rows in pd.Series(np.arange(len(by))).groupby(keys, sort=False):
        total = number_columns(dist[rows.to_numpy()].sum(), level, quantiles)
        total.insert(0, "rows", len(rows))
        totals[rows.iloc[0]] = total.assign(unfamiliar_rows=np.asarray(unfamiliar)[rows].sum())
    return pd.concat(totals).droplevel(1)


def beside(rows: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """The user's columns and then the answers, which get a prefix where their name is taken."""
    added = {}
    for name, values in answers.items():
        while name in rows or name in added:
            name = f"predicted_{name}"
        added[name] = values.to_numpy()
    return pd.concat([rows, pd.DataFrame(added, rows.index)], axis=1)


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
