"""How far the errors of different rows go together, and samples that show it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from priorflow.distributions.distribution import Distribution, Moments
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows

_MOST_DIRECTIONS, _MOST_COLUMNS, _MOST_ROWS = 64, 1000, 20_000
_FEWEST_ROWS_A_FLAG = 5


@dataclass(frozen=True)
class Sharing(Plain, tag="shared_errors"):
    """What rows have in common beyond the stack's own draws.

    All rows share the error of a linear fit to the training rows, whose sd, as a multiple of the
    noise, is `level_sd` for the intercept and follows `root`, (P, K), for the slopes. The rows of
    one new group, or of one later period, also share that much of their variance.
    """

    centre: Floats
    root: Floats
    level_sd: float
    within_group: float = 0.0
    within_period: float = 0.0

    @classmethod
    def fit(cls, rows: Rows, n_independent: float) -> "Sharing":
        """`n_independent` is how many independent rows the training `rows` are worth."""
        inputs = _inputs(rows.take(slice(None, None, len(rows) // _MOST_ROWS + 1)), _MOST_COLUMNS)
        # A flag's covariances are the features of the rows that carry it, so a few would show.
        is_set = inputs != np.median(inputs, 0)
        inputs[:, is_set.sum(0) < min(_FEWEST_ROWS_A_FLAG, len(inputs) / 2)] = 0
        centre = inputs.mean(0)
        variances, axes = np.linalg.eigh((inputs - centre).T @ (inputs - centre) / len(inputs))
        # The prior holds the slopes together to about the size of the noise.
        root = axes / np.sqrt(variances.clip(0) * n_independent + len(centre))
        return cls(centre, root[:, -_MOST_DIRECTIONS:].astype(np.float32), n_independent**-0.5)

    def loadings(self, rows: Rows) -> Floats:
        """(K + 1, B): each row's share of independent standard normal errors of the fit."""
        slopes = (_inputs(rows, len(self.centre)) - self.centre) @ self.root
        errors = np.vstack([slopes.T, np.full(len(rows), self.level_sd)])
        return errors / np.sqrt(1 + (errors**2).sum(0))


class Correlations(Protocol):
    """Those of N rows' errors, as a model of their own gives them."""

    def times(self, weights: Floats) -> Floats:
        """The matrix times `weights`, (N,)."""

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """Standard normal scores, (n, N)."""


class Structured(ABC):
    """In place of `Sharing`, for a model that knows the `Correlations` of any rows."""

    within_group = 0.0

    @abstractmethod
    def correlations(self, rows: Rows) -> Correlations: ...


class SharedDraws:
    """`n` joint draws for blocks of rows, by a Gaussian copula that keeps each row's marginal.

    Each row's independent draws are put in the order of a normal score that it partly shares
    (Iman and Conover 1982). `groups`, (N,), are codes, or None if each row is alone.
    """

    def __init__(
        self, sharing: Sharing | None, groups: Indices | None, n: int, rng: np.random.Generator
    ) -> None:
        self.sharing, self.groups, self.n, self.rng = sharing, groups, n, rng
        self.factors: Floats | None = None
        self.group_seed = int(rng.integers(2**63))

    def of(self, distribution: Distribution, rows: Rows, block: slice) -> Floats:
        """(n, B)."""
        moments = distribution.moments()
        std, loadings = _std(moments), _loadings(moments, rows, self.sharing)
        of_group = np.full(len(rows), _group_loading(self.sharing, self.groups))
        if self.factors is None:
            self.factors = self.rng.standard_normal((len(loadings), self.n))

        draws = np.sort(distribution.sample(self.n, self.rng).T)
        # A skewed or discrete outcome follows its score loosely, so the score must share more.
        centred = (draws - draws.mean(1, keepdims=True)) / std[:, None]
        scores = ndtri((np.arange(self.n) + 0.5) / self.n)
        closeness = centred @ scores / (np.linalg.norm(centred, axis=1) * np.sqrt(self.n) + 1e-300)
        shared = np.sqrt((loadings**2).sum(0) + of_group**2)
        gain = 1 / np.maximum(np.maximum(closeness, 0.05), shared)
        latent = (loadings * gain).T @ self.factors
        if self.groups is not None and of_group.any():
            latent += (of_group * gain)[:, None] * self._group_factors(self.groups[block])
        own = np.sqrt((1 - (shared * gain) ** 2).clip(1e-12))
        latent += own[:, None] * self.rng.standard_normal(latent.shape, np.float32)
        np.put_along_axis(latent, latent.argsort(1), draws, 1)
        return latent.T

    def _group_factors(self, groups: Indices) -> Floats:
        codes, positions = np.unique(groups, return_inverse=True)
        each = [np.random.default_rng([self.group_seed, c]).standard_normal(self.n) for c in codes]
        return np.array(each)[positions]


class SharedMoments:
    """The mean, sd, skew and excess kurtosis of a weighted sum of the rows of `SharedDraws`."""

    def __init__(
        self, sharing: Sharing | None, groups: Indices | None, factors: Floats, n_draws: int
    ) -> None:
        self.sharing, self.groups, self.factors = sharing, groups, factors
        self.mean, self.shared = 0.0, np.zeros(1)
        self.sds, self.alone, self.skews, self.kurtoses = np.zeros((4, len(factors)))
        # The draws only give the rows' shapes, so their chance is no business of the caller's.
        self.rng = np.random.default_rng(0)
        self.totals = np.zeros(n_draws)

    def add(self, distribution: Distribution, rows: Rows, block: slice) -> None:
        moments, factors = distribution.moments(), self.factors[block]
        std, loadings = _std(moments), _loadings(moments, rows, self.sharing)
        used = (loadings**2).sum(0) + _group_loading(self.sharing, self.groups) ** 2
        self.mean += float(moments.mean @ factors)
        self.sds[block] = std * factors / np.sqrt(np.maximum(used, 1))
        self.alone[block] = (1 - used).clip(0)
        self.shared = self.shared + loadings @ self.sds[block]
        draws = distribution.sample(len(self.totals), self.rng)
        self.totals += draws @ factors
        z = (draws - moments.mean) / std
        # Hermite's polynomials leave out the chance errors of the draws' mean and variance.
        squares = z * z
        self.skews[block] = (z * (squares - 3)).mean(0)
        self.kurtoses[block] = (squares * (squares - 6) + 3).mean(0)

    def result(self, correlations: Correlations | None = None) -> tuple[float, float, float, float]:
        """The sd, the skew, the excess kurtosis, and how many rows of equal sd they are worth."""
        unit = np.abs(self.sds).max(initial=0)
        if unit < 1e-290:
            return 0.0, 0.0, 0.0, 0.0
        sds, shared = self.sds / unit, self.shared / unit
        # The covariance of the sum with each row's standardised outcome.
        ties = self.alone * sds + np.sign(sds) * (shared @ shared) / np.abs(sds).sum()
        if self.groups is not None:
            of_group = _group_loading(self.sharing, self.groups) ** 2
            ties += of_group * np.bincount(self.groups, sds)[self.groups]
        if correlations is not None:
            ties = correlations.times(sds)
        variance = max(sds @ ties, 1e-30)
        skew = (self.skews * sds) @ ties**2 / variance**1.5
        kurtosis = (self.kurtoses * sds) @ ties**3 / variance**2
        return unit * variance**0.5, skew, kurtosis, (sds @ sds) ** 2 / (sds**4).sum()


def ranks(values: Floats) -> Indices:
    """From 0, along the first axis."""
    return values.argsort(0).argsort(0)


def in_order_of(draws: Floats, scores: Floats) -> Floats:
    """Independent `draws`, (n, ...), rearranged to have the ranks of the joint `scores`."""
    return np.take_along_axis(np.sort(draws, 0), ranks(scores), 0)


def _std(moments: Moments) -> Floats:
    return np.maximum(np.hypot(moments.epistemic, moments.aleatoric), 1e-300)


def _loadings(moments: Moments, rows: Rows, sharing: Sharing | None) -> Floats:
    """(K, B): each row's correlation with the independent errors that all rows share."""
    std = _std(moments)
    loadings = moments.departures / std
    if sharing is None:
        return loadings
    loadings = np.vstack([loadings, sharing.loadings(rows)])
    if not sharing.within_period:
        return loadings
    unshared_variance = (moments.epistemic / std) ** 2 - (loadings**2).sum(0)
    return np.vstack([loadings, np.sqrt(np.maximum(sharing.within_period, unshared_variance))])


def _group_loading(sharing: Sharing | None, groups: Indices | None) -> float:
    return 0.0 if sharing is None or groups is None else sharing.within_group**0.5


def _inputs(rows: Rows, n_columns: int) -> Floats:
    return np.nan_to_num(rows.dense()[:, :n_columns])
