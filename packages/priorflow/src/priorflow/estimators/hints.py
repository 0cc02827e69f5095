"""Noticing rows that are related, when the fit was not told."""

import re
import warnings

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from priorflow.plain import Floats
from priorflow.stack.sample import shared_variance
from priorflow.table.relations import group_codes
from priorflow.table.schema import read_days, read_numbers

GROUP_NAME = re.compile(
    r"(^|[\W_])(id|uid)s?([\W_]|$)|(?-i:[a-z]I[dD]$)|subject|patient|person|participant|customer|client"
    r"|user|account|household|site|store|shop|school|hospital|clinic|firm|company|machine|batch|group",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(
    r"(t|time|timestamp|date|day|week|month|quarter|year|period)([\W_]?(no|nr|num|number|index))?",
    re.IGNORECASE,
)
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_GROUPS = 40, 20_000, 8
_CLEAR_LIKENESS = 0.2  # the correlation of two rows in a group, or next in time
_SMOOTH = 0.45  # the correlation of neighbouring values' mean errors, above which they are no codes
_WANDERING = 0.7  # the correlation of successive errors
_LONGEST_CYCLE = 53  # a column of so few whole numbers may be a place in the day, month or year
_MOST_COLUMNS, _MOST_LEVELS = 60, 12


def warn_of_related_rows(frame: pd.DataFrame, kinds: dict[str, str], y: Floats) -> None:
    """For a fit that splits at random: name a column that seems to be the rows' time or group."""
    frame, y = frame.iloc[:_MOST_ROWS], rankdata(y[:_MOST_ROWS])
    if len(y) < _FEWEST_ROWS or y.min() == y.max():
        return
    y = (y - y.mean()) / y.std()
    enough, errors = max(_CLEAR_LIKENESS, 4 / len(y) ** 0.5), None
    for name, kind in kinds.items():
        column, hint = frame[name], None
        if kind == "date":
            hint = "order_by" if _likeness_in_time(read_days(column), y) > enough else None
        elif _seems_to_group(column, kind, y, enough):
            hint = "group_by"
        elif kind == "numeric" and _may_relate(column):
            errors = _held_out_errors(frame, kinds, y) if errors is None else errors
            hint = _relation_of_a_number(column, y, errors, enough)
        if hint is not None:
            _warn(name, hint)


def wanders(frame: pd.DataFrame, kinds: dict[str, str], times: Floats, y: Floats) -> bool:
    """Whether one series' last level says more than its inputs and a smooth trend leave open."""
    latest = np.argsort(times)[-_MOST_ROWS:]
    frame, kinds = frame.iloc[latest].assign(**{"": times[latest]}), {"": "numeric"} | kinds
    errors = _held_out_errors(frame, kinds, y[latest] - y[latest].mean())
    return bool(errors[1:] @ errors[:-1] > _WANDERING * (errors @ errors))


def _warn(name: str, hint: str) -> None:
    likeness = "rows that are close in" if hint == "order_by" else "rows with the same"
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
    is_named = bool(GROUP_NAME.search(str(column.name)))
    if not is_named and kind != "categorical":
        return False
    codes = group_codes(column)
    n_groups = len(np.unique(codes))
    is_likely = is_named or (_comes_in_runs(codes) and n_groups >= 2 * _FEWEST_GROUPS)
    could_be_groups = _FEWEST_GROUPS <= n_groups <= len(y) / 2
    return is_likely and could_be_groups and shared_variance(y, codes) > enough


def _may_relate(column: pd.Series) -> bool:
    numbers = read_numbers(column)
    is_whole = bool((numbers == np.round(numbers)).all())
    is_likely = is_whole or bool(_TIME_NAME.fullmatch(str(column.name)))
    return is_likely and len(np.unique(numbers)) > _FEWEST_GROUPS


def _relation_of_a_number(
    column: pd.Series, y: Floats, errors: Floats, enough: float
) -> str | None:
    """A measurement's effect is smooth. Time and groups leave `errors` that go together."""
    numbers = read_numbers(column)
    values, codes = np.unique(numbers, return_inverse=True)
    is_sorted, likeness = bool((np.diff(numbers) >= 0).all()), _likeness_in_time(numbers, errors)
    # Rows may also come series by series, each of which counts up through the same times.
    is_counted = (np.diff(codes) == 1).mean() > 0.8
    is_named = bool(_TIME_NAME.fullmatch(str(column.name)))
    if is_named and (is_sorted or is_counted or len(values) > _LONGEST_CYCLE or values[0] > 1):
        return "order_by" if max(likeness, _likeness_in_time(numbers, y)) > enough else None
    are_shared = len(values) <= len(y) / 2 and shared_variance(errors, codes) > enough
    if likeness > (_SMOOTH - 2 / np.sqrt(len(values)) if are_shared else enough):
        return "order_by" if is_named or is_sorted or is_counted else None
    are_many = len(values) >= (_FEWEST_GROUPS if _comes_in_runs(codes) else 2 * _FEWEST_GROUPS)
    return "group_by" if are_shared and are_many else None


def _comes_in_runs(codes: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) < 1.2 * len(np.unique(codes)))


def _held_out_errors(frame: pd.DataFrame, kinds: dict[str, str], y: Floats) -> Floats:
    """Leave-one-out errors of a ridge with a smooth curve for each number, and levels' flags."""
    terms = [np.ones((len(y), 1))]
    for name, kind in list(kinds.items())[:_MOST_COLUMNS]:
        if kind == "numeric":
            ranks = np.nan_to_num(rankdata(read_numbers(frame[name]), nan_policy="omit"))
            terms.append(np.polynomial.legendre.legvander(2 * ranks / len(y) - 1, 4)[:, 1:])
        elif kind == "categorical":
            codes = group_codes(frame[name])
            terms.append(codes[:, None] == np.argsort(-np.bincount(codes))[:_MOST_LEVELS])
    design = np.hstack(terms)
    loads = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T)
    return (y - design @ (loads @ y)) / (1 - np.einsum("np,pn->n", design, loads))
