"""How good a density model is: whether its draws pass for real rows, copy them, and fill gaps."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from priorflow.plain import Floats
from priorflow.table.kinds import base_kinds, read_columns
from priorflow.table.schema import infer_column_kinds, read_days, read_levels, read_numbers
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL

_MOST_ROWS, _FEWEST_ROWS, _N_FOLDS = 10_000, 20, 3
_MOST_ROWS_TO_COMPARE = 4000
Kinds = Mapping[str, str] | None


class Judgement(NamedTuple):
    """A model's `detection_auc`, and the log-densities, (N,), and AUC of independent columns."""

    independent_log_probs: Floats
    auc: float
    independent_auc: float


def judge_density(estimator: Any, frame: Any, seed: int = 0) -> Judgement:
    """Judge a fitted `DensityEstimator` on rows that it has not seen."""
    real, kinds = estimator._read_table(frame), base_kinds(estimator.column_kinds_)
    rng = np.random.default_rng(seed)
    drawn = estimator._draw(min(len(real), _MOST_ROWS), rng)
    shuffled = pd.DataFrame(
        {name: own.array[rng.permutation(len(own))] for name, own in drawn.items()}
    )
    aucs = (detection_auc(real, table, kinds, seed) for table in (drawn, shuffled))
    return Judgement(estimator._independent_log_probs(real), *aucs)


def detection_auc(
    real: pd.DataFrame, drawn: pd.DataFrame, kinds: Kinds = None, seed: int = 0
) -> float:
    """The cross-validated AUC with which LightGBM tells `drawn` rows from `real` ones.

    At 0.5 it cannot, and at 1 it always can. Under 20 rows the answer is NaN. Labels that few real
    rows carry count as one, since a model does not repeat them.

    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["a", "b"])
    >>> detection_auc(rows[:300], rows[300:]) < 0.6 < detection_auc(rows[:300], rows[300:].round())
    True
    """
    import lightgbm

    kinds = infer_column_kinds(real, kinds)
    rng, n_rows = np.random.default_rng(seed), min(len(real), len(drawn), _MOST_ROWS)
    if n_rows < _FEWEST_ROWS:
        return float("nan")
    tables = [table.iloc[rng.permutation(len(table))[:n_rows]] for table in (real, drawn)]
    numbers, is_label = _as_numbers(tables, kinds)
    for column in np.flatnonzero(is_label):
        codes = np.nan_to_num(numbers[:, column], nan=-1).astype(np.intp) + 1
        counts = np.bincount(codes)
        # Both tables are counted, so that the pooling itself gives neither away.
        is_rare = counts[codes] < 2 * FEWEST_ROWS_FOR_A_LABEL
        numbers[:, column] = np.where(is_rare, len(counts), codes)
    is_drawn, folds = np.arange(2 * n_rows) >= n_rows, np.arange(2 * n_rows) % n_rows % _N_FOLDS
    options = {"objective": "binary", "verbose": -1, "num_threads": 1, "seed": seed}
    odds, labelled = np.empty(2 * n_rows), np.flatnonzero(is_label).tolist()
    for fold in range(_N_FOLDS):
        is_held = folds == fold
        rows = lightgbm.Dataset(numbers[~is_held], is_drawn[~is_held], categorical_feature=labelled)
        odds[is_held] = lightgbm.train(options, rows, 100).predict(numbers[is_held], num_threads=1)
    return float(roc_auc_score(is_drawn, odds))


def nearer_to_training(
    training: pd.DataFrame, held: pd.DataFrame, drawn: pd.DataFrame, kinds: Kinds = None
) -> float:
    """The share of draws that lie nearer to a training row than to one of as many held-out rows.

    It is 0.5 for a model that copies nothing. Distances add up numbers over their sd, and one for
    each label or gap that differs. A tie counts half.
    """
    kinds, n_rows = infer_column_kinds(training, kinds), min(len(training), len(held))
    n_rows = min(n_rows, _MOST_ROWS_TO_COMPARE)
    tables = [training[:n_rows], held[:n_rows], drawn[:_MOST_ROWS_TO_COMPARE]]
    numbers, is_label = _as_numbers(tables, kinds)
    real, draws = np.split((numbers / np.where(is_label, 1, _sds(numbers))).T, [2 * n_rows], 1)
    nearest = []
    for block in np.array_split(draws, draws.shape[1] // 200 + 1, axis=1):
        distances = np.zeros((block.shape[1], 2 * n_rows))
        for own, others, is_coded in zip(block[..., None], real, is_label, strict=True):
            steps = np.abs(own - others)
            steps = np.minimum(steps, 1) if is_coded else steps
            distances += np.where(np.isnan(steps), np.isnan(own) != np.isnan(others), steps)
        nearest.append(distances.reshape(-1, 2, n_rows).min(2))
    to_training, to_held = np.concatenate(nearest).T
    return float(np.mean(np.sign(to_held - to_training)) + 1) / 2


def imputation_error(
    impute: Callable[[pd.DataFrame], pd.DataFrame],
    rows: pd.DataFrame,
    kinds: Kinds = None,
    share: float = 0.2,
    seed: int = 0,
) -> float:
    """Hide a `share` of the cells, and score how `impute` fills them.

    A number's error is its absolute difference over the column's sd, and a wrong label's is one.
    """
    kinds = infer_column_kinds(rows, kinds)
    is_hidden = np.random.default_rng(seed).random(rows.shape) < share
    numbers, is_label = _as_numbers([rows, impute(rows.mask(is_hidden))], kinds)
    truth, filled = np.split(numbers, 2)
    errors = np.where(is_label, truth != filled, np.abs(truth - filled) / _sds(truth))
    return float(errors[is_hidden & ~np.isnan(truth)].mean())


def _as_numbers(tables: list[pd.DataFrame], kinds: dict[str, str]) -> tuple[Floats, Any]:
    """The tables, one below the other, with labels as codes; and which columns hold labels."""
    tables, columns, is_label = [read_columns(table, kinds) for table in tables], [], []
    for name, kind in base_kinds(kinds).items():
        read = {"numeric": read_numbers, "date": read_days}.get(kind)
        is_label.append(read is None)
        if read is not None:
            columns.append(np.concatenate([read(table[name]) for table in tables]))
        else:
            codes, levels = read_levels(pd.concat([table[name].astype(object) for table in tables]))
            # In sorted order, so that a code does not tell in which table a label came first.
            ranks = np.where(np.array(levels) == "", np.nan, np.argsort(np.argsort(levels)))
            columns.append(ranks[codes])
    return np.column_stack(columns), np.array(is_label)


def _sds(numbers: Floats) -> Floats:
    sds = pd.DataFrame(numbers).std().to_numpy()
    return np.where(sds > 0, sds, 1.0)
