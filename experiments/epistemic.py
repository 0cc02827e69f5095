"""Scores of what a model says that it does not know. A model that cannot say gets none."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from scipy import spatial, special, stats

from experiments.methods.base import Method, Rows
from experiments.methods.features import dense_encoder
from priorflow import metrics

SHARES_KEPT = np.arange(1, 11) / 10
_FAMILIAR_ROWS = 1000
_BATCHES, _ROWS_IN_A_BATCH, _JOINT_DRAWS = 16, 10, 1000
_FARTHEST_LEVEL = 1e-9


def epistemic_scores(
    method: Method, dist: Any, rows: Rows, train: Rows
) -> tuple[dict[str, float], dict[str, Any]]:
    """The scores of `dist`, the method's answer for `rows`, and the arrays for their figure."""
    sd = getattr(dist, "epistemic_std", None)
    if sd is None or not np.any(sd):
        return {}, {}
    curve = rmse_by_share_kept(dist.mean - rows.y, sd)
    familiar = method.predict_dist(train.X[:_FAMILIAR_ROWS]).epistemic_std
    scores = {"rmse_surest_half": float(curve[SHARES_KEPT == 0.5][0])}
    scores["shift_auc"] = detection_auc(familiar, sd)
    if (gain := _joint_gain(method, dist, rows)) is not None:
        scores["joint_nll"] = -float(np.mean(dist.log_prob(rows.y))) - gain
    return scores, {"rmse_by_share_kept": curve}


def rmse_by_share_kept(errors: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The RMSE of the surest tenth of the rows, of the surest fifth, and so on.

    Rows of one `sd` count alike, so that their order is no matter.
    """
    squares = pd.Series(errors**2).groupby(sd).transform("mean").to_numpy()
    counts = np.ceil(np.round(SHARES_KEPT * len(errors), 9)).astype(int)
    return np.sqrt(squares[np.argsort(sd)].cumsum()[counts - 1] / counts)


def detection_auc(familiar: np.ndarray, new: np.ndarray) -> float:
    """The chance that a new row has a higher value than a familiar one.

    >>> detection_auc(np.array([1.0, 3.0]), np.array([2.0, 4.0]))
    0.75
    """
    return float(stats.mannwhitneyu(new, familiar).statistic / len(new) / len(familiar))


def copula_log_density(draws: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> float:
    """The joint log-density of B outcomes, less the sum of their own.

    It is that of a Gaussian copula with the rank correlations of the joint `draws`, (n, B).
    `levels`, (B,), are the outcomes' places in their own distributions.
    """
    ranks = np.lexsort([rng.random(draws.shape), draws], axis=0).argsort(axis=0)
    correlation = np.corrcoef(special.ndtri((ranks + 0.5) / len(draws)), rowvar=False)
    z = special.ndtri(levels.clip(_FARTHEST_LEVEL, 1 - _FARTHEST_LEVEL))
    joint = stats.multivariate_normal(cov=correlation + 1e-6 * np.eye(len(z))).logpdf(z)
    return float(joint - stats.norm.logpdf(z).sum())


def _joint_gain(method: Method, dist: Any, rows: Rows) -> float | None:
    """The mean gain a row from predicting neighbours together: those are what errs together."""
    size, rng = min(_ROWS_IN_A_BATCH, len(rows.X)), np.random.default_rng(0)
    if size < 2 or not _draws_jointly(dist):
        return None
    points = dense_encoder(method.problem.column_kinds).fit_transform(rows.X)
    centres = points[rng.permutation(len(points))[:_BATCHES]]
    batches = np.argsort(spatial.distance.cdist(centres, points), axis=1, kind="stable")[:, :size]
    used, places = np.unique(batches, return_inverse=True)
    draws = method.predict_dist(rows.take(used).X).sample(_JOINT_DRAWS, 0, joint=True)
    levels = metrics.pit(dist, rows.y)[used]
    gains = [copula_log_density(draws[:, b], levels[b], rng) for b in places.reshape(-1, size)]
    return float(np.mean(gains)) / size


def _draws_jointly(dist: Any) -> bool:
    """Whether it has `sample(n, random_state, joint=True)`, as all of a pool's folds must."""
    if hasattr(dist, "folds"):
        return all(map(_draws_jointly, dist.folds))
    return hasattr(dist, "sample") and "joint" in inspect.signature(dist.sample).parameters
