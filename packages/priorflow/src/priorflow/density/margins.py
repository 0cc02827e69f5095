"""One numeric column's own distribution, with its repeated values and its round numbers.

Values lie on a lattice, which is very fine for unrounded numbers. The distribution function gives
each of them an interval of normal scores, so a smooth density of scores keeps all the heaps.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from priorflow.distributions.pooling import stacking_weights
from priorflow.plain import Floats, Plain
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL

# The periods of round numbers, in steps: decimal ones, and those of the clock and the calendar.
_PERIODS = (
    *(base * 10**power for power in range(8) for base in (2, 5, 10, 25)),
    *(3, 4, 6, 7, 12, 15, 30, 60, 900, 3600, 86400),
)
_MOST_HEAPS, _GAIN_OF_A_HEAP = 8, 7.0  # the gain is in nats, over the whole column
_ROWS_A_BAND, _MOST_BANDS = 150, 8
_MOST_POINTS = 5000
_COST_OF_A_KNOT = 1.5


@dataclass(frozen=True)
class Curve(Plain, tag="density.curve"):
    """A smooth distribution: normal scores are piecewise linear in asinh((x − centre) / width)."""

    centre: float
    width: float
    knots: Floats
    scores: Floats

    @classmethod
    def fit(cls, points: Floats, zero: float) -> "Curve":
        """The best of a few curves for sorted `points`, on whose scale the number 0 is `zero`."""
        median, spread = float(np.median(points)), float(np.std(points)) or 1.0
        bulk = float(np.subtract(*np.quantile(points, [0.75, 0.25]))) or spread
        warps = [(median, 1e3 * spread), (median, bulk)]
        if points[0] >= zero - 0.5:
            warps.append((zero, max(float(np.quantile(points, 0.02)) - zero, 1.0) / 2))
        sizes = [size for size in (2, 4, 7, 12, 20, 36, 64) if size <= max(len(points) / 8, 2)]
        curves = [cls._through(points, *warp, size) for warp in warps for size in sizes]
        return max(curves, key=lambda c: c._log_likelihood(points) - _COST_OF_A_KNOT * len(c.knots))

    @classmethod
    def _through(cls, points: Floats, centre: float, width: float, size: int) -> "Curve":
        warped, n = np.arcsinh((points - centre) / width), FEWEST_ROWS_FOR_A_LABEL
        if size == 2:
            ends = np.array([-1.0, 1.0])
            return cls(centre, width, warped.mean() + ends * (warped.std() or 1 / width), ends)
        # Each knot is a mean of several rows, and so no row's own value.
        means = np.convolve(warped, np.ones(n) / n, "valid")
        levels = (np.arange(len(means)) + n / 2) / len(points)
        scores = np.linspace(-1, 1, size) * ndtri(levels[-1])
        return cls(centre, width, np.interp(ndtr(scores), levels, means), scores)

    def score(self, x: Floats) -> Floats:
        return _extended(np.arcsinh((x - self.centre) / self.width), self.knots, self.scores)

    def value(self, scores: Floats) -> Floats:
        warped = _extended(scores, self.scores, self.knots)
        return self.centre + self.width * np.sinh(warped.clip(-100, 100))

    def _log_likelihood(self, points: Floats) -> float:
        if not (np.diff(self.knots) > 0).all():
            return -math.inf
        low, high = self.score(points - 0.5), self.score(points + 0.5)
        return float(np.sum(np.log(np.maximum(high - low, 1e-300)) - (low + high) ** 2 / 8))


def _extended(x: Floats, xs: Floats, ys: Floats) -> Floats:
    """Linear interpolation that goes on past both ends."""
    piece = np.searchsorted(xs[1:-1], x)
    return ys[piece] + (x - xs[piece]) * (np.diff(ys) / np.diff(xs))[piece]


@dataclass(frozen=True)
class Margin(Plain, tag="density.margin"):
    """A distribution on the lattice `origin + step * index`.

    It mixes `atoms`, values that many rows share, with the `curve` rounded in several ways: each
    of the `heaps`, (H, 2), is a period and a remainder of the index. `heap_masses`, (H, bands),
    let large values be rounder than small ones. Unless `is_rounded`, values lie anywhere in a step.
    """

    origin: float
    step: float
    is_rounded: bool
    curve: Curve
    heaps: Floats
    heap_masses: Floats
    atoms: Floats
    atom_masses: Floats

    @classmethod
    def fit(cls, values: Floats, origin: float, step: float, is_rounded: bool) -> "Margin":
        indices, firsts, counts = np.unique(
            np.round((values - origin) / step), return_index=True, return_counts=True
        )
        zero, is_frequent = -origin / step, counts >= FEWEST_ROWS_FOR_A_LABEL
        # The curve explains `smooth` of each value's rows, and atoms take any clear surplus.
        smooth = np.minimum(counts, FEWEST_ROWS_FOR_A_LABEL - 1.0)
        for _ in range(3):
            curve = Curve.fit(_spread_out(indices, smooth), zero)
            heaps, masses = _find_heaps(curve, indices, smooth, zero, is_rounded)
            expected = smooth.sum() * _band_masses(curve, indices, heaps, masses.shape[1])
            expected = expected @ masses.ravel()
            has_surplus = counts > expected + 3 * np.sqrt(expected)
            is_atom = is_frequent & (has_surplus | is_frequent.all())
            smooth = np.where(is_atom, np.minimum(expected, counts - 1.0), counts)
            if is_frequent.all() or not is_atom.any():
                break
        if is_frequent.all():  # then a new value is less likely than one more row
            smooth *= 0.1 / max(smooth.sum(), 0.1)
        masses = masses * max(smooth.sum(), 0.01)
        surplus = (counts - smooth)[is_atom]
        total = masses.sum() + surplus.sum()
        atoms = values[firsts[is_atom]]
        return cls(origin, step, is_rounded, curve, heaps, masses / total, atoms, surplus / total)

    def index(self, values: Floats) -> Floats:
        return np.round((values - self.origin) / self.step)

    def upper_score(self, indices: Floats) -> Floats:
        """The normal score of P(index ≤ `indices`). Far out, it follows the curve alone."""
        inner = indices.clip(*self._reach)
        below = self._atoms_below[np.searchsorted(self._atom_indices, inner, "right")]
        bands = np.linspace(0, 1, self.heap_masses.shape[1] + 1)
        for (period, remainder), masses in zip(self.heaps, self.heap_masses, strict=True):
            edges = remainder + period * (np.floor((inner - remainder) / period) + 0.5)
            below = below + np.interp(ndtr(self.curve.score(edges)), bands, [0, *masses.cumsum()])
        scores = ndtri(below.clip(1e-15, 1 - 1e-15))
        if (is_far := inner != indices).any():
            far, near = indices[is_far] + 0.5, inner[is_far] + 0.5
            scores[is_far] += self.curve.score(far) - self.curve.score(near)
        return scores.clip(-1e6, 1e6)

    def interval(self, values: Floats) -> tuple[Floats, Floats]:
        """The normal scores between which each value lies."""
        indices = self.index(values)
        return self.upper_score(indices - 1), self.upper_score(indices)

    def value(self, scores: Floats, rng: np.random.Generator | None = None) -> Floats:
        """The values whose intervals hold `scores`. `rng` spreads unrounded ones over a step."""
        ladder, ladder_scores = self._ladder
        rung = np.searchsorted(ladder_scores, scores).clip(1, len(ladder) - 1)
        low, high = ladder[rung - 1], ladder[rung]
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            is_above = self.upper_score(middle) >= scores
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        noise = 0 if self.is_rounded or rng is None else rng.uniform(-0.5, 0.5, len(high))
        values = self.snap(self.origin + self.step * (high + noise))
        if not len(self.atoms):
            return values
        nearest = np.searchsorted(self._atom_indices, high).clip(max=len(self.atoms) - 1)
        return np.where(self._atom_indices[nearest] == high, self.atoms[nearest], values)

    def snap(self, values: Floats) -> Floats:
        """Round as the column's values are, to the float that a person would have typed."""
        if not self.is_rounded:
            return values
        decimals = 9 - math.floor(math.log10(self.step))
        exact = self.origin + self.step * self.index(values)
        for fewer in range(min(decimals, 16)):
            if round(self.step, fewer) == self.step and round(self.origin, fewer) == self.origin:
                return exact.round(fewer) + 0.0
        return exact

    @cached_property
    def _atom_indices(self) -> Floats:
        return self.index(self.atoms)

    @cached_property
    def _atoms_below(self) -> Floats:
        return np.append(0, self.atom_masses.cumsum())

    @cached_property
    def _reach(self) -> tuple[float, float]:
        """Between these indices, float64 tells the probabilities of neighbours apart."""
        ends = np.append(self.curve.value(np.array([-4.5, 4.5])), self._atom_indices)
        return max(np.floor(ends.min()) - 1, -(2.0**50)), min(np.ceil(ends.max()), 2.0**50)

    @cached_property
    def _ladder(self) -> tuple[Floats, Floats]:
        """Indices with their scores, between which `value` searches."""
        steps = np.round(self.curve.value(np.linspace(-7, 7, 2000))).clip(-(2.0**51), 2.0**51)
        indices = np.unique([*steps, *self._reach, *self._atom_indices])
        return indices, np.maximum.accumulate(self.upper_score(indices))


def _spread_out(indices: Floats, counts: Floats) -> Floats:
    """Sorted points, about one a row, that spread each index's rows evenly over its step."""
    n_points = int(np.clip(counts.sum(), 2, _MOST_POINTS))
    ends = counts.cumsum()
    ranks = (np.arange(n_points) + 0.5) * ends[-1] / n_points
    owners = np.searchsorted(ends, ranks)
    return indices[owners] + 0.5 - (ends[owners] - ranks) / counts[owners]


def _band_masses(curve: Curve, indices: Floats, heaps: Floats, n_bands: int) -> Floats:
    """(indices, heaps × bands): each index's probability, if a band of the curve is so rounded."""
    periods, remainders = heaps.T
    low, high = (ndtr(curve.score(indices[:, None] + side * periods)) for side in (-0.5, 0.5))
    starts = np.arange(n_bands)
    low, high = ((n_bands * end[..., None] - starts).clip(0, 1) for end in (low, high))
    is_on = (indices[:, None] - remainders) % periods == 0
    return ((high - low + 1e-30) * is_on[..., None]).reshape(len(indices), -1)


def _find_heaps(
    curve: Curve, indices: Floats, counts: Floats, zero: float, is_rounded: bool
) -> tuple[Floats, Floats]:
    """Add, one at a time, the way of rounding that explains the `counts` best."""
    heaps, masses = np.array([[1.0, 0.0]]), np.ones(1)
    if not is_rounded:
        return heaps, masses[:, None]
    stride = len(indices) // _MOST_POINTS + 1
    if stride > 1:  # a stride through sorted indices could fall in with a period
        some = np.random.default_rng(0).permutation(len(indices))[::stride]
        indices, counts = indices[some], counts[some]

    @np.errstate(divide="ignore")
    def fitted_masses(heaps: Floats, n_bands: int, prior_rows: Floats | float) -> Floats:
        log_likelihoods = np.log(_band_masses(curve, indices, heaps, n_bands))
        return stacking_weights(log_likelihoods.T, counts, prior_rows)

    span = np.subtract(*curve.value(np.array([1.5, -1.5])))
    periods = [period for period in _PERIODS if period < span / 2]
    pairs = [(each, rest) for each in periods for rest in _remainders(indices, each, round(zero))]
    options = np.array(pairs, float)
    of_options = _band_masses(curve, indices, options, 1) if len(options) else None
    while of_options is not None and len(heaps) <= _MOST_HEAPS:
        ratios = of_options / (_band_masses(curve, indices, heaps, 1) @ masses)[:, None]
        shares = (0.005, 0.02, 0.08, 0.25, 0.6, 0.9)
        gains = np.max([counts @ np.log1p(share * (ratios - 1)) for share in shares], 0)
        if gains.max() < _GAIN_OF_A_HEAP:
            break
        heaps = np.vstack([heaps, options[gains.argmax()]])
        masses = fitted_masses(heaps, 1, 0.1)
    n_bands = int(np.clip(counts.sum() // _ROWS_A_BAND, 1, _MOST_BANDS)) if len(heaps) > 1 else 1
    masses = fitted_masses(heaps, n_bands, np.repeat(masses, n_bands) * 10)
    return heaps, masses.reshape(len(heaps), n_bands)


def _remainders(indices: Floats, period: int, zero: int) -> set[float]:
    """That of round numbers, and the commonest, as of prices in .99. A week has each weekday."""
    if period == 7:
        return set(range(7))
    # Distinct values are counted, since one repeated value is no way of rounding.
    remainders, n_values = np.unique(indices % period, return_counts=True)
    is_habit = n_values.max() >= FEWEST_ROWS_FOR_A_LABEL + 2 * len(indices) / period
    return {zero % period, remainders[n_values.argmax()]} if is_habit else {zero % period}
