"""One recalibration for every method, fitted to its out-of-fold answers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from experiments.methods.base import Problem
from experiments.methods.normal_mixture import grid_value

_USUAL = tuple(2 ** (np.arange(-7, 9) / 6))
_RARE = (2.0, 4.0, 8.0, 16.0)
_RARE_SHARES = (0.003, 0.01, 0.03, 0.1)
_SCALES = tuple(sorted({*_USUAL, *_RARE}))
_BISECTIONS = 24
_ROUNDING = 1e-3  # of a grid's step
_SMALLEST = 1e-15  # what a difference of two cdfs can resolve
# The folds' mean errs less than one fold does. Chosen on the tuning tables.
_WIDTH_OF_A_POOL, _NARROWEST_POOL = 0.92, 0.5
_TEMPERATURE_SD = 1.0  # of its logarithm: a weak prior, since some peers are far too sure


@dataclass(frozen=True)
class Stretch:
    """A distribution becomes a mixture of copies, each stretched about the mean by a scale."""

    scales: Sequence[float] = (1.0,)
    shares: Sequence[float] = (1.0,)


def stretched_log_probs(dist: Any, y: np.ndarray, problem: Problem) -> np.ndarray:
    """(scales, N): all that `best_stretch` needs to know of one fold."""
    return np.stack([Pooled([dist], Stretch([scale]), problem).log_prob(y) for scale in _SCALES])


def best_stretch(log_probs: np.ndarray) -> tuple[Stretch, float]:
    """The likeliest usual scale and rare, wider one, and the NLL with them.

    The rare copy keeps a method that is too sure of one row from losing a whole split to it.
    """
    at = dict(zip(_SCALES, log_probs, strict=True))
    nlls = {
        (usual, rare, share): -np.logaddexp(
            at[usual] + np.log1p(-share), at[rare] + np.log(share)
        ).mean()
        for usual, rare, share in itertools.product(_USUAL, _RARE, _RARE_SHARES)
        if usual < rare
    }
    usual, rare, share = best = min(nlls, key=nlls.__getitem__)
    return Stretch([float(usual), rare], [1 - share, share]), float(nlls[best])


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """(N, C) probabilities, flattened by a temperature over 1 and sharpened by one under it."""
    return special.softmax(_logits(probabilities) / temperature, axis=1)


def best_temperature(probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """For (N, C) probabilities and N positions of classes: the temperature, and the NLL with it."""
    logits, rows = _logits(probabilities), np.arange(len(labels))

    def nll(log_temperature: float) -> float:
        log_probs = special.log_softmax(logits / np.exp(log_temperature), axis=1)
        return -float(log_probs[rows, labels].mean())

    def loss(log_temperature: float) -> float:
        return len(labels) * nll(log_temperature) + (log_temperature / _TEMPERATURE_SD) ** 2 / 2

    best = optimize.minimize_scalar(loss, bounds=(-2, 4), options={"xatol": 1e-3}).x
    return float(np.exp(best)), nll(best)


def narrowed_for_a_pool(stretch: Stretch, dists: Sequence[Any]) -> Stretch:
    """`stretch` was fitted to one fold's errors, which hold the folds' usual disagreement already.

    Their mixture adds that again, so it is taken out, as measured by the folds' `dists` of some
    training rows. Where the folds disagree more than usual, the mixture is then wider.
    """
    usual, rare = stretch.scales
    between = np.var([dist.mean for dist in dists], axis=0)
    within = np.mean([dist.std**2 for dist in dists], axis=0)
    variance = (_WIDTH_OF_A_POOL * usual) ** 2 - np.median(between / within)
    return Stretch([max(variance, (_NARROWEST_POOL * usual) ** 2) ** 0.5, rare], stretch.shares)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _SMALLEST))


class Pooled:
    """An equal mixture of the folds' distributions of N rows, each stretched.

    With `are_centred`, as in the files of earlier releases, all are moved to their common mean.
    """

    def __init__(
        self, dists: Sequence[Any], stretch: Stretch, problem: Problem, are_centred: bool = False
    ) -> None:
        self.grid_step, self._origin = problem.grid_step, problem.grid_origin
        self.folds, self._means = dists, np.stack([dist.mean for dist in dists])
        self._copies = list(zip(stretch.scales, stretch.shares, strict=True))
        self.mean = self._means.mean(axis=0)
        self._centres = np.stack([self.mean] * len(dists)) if are_centred else self._means
        self._quantiles: dict[float, np.ndarray] = {}

    @property
    def std(self) -> np.ndarray:
        within = np.mean([dist.std**2 for dist in self.folds], axis=0)
        widening = sum(share * scale**2 for scale, share in self._copies)
        return np.sqrt(widening * within + self._centres.var(axis=0))

    @property
    def epistemic_std(self) -> np.ndarray:
        """The folds' disagreement, with what each says of its own uncertainty."""
        if len(self.folds) == 1:
            return self._copies[0][0] * self.folds[0].epistemic_std
        own = np.mean([getattr(dist, "epistemic_std", 0.0) ** 2 for dist in self.folds], axis=0)
        return np.sqrt(self._copies[0][0] ** 2 * own + self._means.var(axis=0))

    def sample(self, n: int = 1, random_state: Any = None, *, joint: bool = False) -> np.ndarray:
        """Draws, (n, N). With `joint`, each takes one fold for all the rows."""
        rng, shape = np.random.default_rng(random_state), (n, len(self.mean))
        folds = rng.integers(len(self.folds), size=(n, 1) if joint else shape)
        scales, shares = zip(*self._copies, strict=True)
        factors, draws = rng.choice(scales, shape, p=shares), np.zeros(shape)
        for index, dist in enumerate(self.folds):
            own = dist.sample(n, int(rng.integers(2**31)), joint=joint) - self._means[index]
            draws = np.where(folds == index, self._centres[index] + factors * own, draws)
        return self._on_grid(draws, 0.5) if self.grid_step else draws

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        if step := self.grid_step:
            value = self._on_grid(y, 0.5)
            mass = self._smooth_cdf(value + step / 2) - self._smooth_cdf(value - step / 2)
            return np.log(np.maximum(mass, _SMALLEST) / step)
        each = [dist.log_prob(x) + np.log(share / scale) for dist, x, scale, share in self._at(y)]
        return special.logsumexp(each, axis=0)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        step = self.grid_step
        return self._smooth_cdf(self._on_grid(y, _ROUNDING) + step / 2 if step else y)

    def quantile(self, level: float) -> np.ndarray:
        level = round(level, 12)
        if level not in self._quantiles:
            # Twice Chebyshev's bound, since a flow's sd is itself an estimate.
            reach = 2 * (self.std + (self.grid_step or 0)) / np.sqrt(min(level, 1 - level))
            low, high = self.mean - reach, self.mean + reach
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                too_low = self._smooth_cdf(middle) < level
                low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
            self._quantiles[level] = self._on_grid(high, 0.5) if self.grid_step else high
        return self._quantiles[level].copy()

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def _at(self, y: ArrayLike) -> list[tuple[Any, np.ndarray, float, float]]:
        """For each copy: its fold's distribution, where `y` lies in that, its scale and share."""
        return [
            (dist, mean + (np.asarray(y, float) - centre) / scale, scale, share / len(self.folds))
            for dist, mean, centre in zip(self.folds, self._means, self._centres, strict=True)
            for scale, share in self._copies
        ]

    def _smooth_cdf(self, y: ArrayLike) -> np.ndarray:
        """On a grid, a bin's mass is spread evenly over the bin."""

        def own(dist: Any, x: np.ndarray) -> np.ndarray:
            if not (step := self.grid_step):
                return dist.cdf(x)
            value = self._on_grid(x, 0.5)
            below, above = (dist.cdf(value + (shift + _ROUNDING) * step) for shift in (-1, 0))
            return below + (above - below) * ((x - value) / step + 0.5)

        return np.sum([share * own(dist, x) for dist, x, _, share in self._at(y)], axis=0)

    def _on_grid(self, y: ArrayLike, shift: float) -> np.ndarray:
        return grid_value(y, self.grid_step or 1.0, self._origin, shift)
