"""Permutation importance, at a cost that hardly grows with the number of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorflow.distributions.answers import predict
from priorflow.plain import Floats, Indices
from priorflow.report.evaluation import Evaluation

_MOST_GROUPS = 32
_ROWS_IN_A_ROUND, _CELLS_IN_A_ROUND = 20_000, 1_000_000
_FEWEST_ROWS, _MOST_SHUFFLES = 30, 3
_LARGEST_RISE = 1e6  # a shuffled row may be impossible, and infinities cannot be ranked or drawn


@dataclass(frozen=True)
class Importances:
    """The `rises` in NLL by column, largest first, measured on `n_rows` rows."""

    rises: pd.Series
    n_rows: int


def importances(evaluation: Evaluation) -> Importances:
    """Many columns are first shuffled in groups, of which each round keeps the weightiest."""
    features, rng = evaluation.table.features, np.random.default_rng(0)
    n_rows, n_columns = features.shape
    budget = min(_ROWS_IN_A_ROUND, _CELLS_IN_A_ROUND // n_columns)
    n_kept = _MOST_GROUPS // 2
    if evaluation.outcomes is None:  # a flow over whole rows costs far more for each cell
        budget, n_kept = budget // 2, n_kept // 2
    per_group = max(_FEWEST_ROWS, budget // min(n_columns, _MOST_GROUPS))
    sample = rng.permutation(n_rows)[:per_group]
    n_shuffles = min(_MOST_SHUFFLES, per_group // len(sample))
    rows = np.tile(sample, n_shuffles)
    donors = np.concatenate([rng.permutation(sample) for _ in range(n_shuffles)])
    candidates = np.arange(n_columns)
    while len(candidates) > _MOST_GROUPS:
        groups = np.array_split(rng.permutation(candidates), _MOST_GROUPS)
        order = np.argsort(-_rises(evaluation, groups, rows, donors), kind="stable")
        candidates = np.concatenate([groups[at] for at in order[:n_kept]])
    rises = _rises(evaluation, list(candidates[:, None]), rows, donors)
    ranked = pd.Series(rises, features.columns[candidates]).sort_values(ascending=False)
    return Importances(ranked, len(sample))


def _rises(
    evaluation: Evaluation, groups: Sequence[Indices], rows: Indices, donors: Indices
) -> Floats:
    """For each group, the rise in NLL when `rows` take its columns from `donors`.

    All are predicted at once, since every call pays for reading every column.
    """
    features = evaluation.table.features
    is_shuffled = np.zeros((features.shape[1], len(groups), 1), bool)
    for at, group in enumerate(groups):
        is_shuffled[group, at] = True
    shuffled = {
        name: column.array.take(np.where(where, donors, rows).ravel())
        for (name, column), where in zip(features.items(), is_shuffled, strict=True)
    }
    y = None if evaluation.outcomes is None else np.tile(evaluation.outcomes[rows], len(groups))
    log_probs = predict(evaluation.estimator, pd.DataFrame(shuffled)).log_prob(y)
    before = evaluation.log_probs[rows].clip(-_LARGEST_RISE)
    return (before - log_probs.clip(-_LARGEST_RISE).reshape(len(groups), -1)).mean(axis=1)
