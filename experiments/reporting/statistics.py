"""Paired comparisons: within a table, whose splits overlap, and across tables."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from experiments.reporting.table import Estimate

LEVEL = 0.05
FEWEST_TABLES = 6  # on fewer, winning them all is not significant
_USUAL_TEST_RATIO = 1 / 9
_DIVERGED = 0.5  # nats


def paired(cells: pd.DataFrame) -> Estimate:
    """One table's mean difference, by the corrected resampled t-test (Nadeau and Bengio 2003).

    Splits share most of their training rows, so more of them add less than independent ones would.
    """
    plain = Estimate.of(cells["difference"])
    ratio = (cells["n_test"] / cells["n_train"]).astype(float).fillna(_USUAL_TEST_RATIO).mean()
    se = plain.se * math.sqrt(1 + plain.n * ratio)
    return plain._replace(se=se, mark="*" * (p_value(plain._replace(se=se)) < LEVEL))


def p_value(estimate: Estimate) -> float:
    """Two-sided, for a true mean of zero. It is NaN for one split."""
    if estimate.n < 2:
        return math.nan
    if not estimate.se:
        return float(not estimate.mean)
    return float(2 * stats.t.sf(abs(estimate.mean) / estimate.se, estimate.n - 1))


def across_tables(differences: pd.Series) -> float:
    """The p-value of Wilcoxon's signed-rank test on each table's mean (Demšar 2006)."""
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values of a family of tests, each raised to allow for the others (Holm 1979).

    >>> holm([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(raised, 1)[np.argsort(order)].tolist()


def has_diverged(cells: pd.DataFrame) -> pd.Series:
    """Test NLLs far above both their model's usual one, and what the split did to other models.

    A model's only split is held against its validation NLL.
    """
    of_model = cells.groupby(["dataset", "model"])["nll"]
    is_alone = of_model.transform("size") == 1
    rise = cells["nll"] - of_model.transform("median").mask(
        is_alone, cells["validation_nll"].astype(float)
    )
    of_split = rise.groupby([cells["dataset"], cells["split"]])
    shared = of_split.transform("median").clip(lower=0).where(of_split.transform("size") > 2, 0)
    return rise - shared > _DIVERGED
