"""A fit's table, and which of its rows are learned from and which judge the members."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.members.task import Fold
from priorflow.plain import Floats, Indices
from priorflow.stack.folds import Splitter
from priorflow.table.copies import find_originals
from priorflow.table.relations import Relations, group_codes


@dataclass(frozen=True)
class Table:
    """N rows with their outcomes `y` and their `weights`, (N,), of which a copy has none.

    `y` holds class labels, (N,), or the ends of T targets' ranges, (N, T, 2).
    """

    frame: pd.DataFrame
    y: NDArray[Any]
    weights: Floats

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def used(self) -> Indices:
        """The rows that have a weight."""
        return np.flatnonzero(self.weights)

    @property
    def labels(self) -> NDArray[Any]:
        """(N,): one value to stand for each outcome."""
        return self.y if self.y.ndim == 1 else self.y[:, 0, 0]

    def take(self, rows: Any) -> "Table":
        return Table(self.frame.iloc[rows], self.y[rows], self.weights[rows])

    def some(self, n_rows: int) -> Indices:
        """Up to so many of the `used` rows, by a fixed draw."""
        return np.random.default_rng(0).permutation(self.used)[:n_rows]


def read_groups(groups: Any, frame: pd.DataFrame, relations: Relations) -> Indices | None:
    """Codes, (N,), from `fit`'s `groups` or from the column `group_by`."""
    codes = relations.groups(frame)
    if groups is not None:
        if codes is not None:
            raise ValueError("give either group_by or fit's groups, not both")
        if np.shape(groups) != (len(frame),):
            raise ValueError(f"groups must have shape ({len(frame)},), got {np.shape(groups)}")
        codes = group_codes(pd.Series(np.asarray(groups)))
    if codes is not None and codes.min() == codes.max():
        raise ValueError("all rows are in one group, so none is left to validate on")
    return codes


def with_users_folds(splitter: Splitter, cv: Any, table: Table, are_classes: bool) -> Splitter:
    """`cv` is a number of folds, or anything else that scikit-learn takes for one."""
    from sklearn.model_selection import check_cv

    if isinstance(cv, Integral) and splitter.relates_rows:
        raise ValueError("a number as cv splits without regard to groups and time: leave it out")
    # The user's own splits number all the rows, copies included.
    rows = table.used if isinstance(cv, Integral) else np.arange(len(table))
    cv, own = check_cv(cv, table.labels, classifier=are_classes), table.take(rows)
    splits = cv.split(own.frame, own.labels, splitter.groups)
    folds = [Fold(rows[training], rows[held]) for training, held in splits]
    if any(np.isin(*fold).any() for fold in folds):
        raise ValueError("cv gave a split that validates on rows that it trains on")
    return replace(splitter, given=folds)


def with_held_rows(
    splitter: Splitter, training: Indices, n_held: int, held_groups: Indices | None
) -> Splitter:
    """The splitter of the `training` rows followed by held ones, which make its only fold."""
    groups, n_rows = splitter.groups, len(training) + n_held
    if groups is not None:
        new = np.arange(n_held) if held_groups is None else held_groups
        groups = np.append(groups[training], groups.max() + 1 + new)
    times = None if splitter.times is None else np.zeros(n_rows)
    fold = Fold(*np.split(np.arange(n_rows), [len(training)]))
    return Splitter(splitter.rules, splitter.rng, None, groups, times, [fold])


def without_copies(
    held: Table, training: Table, kinds: Mapping[str, str], needed: Collection[Any]
) -> Table:
    """The user's validation rows that are no copies, of `training` rows or of each other."""
    names = held.frame.columns
    both = pd.concat([training.frame[names], held.frame], ignore_index=True)
    y = np.concatenate([training.y, held.y])
    originals = find_originals(both, {name: kinds[name] for name in names}, y, needed)
    is_fresh = (originals == np.arange(len(both)))[len(training) :]
    if is_fresh.any():
        return held.take(is_fresh)
    warnings.warn(
        "every row of validation_data is a training row, so the ranges will be too narrow",
        stacklevel=2,
    )
    return held
