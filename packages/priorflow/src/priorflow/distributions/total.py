"""The distribution of a sum over rows: a curve with its four moments, or else simulated."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from priorflow.distributions.checks import checked_generator, checked_levels
from priorflow.plain import Floats


class Shape(Protocol):
    def quantile(self, levels: Floats) -> Floats: ...
    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        """P(total ≤ y) and P(total > y), each precise where it is small."""


class Outcomes(NamedTuple):
    """A total lies from `low` to `high` and, if there is a `step`, whole steps from `origin`."""

    low: float
    high: float
    step: float = 0.0
    origin: float = 0.0

    def nearest(self, y: Floats) -> Floats:
        if self.step:
            y = self.origin + self.step * np.ceil((y - self.origin) / self.step - 0.5)
        return y.clip(self.low, self.high) + 0.0

    def edge(self, y: Floats) -> Floats:
        """Up to here, values are `nearest` to an outcome of at most `y`."""
        if not self.step:
            return y
        return self.origin + self.step * (np.floor((y - self.origin) / self.step + 1e-9) + 0.5)


class Total:
    """One distribution, from `Predictive.sum`, with the shapes of a `Predictive` of one row.

    `mean` and `std`, (1,), are exact.
    """

    def __init__(self, mean: float, std: float, shape: Shape, outcomes: Outcomes) -> None:
        self.mean, self.std = np.array([mean]), np.array([std])
        self._shape, self._outcomes = shape, outcomes

    def __len__(self) -> int:
        return 1

    def quantile(self, q: ArrayLike) -> Floats:
        """(1,) for one level from 0 to 1, or (1, Q) for a list of Q."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._outcomes.nearest(self._shape.quantile(checked_levels(q)[None]))

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The central interval's ends, (1,) each."""
        tail = (1 - float(checked_levels(level))) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    def cdf(self, y: ArrayLike) -> Floats:
        """P(total ≤ y), in the shape of `y`, or (1,) for one number."""
        return self._tails(y)[0]

    def sf(self, y: ArrayLike) -> Floats:
        """P(total > y)."""
        return self._tails(y)[1]

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        """Draws, (n, 1)."""
        return self.quantile(checked_generator(n, random_state).random(n).clip(1e-16)).T

    def _tails(self, y: ArrayLike) -> list[Floats]:
        y, outcomes = np.array(y, np.float64, ndmin=1), self._outcomes
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            below, above = self._shape.tails(outcomes.edge(y))
        cases = [np.isnan(y), y >= outcomes.high, y < outcomes.low]
        return [np.select(cases, [np.nan, 1, 0], below), np.select(cases, [np.nan, 0, 1], above)]


class Curve:
    """Johnson's (1949) unbounded curve: up·exp(sZ) − down·exp(−sZ), shifted and scaled.

    If the excess `kurtosis` is under a lognormal's of that `skew`, it is that lognormal.
    """

    def __init__(self, mean: float, std: float, skew: float, kurtosis: float) -> None:
        self.mean, self.std, self.sign = mean, std, np.copysign(1.0, skew)
        skew = max(abs(skew), 1e-3)
        # With w = exp(s²), a lognormal's squared skew is (w − 1)(w + 2)².
        widest = 2 * np.cosh(np.arccosh(1 + skew**2 / 2) / 3) - 1

        def down_for_the_skew(w: float) -> float:
            if _moments(w, 0.0)[1] <= skew:
                return 0.0
            return brentq(lambda down: _moments(w, down)[1] - skew, 0, 1, xtol=1e-9)

        def surplus(w: float) -> float:
            return _moments(w, down_for_the_skew(w))[2] - kurtosis

        w = widest if surplus(widest) >= 0 else brentq(surplus, widest, 4, xtol=1e-7)
        self.s, self.down = np.sqrt(np.log(w)), down_for_the_skew(w)
        self.centre, self.scale = (1 - self.down) * np.sqrt(w), _moments(w, self.down)[0]

    def quantile(self, levels: Floats) -> Floats:
        growth = np.exp(self.s * self.sign * ndtri(levels))
        values = growth - self.down / growth if self.down else growth
        return self.mean + self.sign * self.std * (values - self.centre) / self.scale

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        half = (self.centre + self.sign * self.scale * (y - self.mean) / self.std) / 2
        root = np.hypot(half, np.sqrt(self.down))
        growth = np.where(half >= 0, half + root, self.down / (root + np.abs(half)))
        scores = self.sign * np.log(growth) / self.s
        return ndtr(scores), ndtr(-scores)


def _moments(w: float, down: float) -> tuple[float, float, float]:
    """The sd, skew and excess kurtosis of exp(sZ) − `down` · exp(−sZ), where w = exp(s²)."""
    squares, cross = 1 + down**2, 2 * down
    variance = (w - 1) * (w * squares + cross)
    third = w**0.5 * (w - 1) ** 2 * (w * (w + 2) * (1 - down**3) + 3 * down * (1 - down))
    fourth = (w - 1) ** 2 * (
        w**2 * (w**4 + 2 * w**3 + 3 * w**2 - 3) * (1 + down**4)
        + 2 * w**2 * (w + 2) * cross * squares
        + 6 * (2 * w + 1) * down**2
    )
    return variance**0.5, third / variance**1.5, fourth / variance**2 - 3


class Simulated:
    """Drawn totals on a grid of `step`, whose `n_outer` at each end become exponential tails."""

    def __init__(self, draws: Floats, step: float, n_outer: int) -> None:
        self.draws = np.sort(draws)
        self.low, self.high = self.draws[n_outer] - step / 2, self.draws[-n_outer - 1] + step / 2
        beyond = self.low - draws[draws < self.low], draws[draws > self.high] - self.high
        self.shares = [len(own) / len(draws) for own in beyond]
        self.scales = [own.mean() if len(own) else 1.0 for own in beyond]

    def quantile(self, levels: Floats) -> Floats:
        (left, right), scales = self.shares, self.scales
        in_left_tail = self.low + scales[0] * np.log(levels / left)
        in_right_tail = self.high - scales[1] * np.log((1 - levels) / right)
        inner = np.quantile(self.draws, levels, method="inverted_cdf")
        return np.select([levels < left, 1 - levels < right], [in_left_tail, in_right_tail], inner)

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        left = self.shares[0] * np.exp((y - self.low) / self.scales[0])
        right = self.shares[1] * np.exp((self.high - y) / self.scales[1])
        inner = np.searchsorted(self.draws, y, "right") / len(self.draws)
        cases = [y < self.low, y >= self.high]
        below = np.select(cases, [left, 1 - right], inner)
        return below, np.select(cases, [1 - left, right], 1 - inner)
