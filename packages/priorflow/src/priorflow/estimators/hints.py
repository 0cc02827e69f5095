"""Noticing rows that are related, when the fit was not told."""

import re
import warnings

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from priorflow.ensemble.sample import shared_variance
from priorflow.plain import Floats
from priorflow.table.relations import group_codes
from priorflow.table.schema import read_days

_GROUP_NAME = re.compile(
    r"(^|[\W_])(id|uid)s?([\W_]|$)|(?-i:[a-z]I[dD]$)|subject|patient|person|participant|customer|client"
    r"|user|account|household|site|store|shop|school|hospital|clinic|firm|company|machine|batch|group",
    re.IGNORECASE,
)
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_GROUPS = 40, 50_000, 8
_CLEAR_LIKENESS = 0.2  # the correlation of the targets of two rows in a group, or next in time


def warn_of_related_rows(frame: pd.DataFrame, kinds: dict[str, str], y: Floats) -> None:
    """For a fit that splits at random: name a column that seems to be the rows' time or group."""
    frame, y = frame.iloc[:_MOST_ROWS], rankdata(y[:_MOST_ROWS])
    if len(y) < _FEWEST_ROWS or y.min() == y.max():
        return
    y = (y - y.mean()) / y.std()
    enough = max(_CLEAR_LIKENESS, 4 / len(y) ** 0.5)
    for name, kind in kinds.items():
        if kind == "date" and _likeness_in_time(read_days(frame[name]), y) > enough:
            hint, likeness = "order_by", "rows that are close in"
        elif kind != "date" and _seems_to_group(frame[name], kind, y, enough):
            hint, likeness = "group_by", "rows with the same"
        else:
            continue
        new = "come later" if hint == "order_by" else "come from new groups"
        warnings.warn(
            f"{likeness} {name!r} have similar targets, but the fit validates on random rows. If "
            f"new rows will {new}, its intervals are too narrow: pass {hint}={name!r} (at the "
            f"command line: --{hint.replace('_', '-')})",
            stacklevel=2,
        )


def _likeness_in_time(days: Floats, y: Floats) -> float:
    """The correlation of neighbours in time, or of the means of neighbouring dates."""
    is_dated = ~np.isnan(days)
    codes = np.unique(days[is_dated], return_inverse=True)[1]
    if len(codes) < _FEWEST_ROWS or codes.max() < _FEWEST_GROUPS:
        return 0.0
    means = np.bincount(codes, y[is_dated]) / np.bincount(codes)
    means -= means.mean()
    return float(means[1:] @ means[:-1] / (means @ means + 1e-300) - 2 / np.sqrt(len(means)))


def _seems_to_group(column: pd.Series, kind: str, y: Floats, enough: float) -> bool:
    is_named = bool(_GROUP_NAME.search(str(column.name)))
    if not is_named and kind != "categorical":
        return False
    codes = group_codes(column)
    n_groups = len(np.unique(codes))
    comes_in_runs = int(np.count_nonzero(np.diff(codes))) < 1.2 * n_groups
    is_likely = is_named or (comes_in_runs and n_groups >= 2 * _FEWEST_GROUPS)
    return (
        is_likely
        and _FEWEST_GROUPS <= n_groups <= len(y) / 2
        and shared_variance(y, codes) > enough
    )
