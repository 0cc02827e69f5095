"""The predictive distribution of the regression baselines."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from experiments.methods.base import Problem

_BISECTIONS = 50
_ROUNDING = 1e-6  # of a step: grid values such as 0.1 * 3 are not exact


class NormalMixture:
    """For each of N rows, a mixture of K normals; `means` and `sds` are (N,) or (K, N).

    The normals count equally, unless `shares`, (K, N), says otherwise.

    For a target on a grid, a value gets the mass of its bin, and `log_prob` divides that by the
    bin's width, exactly as for priorflow's own models.

    >>> dist = NormalMixture([0.0], [1.0], Problem("regression", {}, seed=0))
    >>> dist.quantile(0.975).round(2)
    array([1.96])
    """

    def __init__(
        self, means: ArrayLike, sds: ArrayLike, problem: Problem, shares: ArrayLike | None = None
    ) -> None:
        self.grid_step, self._origin = problem.grid_step, problem.grid_origin
        self._means, self._sds = np.broadcast_arrays(
            np.atleast_2d(np.asarray(means, float)), np.atleast_2d(np.asarray(sds, float))
        )
        self._shares = np.asarray(1 / len(self._means) if shares is None else shares, float)
        self.mean = self._average(self._means)
        self.std = np.sqrt(self._average(self._sds**2 + (self._means - self.mean) ** 2))

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        if step := self.grid_step:
            # Mirrored into the lower tail, where the cdf keeps its precision.
            z = -np.abs(self._standardise(self._on_grid(y, 0.5)))
            upper = special.log_ndtr(z + step / 2 / self._sds)
            lower = special.log_ndtr(z - step / 2 / self._sds)
            each = upper + np.log(-np.expm1(lower - upper) / step)
        else:
            each = -(self._standardise(y) ** 2) / 2 - np.log(self._sds * np.sqrt(2 * np.pi))
        return special.logsumexp(each, axis=-2, b=self._shares)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        if self.grid_step:
            y = self._on_grid(y, _ROUNDING) + self.grid_step / 2
        return self._average(special.ndtr(self._standardise(y)))

    def quantile(self, level: float) -> np.ndarray:
        each = self._means + self._sds * special.ndtri(level)
        low, high = each.min(axis=0), each.max(axis=0)
        for _ in range(_BISECTIONS if len(each) > 1 else 0):
            middle = (low + high) / 2
            too_low = self._average(special.ndtr(self._standardise(middle))) < level
            low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
        return self._on_grid(high, 0.5) if self.grid_step else high

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def sample(self, n: int = 1, random_state: Any = None, *, joint: bool = False) -> np.ndarray:
        """Draws, (n, N). Rows are independent, unless a subclass says what they share."""
        draws = self._draw(n, np.random.default_rng(random_state), joint)
        return self._on_grid(draws, 0.5) if self.grid_step else draws

    def _draw(self, n: int, rng: np.random.Generator, joint: bool) -> np.ndarray:
        return self._at_levels(rng.random((n, len(self.mean))), rng)

    def _at_levels(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws from the components that hold these `levels`, (n, N), of the cumulative shares."""
        ends = np.broadcast_to(self._shares, self._means.shape).cumsum(axis=0)[:-1]
        picked = sum((levels >= end for end in ends), np.zeros(levels.shape, int))
        means, sds = (np.take_along_axis(each, picked, 0) for each in (self._means, self._sds))
        return rng.normal(means, sds)

    def _average(self, each: np.ndarray) -> np.ndarray:
        return (self._shares * each).sum(axis=-2)

    def _standardise(self, y: ArrayLike) -> np.ndarray:
        return (np.asarray(y, float)[..., None, :] - self._means) / self._sds

    def _on_grid(self, y: ArrayLike, shift: float) -> np.ndarray:
        return grid_value(y, self.grid_step or 1.0, self._origin, shift)


class SampledModels(NormalMixture):
    """M equally plausible models, each a mixture of K normals. All arrays are (M, K, N).

    Their disagreement is the `epistemic_std`, and a joint draw takes one of them for all the rows.

    >>> means, ones = np.array([[[0.0]], [[4.0]]]), np.ones((2, 1, 1))
    >>> SampledModels(means, ones, Problem("regression", {}, seed=0), ones).epistemic_std
    array([2.])
    """

    def __init__(
        self, means: np.ndarray, sds: np.ndarray, problem: Problem, shares: np.ndarray
    ) -> None:
        self._n_models, n_components, n_rows = means.shape
        flat = (self._n_models * n_components, n_rows)
        weights = shares.reshape(flat) / self._n_models
        super().__init__(means.reshape(flat), sds.reshape(flat), problem, weights)
        self.epistemic_std = (shares * means).sum(axis=1).std(axis=0)

    def _draw(self, n: int, rng: np.random.Generator, joint: bool) -> np.ndarray:
        levels = rng.random((n, len(self.mean)))
        if joint:  # each model's components take up one stretch of the levels
            levels = (rng.integers(self._n_models, size=(n, 1)) + levels) / self._n_models
        return self._at_levels(levels, rng)


class NormalPosterior(NormalMixture):
    """A normal posterior of the function's values, (N,), plus normal noise.

    `covariance` computes that of the values, (N, N), which only joint draws need.
    """

    def __init__(
        self,
        means: np.ndarray,
        epistemic_std: np.ndarray,
        noise_sd: float,
        problem: Problem,
        covariance: Callable[[], np.ndarray],
    ) -> None:
        super().__init__(means, np.hypot(epistemic_std, noise_sd), problem)
        self.epistemic_std, self._noise_sd, self._covariance = epistemic_std, noise_sd, covariance

    def _draw(self, n: int, rng: np.random.Generator, joint: bool) -> np.ndarray:
        if not joint:
            return super()._draw(n, rng, joint)
        values = rng.multivariate_normal(self.mean, self._covariance(), n, "ignore", method="eigh")
        return rng.normal(values, self._noise_sd)


def grid_value(y: ArrayLike, step: float, origin: float, shift: float) -> np.ndarray:
    """The grid value at or below y plus `shift` steps."""
    return origin + step * np.floor((np.asarray(y, float) - origin) / step + shift)
