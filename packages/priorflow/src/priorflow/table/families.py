"""Rows that repeat one case, as after a join that brought columns of its own.

They are no copies, since those columns differ, but they share the outcome and the case's columns.
So they have to stay on one side of every split, like the rows of a group.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorflow.plain import Indices
from priorflow.table.checksums import cell_checksums
from priorflow.table.copies import n_pairs, outcome_checksums, tie_share

_FEWEST_FAMILIES, _LARGEST_MEAN_SIZE, _REPEATED_SHARE = 30, 20, 0.2
_KEYS_TO_TRY = 3
_AGREEMENT = 0.95  # within a family, on the scale from chance (0) to always (1)


def find_families(frame: pd.DataFrame, kinds: Mapping[str, str], y: Any) -> Indices | None:
    """(N,): each row's family, or None where the rows do not come in families.

    >>> rng = np.random.default_rng(0)
    >>> joined = pd.DataFrame({"age": rng.random(50).repeat(2), "call": rng.random(100)})
    >>> find_families(joined, dict.fromkeys(joined, "numeric"), rng.random(50).repeat(2))[:4]
    array([0, 0, 1, 1])
    """
    outcomes = pd.factorize(outcome_checksums(y, len(frame)))[0]
    features = [pd.factorize(cell_checksums(frame[n], kind))[0] for n, kind in kinds.items()]
    keys = sorted(filter(_could_name_cases, [outcomes, *features]), key=tie_share)
    for key in keys[:_KEYS_TO_TRY]:
        # Rounded outcomes also tie by chance, and then share any column that predicts them well.
        chances = [
            _agreement_nearby(column, key, y) if key is outcomes else 0 for column in features
        ]
        pairs = zip(features, chances, strict=True)
        if _follows(outcomes, key) and any(_follows(own, key, chance) for own, chance in pairs):
            are_equal = all(_agreement(column, key) >= _AGREEMENT for column in features)
            return None if are_equal else key  # whether equal rows are copies is another question
    return None


def _could_name_cases(codes: Indices) -> bool:
    sizes = np.bincount(codes)
    repeated = sizes[sizes > 1]
    return bool(
        len(repeated) >= _FEWEST_FAMILIES
        and repeated.sum() >= _REPEATED_SHARE * len(codes)
        and sizes[codes].mean() <= _LARGEST_MEAN_SIZE
    )


def _follows(codes: Indices, key: Indices, least_chance: float = 0.0) -> bool:
    """Whether rows with the same `key` have the same `codes`, far beyond chance."""
    chance = max(tie_share(codes), least_chance)
    # A class that few rows have agrees within every family by luck.
    is_telling = (1 - chance) * n_pairs(key, np.ones(len(key))) >= 2 * _FEWEST_FAMILIES
    return is_telling and _agreement(codes, key) - chance >= _AGREEMENT * (1 - chance)


def _agreement_nearby(codes: Indices, outcomes: Indices, y: Any) -> float:
    """How often rows with one outcome and with the next larger one have the same `codes`."""
    firsts = np.unique(outcomes, return_index=True)[1]
    values = np.reshape(y, (len(outcomes), -1))[firsts, 0]
    in_order = codes[firsts[np.argsort(values if values.dtype.kind in "iuf" else firsts)]]
    return float(np.mean(in_order[1:] == in_order[:-1]))


def _agreement(codes: Indices, key: Indices) -> float:
    return tie_share(key * (codes.max() + 1) + codes) / tie_share(key)
