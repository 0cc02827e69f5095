"""The arithmetic of a block of predictive mixtures, on the standardised scale z."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from priorflow.distributions.components import Gaussians
from priorflow.plain import Floats
from priorflow.target.observed import Observed

_FLOW_VALUES_AT_ONCE = 2**15  # a flow keeps some thirty numbers for each value, in every block
_MOST_ROOT_STEPS, _ROUGH_STEPS = 200, 3
_ODD = (0.797704, 0.0368194, -0.00032061)  # tanh of this odd polynomial is nearly erf(u / √2)


class Mixture:
    """The mixtures of B rows, whose density beyond each of the `ends` is multiplied by its leak."""

    def __init__(
        self, parts: Gaussians, ends: tuple[float, float], leaks: tuple[float, float] = (0.0, 0.0)
    ) -> None:
        self.ends, self.factors = ends, np.array([leaks[0], 1.0, leaks[1]])
        self.support = -math.inf if leaks[0] else ends[0], math.inf if leaks[1] else ends[1]
        # A centre pushed out of the support, far from the training rows, would leave no mass in it.
        self.parts = replace(parts, loc=parts.loc.clip(*self.support))
        # The plain mixture's cdf where each of the three stretches begins and ends, (4, B).
        self.cuts = np.stack([self._plain_cdf(z) for z in (-math.inf, *ends, math.inf)])
        self.masses = self.factors[:, None] * np.diff(self.cuts, axis=0)
        self.mass = np.maximum(self.masses.sum(0), 1e-300)

    def log_prob(self, observed: Observed) -> Floats:
        """Of points, or of ranges that cross neither end."""
        log_probs = self.parts.log_likelihood(observed) - np.log(self.mass) + observed.offset
        if self.support == self.ends:
            return log_probs
        middles = ((observed.low + observed.high) / 2).clip(*self.support)
        return log_probs + np.log(self._factors_at(middles))

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        log_masses = np.full(len(low), -np.inf)
        stretches = pairwise((-math.inf, *self.ends, math.inf))
        for stretch, factor in zip(stretches, self.factors, strict=True):
            if factor and stretch[0] < stretch[1]:
                start, stop = (end.clip(*stretch).clip(-1e100, 1e100) for end in (low, high))
                own = self.log_prob(Observed.between(start, stop))
                log_masses = np.logaddexp(log_masses, np.where(start >= stop, -np.inf, own))
        return log_masses

    def cdf(self, z: Floats) -> Floats:
        within = self.parts.mass_below(z).clip(self.cuts[:-1], self.cuts[1:]) - self.cuts[:-1]
        share = (self.factors @ within / self.mass).clip(0, 1)
        return np.select([z <= self.support[0], z >= self.support[1]], [0.0, 1.0], share)

    def quantile(self, level: Floats) -> Floats:
        """(B,) from (B,) levels inside (0, 1), by Halley's method kept inside a shrinking bracket.

        A mixture's quantile lies between those of its components, which gives the first bracket.
        """
        parts, weights = self.parts, self._weights
        goal = self._plain_levels(level).clip(1e-300, 1 - 1e-16)
        each = parts.from_noise(np.broadcast_to(ndtri(goal), parts.loc.shape))
        low, high = each.min(0), each.max(0)
        z = _rough_quantile(parts, weights, goal).clip(low, high)
        z = np.where(np.isnan(z), _total(weights, each), z)
        tolerance = 1e-11 * np.minimum(level, 1 - level) * self.mass + 4e-16 * goal
        # A step leaves about the cube of the last error, or through a flow its square.
        last_excess = tolerance * (1e7 if parts.flow is None else 1e5)
        result, pending, last_move = z.copy(), np.arange(len(z)), high - low
        for _ in range(_MOST_ROOT_STEPS):
            result[pending] = z
            u, log_slope = parts.to_noise(z)
            excess = _total(weights, ndtr(u)) - goal
            low, high = np.where(excess < 0, z, low), np.where(excess < 0, high, z)
            heights = weights * np.exp(np.maximum(log_slope - 0.5 * u * u, -500))
            height = heights.sum(0)
            move = excess / height * math.sqrt(2 * math.pi)
            curving = 0 * move
            if parts.flow is None:
                curving = move * _total(heights, u / parts.scale) / height
                move /= 1 + curving.clip(-1, 1) / 2
            is_sound = (low < z - move) & (z - move < high) & (2 * np.abs(move) < last_move)
            move = np.where(is_sound, move, z - (low + high) / 2)
            is_last = is_sound & (np.abs(excess) < last_excess) & (np.abs(curving) < 1e-3)
            result[pending[is_last]] -= move[is_last]
            is_open = (np.abs(excess) > tolerance) & (z - move != z) & ~is_last
            if not is_open.any():
                break
            z, last_move = z - move, np.abs(move)
            if not is_open.all():
                parts, weights = parts.take(is_open), weights[:, is_open]
                z, low, high, goal, tolerance, last_excess, pending, last_move = (
                    row[is_open]
                    for row in (z, low, high, goal, tolerance, last_excess, pending, last_move)
                )
        return result.clip(*self.support)

    def _plain_cdf(self, z: float) -> Floats:
        if math.isfinite(z):
            return self.parts.mass_below(z)
        return np.full(self.parts.loc.shape[1], float(z > 0))

    def _plain_levels(self, level: Floats) -> Floats:
        """The plain mixture's cdf where this one's is `level`."""
        earlier = self.masses.cumsum(0) - self.masses
        within = (level * self.mass - earlier).clip(0, self.masses)
        start = self.cuts[0 if self.factors[0] else 1]
        return start + (within / np.maximum(self.factors, 1e-300)[:, None]).sum(0)

    def _factors_at(self, z: Floats) -> Floats:
        return self.factors[(z >= self.ends[0]).astype(np.intp) + (z > self.ends[1])]

    @cached_property
    def _weights(self) -> Floats:
        return np.exp(self.parts.log_weight)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """(n, B): a component and a stretch for each draw, then the inverse of its cdf there."""
        parts, (n_parts, n_rows) = self.parts, self.parts.loc.shape
        inner = [ndtr(parts.to_noise(end)[0]) for end in self.ends]
        cuts = np.stack([np.zeros_like(inner[0]), *inner, np.ones_like(inner[0])])
        stretches = np.flatnonzero(self.factors)
        low, high = (cuts[at].reshape(-1, n_rows) for at in (stretches, stretches + 1))
        weights = (self.factors[stretches, None, None] * self._weights).reshape(-1, n_rows)
        chosen, rows = pick(weights * (high - low), n, rng), np.arange(n_rows)
        level = rng.uniform(low[chosen, rows], high[chosen, rows]).clip(1e-16, 1 - 1e-16)
        index = chosen % n_parts, rows
        shape = None if parts.shape is None else parts.shape[index]
        picked = replace(parts, loc=parts.loc[index], scale=parts.scale[index], shape=shape)
        return picked.from_noise(ndtri(level)).clip(*self.support)

    def quadrature(self, n_nodes: int, reach: float) -> tuple[Floats, Floats]:
        """Values of z and their masses, both (nodes, J, B), for expectations.

        It is the midpoint rule in each component's noise, out to `reach` sds. Every component
        shifts its nodes differently, so that errors at jumps (bin edges, the support's ends)
        cancel.
        """
        shifts = (np.arange(len(self.parts.loc)) * (math.sqrt(5) - 1) / 2 + 0.5) % 1
        u = ((2 * (np.arange(n_nodes)[:, None] + shifts) / n_nodes - 1) * reach)[..., None]
        n_flow_values = 0 if self.parts.flow is None else n_nodes * self.parts.loc.size
        pieces = np.array_split(u, np.clip(n_flow_values // _FLOW_VALUES_AT_ONCE, 1, n_nodes))
        z = np.concatenate([self.parts.from_noise(piece) for piece in pieces])
        masses = softmax(-0.5 * u * u, 0) * self._weights
        if any(map(math.isfinite, self.ends)):
            masses = masses * self._factors_at(z) + 1e-300
        return z, masses / masses.sum((0, 1))


def _total(weights: np.ndarray, values: np.ndarray) -> Floats:
    return np.einsum("jb,jb->b", weights, values)


def _rough_quantile(parts: Gaussians, weights: Floats, goal: Floats) -> Floats:
    """A start, from Newton's steps on a normal cdf that costs a tenth as much. NaN if they fail."""
    if parts.flow is not None:
        return np.full(len(goal), np.nan)
    mean, score = _total(weights, parts.loc), ndtri(goal)
    apart = parts.loc - mean
    sd = np.sqrt(_total(weights, apart * apart + parts.scale * parts.scale))
    with np.errstate(all="ignore"):
        centres, gains, shares = (
            array.astype(np.float32) for array in (apart / sd, sd / parts.scale, weights)
        )
        z, peaks = score, shares * gains
        for _ in range(_ROUGH_STEPS):
            u = ((z.astype(np.float32) - centres) * gains).clip(-5, 5)
            squares = u * u
            odd = np.tanh(u * (_ODD[0] + squares * (_ODD[1] + squares * _ODD[2])))
            found = ndtri((0.5 + 0.5 * _total(shares, odd)).clip(1e-7, 1 - 1e-7))
            slope = _total(peaks, np.exp(-0.5 * squares)) * np.exp(0.5 * found * found)
            z = z - ((found - score) / slope).clip(-0.5, 0.5)
    return mean + sd * z


def pick(masses: Floats, n: int, rng: np.random.Generator) -> np.ndarray:
    """(n, B): components drawn in proportion to their `masses`, (J, B)."""
    cumulative = masses.cumsum(0).T
    chosen = [np.searchsorted(row[:-1], rng.random(n) * row[-1]) for row in cumulative]
    return np.array(chosen).T
