"""Which rows train, validate and test. Asking for more splits leaves the first ones alone."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

VALIDATION_FRACTION = 0.2
_STANDARD_SEED = 1


class Split(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def random_splits(n_rows: int, n_splits: int, test_fraction: float = 0.1) -> list[Split]:
    """At the default fraction, the splits of Hernández-Lobato and Adams 2015.

    >>> random_splits(1030, 1)[0].test[:5].tolist()
    [87, 751, 655, 942, 778]
    """
    generator = np.random.RandomState(_STANDARD_SEED)
    return [Split(*_cut(generator.permutation(n_rows), test_fraction)) for _ in range(n_splits)]


def given_split(n_train: int, n_test: int) -> Split:
    """The publisher's training rows, followed by its test rows."""
    train, validation, _ = _cut(np.random.RandomState(_STANDARD_SEED).permutation(n_train), 0.0)
    return Split(train, validation, n_train + np.arange(n_test))


def grouped_splits(groups: pd.Series, n_splits: int, test_fraction: float) -> list[Split]:
    """Random splits of the groups, so that no group is on two sides."""
    codes, names = pd.factorize(groups)
    return [
        Split(*(np.flatnonzero(np.isin(codes, part)) for part in split))
        for split in random_splits(len(names), n_splits, test_fraction)
    ]


def ordered_splits(times: pd.Series, n_splits: int, test_fraction: float) -> list[Split]:
    """Split 0 tests on the latest rows; each further split drops those, and cuts the rest alike.

    Validation rows lie between the training and test rows. Rows of one moment stay together.
    """
    moments, _ = pd.factorize(times, sort=True)
    order = np.argsort(moments, kind="stable")
    first_of_moment = np.searchsorted(moments[order], moments[order])
    splits = []
    for _ in range(n_splits):
        train, validation, _ = _cut(order, test_fraction)
        cuts = np.minimum([len(train), len(train) + len(validation)], len(moments) - 1)
        splits.append(Split(*np.split(order, first_of_moment[cuts])))
        order = order[: len(order) - len(splits[-1].test)]
    return splits


def chosen_split(chosen: Any, n_rows: int, index: int) -> Split:
    """The split that a plug-in chose: its test rows, or a tuple of training rows and test rows.

    >>> split = chosen_split(np.arange(10) >= 5, 10, 0)
    >>> list(map(len, split)), split.test.tolist()
    ([4, 1, 5], [5, 6, 7, 8, 9])
    """
    is_pair = isinstance(chosen, tuple) and len(chosen) == 2
    test = _positions(chosen[1] if is_pair else chosen, n_rows)
    others = _positions(chosen[0], n_rows) if is_pair else np.setdiff1d(np.arange(n_rows), test)
    if np.isin(others, test).any():
        raise ValueError("some rows are both training rows and test rows")
    order = np.random.RandomState(_STANDARD_SEED + index).permutation(others)
    train, validation, _ = _cut(order, 0.0)
    return Split(train, validation, test)


def _positions(rows: Any, n_rows: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    are_whole = rows.ndim == 1 and (rows.dtype.kind in "iu" or not len(rows))
    if not are_whole or ((rows < 0) | (rows >= n_rows)).any():
        raise ValueError(f"rows must be {n_rows} booleans, or positions from 0 to {n_rows - 1}")
    return np.unique(rows).astype(int)


def with_fewer_rows(split: Split, n_rows: int, split_kind: str) -> Split:
    """`split`, with `n_rows` to train and validate on. A larger number only adds rows.

    Of rows in time order the latest are kept.
    """
    train, validation, test = split
    if split_kind == "time-ordered":
        latest = np.concatenate([train, validation])[-n_rows:]
        train, validation, _ = _cut(latest, 0.0)
        return Split(train, validation, test)
    if split_kind == "grouped":  # these alone are not in random order
        train, validation = map(np.random.RandomState(_STANDARD_SEED).permutation, split[:2])
    n_held = min(round(n_rows * VALIDATION_FRACTION), len(validation))
    n_held = max(n_held, n_rows - len(train))
    return Split(train[: n_rows - n_held], validation[:n_held], test)


def shared_rows(first: list[Split], second: list[Split]) -> list[Split]:
    """Splits that keep the rules of both: a row takes part only where both put it on one side."""
    return [Split(*map(np.intersect1d, *pair)) for pair in zip(first, second, strict=True)]


def keeping_copies_together(split: Split, originals: np.ndarray, moves_test_rows: bool) -> Split:
    """`split`, with each row on the side of the first of its copies. `originals` is (N,).

    A published split's test rows stay as they are, so that its scores can be compared.
    """
    parts = list(split if moves_test_rows else split[:2])
    rows = np.concatenate(parts)
    sides = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    # By position in the table: by the split's order, training would claim nearly every set.
    in_order = np.argsort(rows)
    _, firsts, sets = np.unique(originals[rows[in_order]], return_index=True, return_inverse=True)
    sides[in_order] = sides[in_order][firsts][sets]
    return Split(*(rows[sides == side] for side in range(len(parts))), *split[len(parts) :])


def _cut(order: np.ndarray, test_fraction: float) -> list[np.ndarray]:
    n_kept = round(len(order) * (10 - 10 * test_fraction) / 10)  # exact for tenths
    return np.split(order, [n_kept - round(n_kept * VALIDATION_FRACTION), n_kept])
