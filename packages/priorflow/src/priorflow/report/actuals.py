"""Actual against expected: in total, and in bands of the prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.io.errors import quoted
from priorflow.plain import Floats, Indices
from priorflow.report.evaluation import Evaluation
from priorflow.target.survival import is_right_censored

_MOST_BANDS, _FEWEST_ROWS_IN_A_BAND = 10, 5


@dataclass(frozen=True)
class Actuals:
    """What each row has of a `quantity` and was `expected` to have, (N,), over its `exposure`.

    The model ranks the rows by `risk`, which does not depend on their outcomes.
    """

    quantity: str
    actual: Floats
    expected: Floats
    risk: Floats
    exposure: Floats

    def means(self, parts: Indices) -> pd.DataFrame:
        """`actual` and `expected` for each unit of exposure, in each of the rows' `parts`."""
        columns = {name: getattr(self, name) for name in ("actual", "expected", "exposure")}
        sums = pd.DataFrame(columns).groupby(parts).sum()
        return sums[["actual", "expected"]].div(sums["exposure"], axis=0)


def actuals_of(evaluation: Evaluation) -> Actuals | None:
    """None where outcomes do not add up: whole rows, many classes, ranges with an unknown start."""
    table, dist, y = evaluation.table, evaluation.prediction, evaluation.outcomes
    if table.target is None:
        return None
    ones = np.ones(len(table.target))
    if table.task == "classification":
        if len(dist.classes) != 2:
            return None
        chances, quantity = dist.probabilities[:, 1], f"share of {quoted(dist.classes[1])}"
        return Actuals(quantity, (y == dist.classes[1]) * 1.0, chances, chances, ones)
    if evaluation.ends is not None:
        low, high = evaluation.ends
        if not is_right_censored(low, high):
            return None
        hazards = _hazards(dist, low, low == high)
        return Actuals("events per row", (low == high) * 1.0, hazards, -dist.mean, ones)
    quantity, exposure = f"mean {table.target.name}", ones
    if name := table.roles.get("exposure"):
        quantity, exposure = f"{table.target.name} per {name}", table.features[name].to_numpy()
    return Actuals(quantity, y, dist.mean, dist.mean / exposure, exposure)


def bands(values: Floats, most: int = _MOST_BANDS) -> Indices:
    """Each row's band, from 0 for the lowest values. Bands are near equal; ties stay together."""
    n_bands = int(np.clip(len(values) // _FEWEST_ROWS_IN_A_BAND, 1, most))
    ranks = np.searchsorted(np.sort(values), values)
    return np.unique(ranks * n_bands // len(values), return_inverse=True)[1]


def _hazards(dist: Any, times: Floats, is_event: NDArray[np.bool_]) -> Floats:
    """The hazard that each row ran up while it was observed, which is its expected events.

    An event at a step of the curve, as on a grid, counts as lying anywhere within that step.
    """
    after = np.maximum(dist.sf(times), 1e-300)
    before = np.maximum(1 - dist.cdf_below(times), after)
    is_in_a_step = is_event & (before - after > 1e-9)
    areas = before * (1 - np.log(before)) - after * (1 - np.log(after))
    return np.where(is_in_a_step, areas / np.maximum(before - after, 1e-9), -np.log(after))
