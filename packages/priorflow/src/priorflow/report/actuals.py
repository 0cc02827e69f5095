"""Actual against expected: in total, and in bands of the prediction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorflow.io.errors import quoted
from priorflow.plain import Floats, Indices
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import plain
from priorflow.target.censoring import known_values
from priorflow.target.survival import observed_survival

_MOST_BANDS, _FEWEST_ROWS_IN_A_BAND = 10, 5


@dataclass(frozen=True)
class Actuals:
    """What each row has of a `quantity` and was `expected` to have, (N,), over its `exposure`.

    The model ranks the rows by `risk`, which does not depend on their outcomes, and gives each
    one's `variances`.
    """

    quantity: str
    actual: Floats
    expected: Floats
    risk: Floats
    exposure: Floats
    variances: Floats

    def take(self, rows: Indices) -> "Actuals":
        arrays = {name: own[rows] for name, own in vars(self).items() if name != "quantity"}
        return Actuals(self.quantity, **arrays)

    def means(self, parts: Indices) -> pd.DataFrame:
        """`actual` and `expected` for each unit of exposure, in each of the rows' `parts`."""
        columns = {name: getattr(self, name) for name in ("actual", "expected", "exposure")}
        sums = pd.DataFrame(columns).groupby(parts).sum()
        return sums[["actual", "expected"]].div(sums["exposure"], axis=0)


@dataclass(frozen=True)
class Horizon:
    """Censored outcomes between `low` and `high`, and each one's `risk` of ending by a `time`."""

    time: float
    low: Floats
    high: Floats
    risk: Floats

    @property
    def quantity(self) -> str:
        return f"share that ends by {plain(self.time)}"

    def means(self, parts: Indices) -> pd.DataFrame:
        """The `actual` share, allowing for censoring, and the `expected` one, in each part."""
        expected = pd.Series(self.risk).groupby(parts).mean()
        each, times = [parts == at for at in expected.index], np.array([self.time])
        actual = [1 - known_survival(self.low[rows], self.high[rows], times)[0] for rows in each]
        return pd.DataFrame({"actual": actual, "expected": expected})


def known_survival(low: Floats, high: Floats, times: Floats) -> Floats:
    """The observed survival curve. Past its last row it is NaN, unless it has fallen to zero."""
    left = observed_survival(low, high, times)
    return np.where((times <= known_values(low, high).max()) | (left == 0), left, np.nan)


def horizons_of(evaluation: Evaluation) -> list[Horizon]:
    """Up to three times, by which a quarter, a half and three quarters of the known ends came."""
    assert evaluation.ends is not None
    low, high = evaluation.ends
    ends = high[np.isfinite(high)] if np.isfinite(high).any() else low
    times = np.unique(np.quantile(ends, [0.25, 0.5, 0.75], method="lower"))
    if (low == high).any() and not evaluation.prediction.grid_step:
        digits = 2 + int(np.log10(max(1.0, np.abs(times).max() / (np.ptp(times) or np.inf))))
        times = np.unique([float(f"{time:.{digits}g}") for time in times])
    return [Horizon(float(time), low, high, evaluation.prediction.cdf(time)) for time in times]


def of_class(evaluation: Evaluation, position: int) -> Actuals:
    dist = evaluation.prediction
    label, chances = dist.classes[position], dist.probabilities[:, position]
    actual, ones = (evaluation.outcomes == label) * 1.0, np.ones(len(chances))
    variances = chances * (1 - chances)
    return Actuals(f"share of {quoted(label)}", actual, chances, chances, ones, variances)


def actuals_of(evaluation: Evaluation) -> Actuals | Horizon | None:
    """Of two classes, the rare one's. None for whole rows, and for more classes."""
    table, dist, y = evaluation.table, evaluation.prediction, evaluation.outcomes
    if table.target is None:
        return None
    if table.task == "classification":
        return of_class(evaluation, evaluation.rare_class) if len(dist.classes) == 2 else None
    if evaluation.ends is not None:
        return horizons_of(evaluation)[-1]
    quantity, exposure = f"mean {table.target.name}", np.ones(len(y))
    if name := table.roles.get("exposure"):
        quantity, exposure = f"{table.target.name} per {name}", table.features[name].to_numpy()
    return Actuals(quantity, y, dist.mean, dist.mean / exposure, exposure, dist.std**2)


def bands(values: Floats, most: int = _MOST_BANDS) -> Indices:
    """Each row's band, from 0 for the lowest values. Bands are near equal; ties stay together."""
    n_bands = int(np.clip(len(values) // _FEWEST_ROWS_IN_A_BAND, 1, most))
    ranks = np.searchsorted(np.sort(values), values)
    return np.unique(ranks * n_bands // len(values), return_inverse=True)[1]
