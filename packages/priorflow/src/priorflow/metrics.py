"""Scores of predictive distributions and class probabilities.

They use only a distribution's public methods, so that every model is scored by the same code.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from priorflow.plain import Floats
from priorflow.target import survival
from priorflow.target.censoring import has_ranges, known_values, read_ranges

__all__ = [
    "Distribution",
    "auc",
    "classification_scores",
    "confidence_bins",
    "crps",
    "interval_coverage",
    "nll_scorer",
    "pit",
    "regression_scores",
]

_CRPS_NODES = 97
_NODES_AT_ONCE = 16
_NODES_BESIDE_AN_ATOM, _ROWS_WITH_ATOMS_AT_ONCE = 48, 20_000
_GRID_TOLERANCE = 1e-3  # of a step: grid values such as 0.1 * 3 carry rounding errors
_SMALLEST_PROBABILITY = 1e-15


class Distribution(Protocol):
    """What scoring needs of N predictive distributions. `cdf` takes (N,) or (K, N) values.

    One that lists `atoms`, values with a probability of their own, needs `cdf_below` and indexing.
    """

    @property
    def grid_step(self) -> float | None: ...
    @property
    def mean(self) -> Floats: ...
    @property
    def std(self) -> Floats: ...
    def log_prob(self, y: Any, /) -> Floats: ...
    def cdf(self, y: Any, /) -> Floats: ...
    def interval(self, level: float, /) -> tuple[Floats, Floats]: ...


def regression_scores(dist: Distribution, y: ArrayLike) -> dict[str, float]:
    """Score N distributions against N outcomes, in the outcomes' units.

    Returns `nll`, `rmse`, `crps`, the `coverage_90` and mean `width_90` of the central 90%
    intervals, and `calibration_error`: the mean distance between a quantile's level (1% to 99%)
    and the share of outcomes below it. At an atom both ends count as inside, as on a grid, and
    `nll` takes the mass there: it does not compare with that of a model without that atom.

    A `censored` `y` gets `nll`, the `concordance` of the means, `calibration_error` and, if it is
    censored on the right only, `integrated_brier`.
    """
    if has_ranges(y):
        return _censored_scores(dist, y)
    y = _outcomes(dist, y)
    low, high = dist.interval(0.9)
    return {
        "nll": float(-np.mean(dist.log_prob(y))),
        "rmse": float(np.sqrt(np.mean((dist.mean - y) ** 2))),
        "crps": float(np.mean(_crps(dist, y, low, high))),
        "coverage_90": float(np.mean(is_inside(y, low, high, dist.grid_step))),
        "width_90": float(np.mean(high - low)),
        "calibration_error": _calibration_error(dist, y),
    }


def _censored_scores(dist: Distribution, y: Any) -> dict[str, float]:
    low, high = _ends(dist, y)
    scores = {
        "nll": float(-np.mean(dist.log_prob(y))),
        "concordance": survival.concordance(dist.mean, low, high),
    }
    if survival.is_right_censored(low, high):
        scores["integrated_brier"] = survival.integrated_brier(dist.cdf, low, high)
    return scores | {"calibration_error": _calibration_error(dist, y)}


def _calibration_error(dist: Distribution, y: Any) -> float:
    levels = np.arange(1, 100) / 100
    shares_below = np.searchsorted(np.sort(pit(dist, y)), levels, side="right") / len(y)
    return float(np.mean(np.abs(shares_below - levels)))


def nll_scorer(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """The mean log-likelihood of the rows, so that greater is better: scikit-learn's `scoring`.

    It takes any of priorflow's estimators, or a `Pipeline` that ends in one, and `y` as its `fit`
    does. Candidates that differ in `grid` or `atoms` have likelihoods that do not compare.

    >>> from sklearn.model_selection import GridSearchCV
    >>> from priorflow import Regressor
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 60, 1))
    >>> y, choices = (np.sin(3 * X) + noise / 10)[:, 0], {"members": [["forest"], ["kernel"]]}
    >>> search = GridSearchCV(Regressor(random_state=0), choices, scoring=nll_scorer, cv=2)
    >>> search.fit(X, y).best_params_
    {'members': ['kernel']}
    """
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        if not hasattr(estimator, "steps"):
            estimator = estimator.best_estimator_
            continue
        X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
    if hasattr(estimator, "predict_proba"):
        log_probs = class_log_probs(estimator.predict_proba(X), np.ravel(y), estimator.classes_)
        log_probs = np.maximum(log_probs, np.log(_SMALLEST_PROBABILITY))
    elif hasattr(estimator, "predict_dist"):
        if y is None:
            raise ValueError("nll_scorer needs the outcomes y to score a regressor")
        log_probs = estimator.predict_dist(X).log_prob(y)
    elif hasattr(estimator, "score_samples"):
        log_probs = estimator.score_samples(X)
    else:
        raise TypeError(f"{type(estimator).__name__} predicts no distribution, so it has no NLL")
    return float(np.average(log_probs, weights=sample_weight))


def is_inside(y: Floats, low: Floats, high: Floats, grid_step: float | None) -> NDArray[np.bool_]:
    """Whether each interval holds its outcome. Both ends count as inside."""
    slack = _GRID_TOLERANCE * (grid_step or 0.0)
    return (low - slack <= y) & (y <= high + slack)


def pit(dist: Distribution, y: ArrayLike) -> Floats:
    """The probability integral transform, (N,): uniform when the distributions are calibrated.

    On a grid and at an atom, each value is drawn (with a fixed seed) within the jump of the cdf at
    the outcome, and for a `censored` outcome within its range.
    """
    return drawn_within(*pit_ranges(dist, y))


def drawn_within(below: Floats, above: Floats) -> Floats:
    return below + np.random.default_rng(0).random(len(below)) * (above - below)


def pit_ranges(dist: Distribution, y: ArrayLike) -> tuple[Floats, Floats]:
    """The probability of an outcome below each one, and of one up to it or to its range's end."""
    if has_ranges(y):
        low, high = _ends(dist, y)
        known = known_values(low, high)
        below, above = _jump(dist, known)
        starts, stops = dist.cdf(np.where(np.isinf([low, high]), known, [low, high]))
        below = np.select([low == high, np.isinf(low)], [below, 0.0], starts)
        above = np.select([low == high, np.isinf(high)], [above, 1.0], stops)
        return below, above
    return _jump(dist, _outcomes(dist, y))


def _jump(dist: Any, y: Floats) -> tuple[Floats, Floats]:
    """P(Y < y) and P(Y ≤ y)."""
    if dist.grid_step:
        below, above = dist.cdf(np.stack([y - dist.grid_step / 2, y + dist.grid_step / 2]))
        return below, above
    above = dist.cdf(y)
    return dist.cdf_below(y) if len(getattr(dist, "atoms", ())) else above, above


def interval_coverage(pit_values: ArrayLike) -> tuple[Floats, Floats]:
    """Levels from 0 to 1, and the share of outcomes inside the central interval of each.

    >>> levels, shares = interval_coverage([0.01, 0.4, 0.6, 0.8])
    >>> float(levels[10]), float(shares[10])
    (0.5, 0.5)
    """
    levels = np.arange(21) / 20
    smallest_covering_level = np.sort(np.abs(2 * np.asarray(pit_values, dtype=float) - 1))
    covered = np.searchsorted(smallest_covering_level, levels, side="right")
    return levels, covered / len(smallest_covering_level)


def crps(dist: Distribution, y: ArrayLike) -> Floats:
    """The continuous ranked probability score of each row, (N,), by quadrature of the cdf."""
    return _crps(dist, _outcomes(dist, y), *dist.interval(0.9))


def _crps(dist: Any, y: Floats, low: Floats, high: Floats) -> Floats:
    """Integrate F² below the outcome and (1 − F)² above it, by the trapezoid rule.

    On a grid the nodes are grid values, and the sum is exact where they touch.
    """
    has_atoms, n_rows = len(getattr(dist, "atoms", ())) > 0, _ROWS_WITH_ATOMS_AT_ONCE
    if has_atoms and len(y) > n_rows:
        blocks = (slice(start, start + n_rows) for start in range(0, len(y), n_rows))
        return np.concatenate([_crps(dist[b], y[b], low[b], high[b]) for b in blocks])
    step = dist.grid_step or 0.0
    slack = _GRID_TOLERANCE * step

    def area(nodes: Floats, heights: Floats) -> Floats:
        widths = np.diff(nodes, axis=0)
        trapezoids = widths * (heights[1:] + heights[:-1])
        stair_corrections = np.minimum(widths, step) * (heights[:-1] - heights[1:])
        return (trapezoids + stair_corrections).sum(axis=0) / 2

    cdf_at_y, total = dist.cdf(y + slack), None
    for nodes in [_nodes_around_atoms(dist)] if has_atoms else _nodes(dist, low, high):
        if step:
            nodes = low + step * np.round((nodes - low) / step)
        cdf = dist.cdf(nodes + slack)
        total = np.maximum(nodes[0] - y, 0) if total is None else total
        total += area(np.minimum(nodes, y), np.minimum(cdf, cdf_at_y) ** 2)
        total += area(np.maximum(nodes, y), (1 - np.maximum(cdf, cdf_at_y)) ** 2)
    return total + np.maximum(y - nodes[-1], 0)


def _nodes(dist: Distribution, low: Floats, high: Floats) -> Iterator[Floats]:
    """A few at a time: dense inside the 90% interval, then ever sparser out to ten sds."""
    centre = (low + high) / 2
    # Nearly all of a rare count's mass is at zero, and its 90% interval has no width.
    scale = np.maximum((high - low) / 4, max(dist.grid_step or 0.0, np.finfo(float).tiny))
    reach = np.fmin(10 * dist.std + np.abs(dist.mean - centre), 1e3 * scale)
    extent = np.arcsinh(np.maximum(reach / scale, 8.0))
    positions = np.linspace(-1, 1, _CRPS_NODES)[:, None]
    for start, stop in pairwise(range(0, _CRPS_NODES, _NODES_AT_ONCE)):
        yield centre + scale * np.sinh(positions[start : stop + 1] * extent)


def _nodes_around_atoms(dist: Any) -> Floats:
    """Nodes on the scale of the mass that is not at the atoms, and closing in on each atom.

    The 90% interval would not do: it has no width where an atom holds nearly all the mass.
    """
    atoms = np.array(dist.atoms, float)[:, None] + np.zeros(len(dist.mean))
    masses, offsets = dist.cdf(atoms) - dist.cdf_below(atoms), atoms - dist.mean
    share = np.maximum(1 - masses.sum(0), 1e-9)
    shift = -(masses * offsets).sum(0) / share
    variance = (dist.std**2 - (masses * offsets**2).sum(0)) / share - shift**2
    centre, sd = dist.mean + shift, np.sqrt(np.maximum(variance, 1e-12 * dist.std**2))
    spread = np.sinh(np.linspace(-1, 1, _CRPS_NODES) * np.arcsinh(40))[:, None] / 4
    nodes = [centre + sd * spread, atoms, atoms - (dist.grid_step or 0.0)]
    fractions = np.append(1e-9, np.geomspace(1e-4, 1, _NODES_BESIDE_AN_ATOM))[:, None]
    for atom in atoms:
        distances = fractions * (np.abs(centre - atom) + sd)
        nodes += [atom - distances, atom + distances]
    return np.sort(np.vstack(nodes), axis=0)


def _ends(dist: Distribution, y: Any) -> tuple[Floats, Floats]:
    ranges = read_ranges(y)
    _outcomes(dist, known_values(ranges["low"], ranges["high"]))
    return ranges["low"], ranges["high"]


def _outcomes(dist: Distribution, y: ArrayLike) -> Floats:
    if has_ranges(y):
        raise ValueError("this score needs exact outcomes, and y is censored")
    y = np.array(y, dtype=float)
    if y.shape != dist.mean.shape or y.ndim != 1 or not len(y):
        raise ValueError(f"y needs one outcome a row, shape {dist.mean.shape}; got {y.shape}")
    if not np.isfinite(y).all():
        raise ValueError(f"y is missing or infinite at position {np.argmin(np.isfinite(y))}")
    return y


def classification_scores(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike
) -> dict[str, float]:
    """Score (N, C) probabilities, whose columns follow `classes`, against N labels.

    Returns `nll` (log-loss), `brier` (halved for two classes, as in scikit-learn), `ece` (of the
    top class, in 15 equal bins) and `accuracy`. A label outside `classes` has probability 1e-15.

    >>> scores = classification_scores([[0.8, 0.2], [0.6, 0.4]], ["no", "yes"], ["no", "yes"])
    >>> round(scores["brier"], 3), scores["accuracy"]
    (0.2, 0.5)
    """
    confidence, accuracy, counts = confidence_bins(probabilities, labels, classes)
    probabilities, is_label = _one_hot(probabilities, labels, classes)
    of_label = (probabilities * is_label).sum(axis=1)
    squared_error = (probabilities**2).sum(axis=1) - 2 * of_label + 1
    return {
        "nll": -float(np.mean(np.log(np.maximum(of_label, _SMALLEST_PROBABILITY)))),
        "brier": float(np.mean(squared_error) / (2 if probabilities.shape[1] == 2 else 1)),
        "ece": float(np.average(np.abs(accuracy - confidence), weights=counts)),
        "accuracy": float(np.average(accuracy, weights=counts)),
    }


def auc(probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike) -> float:
    """The area under the ROC curve of (N, C) probabilities, or NaN if all N labels are alike.

    Of several classes it is the mean, over those that occur, of each against the rest.

    >>> auc([[0.8, 0.2], [0.6, 0.4], [0.3, 0.7]], ["no", "yes", "no"], ["no", "yes"])
    0.5
    """
    from sklearn.metrics import roc_auc_score

    probabilities, is_label = _one_hot(probabilities, labels, classes)
    occurring = np.flatnonzero(is_label.any(axis=0) & ~is_label.all(axis=0))
    areas = [roc_auc_score(is_label[:, at], probabilities[:, at]) for at in occurring]
    return float(np.mean(areas)) if areas else math.nan


def class_log_probs(probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike) -> Floats:
    """Each label's log-probability, (N,): −inf for one that is no class."""
    probabilities, is_label = _one_hot(probabilities, labels, classes)
    with np.errstate(divide="ignore"):
        return np.log((probabilities * is_label).sum(axis=1))


def confidence_bins(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike, n_bins: int = 15
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The top class's mean probability, its accuracy and the row count, in each occupied bin."""
    probabilities, is_label = _one_hot(probabilities, labels, classes)
    confidence = probabilities.max(axis=1)
    correct = is_label[np.arange(len(is_label)), probabilities.argmax(axis=1)]
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(bins, confidence) / counts, np.bincount(bins, correct) / counts, counts


def _one_hot(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike
) -> tuple[Floats, NDArray[np.bool_]]:
    probabilities = np.asarray(probabilities, dtype=float)
    is_label = np.asarray(labels, dtype=object)[:, None] == np.asarray(classes, dtype=object)
    if probabilities.shape != is_label.shape or not len(is_label):
        raise ValueError(
            f"probabilities need a row per label and a column per class, shape {is_label.shape}; "
            f"got {probabilities.shape}"
        )
    return probabilities, is_label
