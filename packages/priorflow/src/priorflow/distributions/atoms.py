"""A distribution with some values that carry mass of their own."""

import numpy as np

from priorflow.distributions.distribution import Distribution, Moments
from priorflow.plain import Floats


class AtomDistribution(Distribution):
    """The sorted `values`, (A,), and the `rest`, under J plausible models with `weights`, (J,).

    `chances`, (J, A + 1, B), are each model's probabilities of the values, and then of the rest.
    """

    def __init__(
        self, values: Floats, weights: Floats, chances: Floats, rest: Distribution
    ) -> None:
        self.values, self.weights, self.chances, self.rest = values[:, None], weights, chances, rest
        overall = np.tensordot(weights, chances, 1)
        self.masses, self.share = overall[:-1], np.maximum(overall[-1], 1e-300)
        self.size = rest.size + len(weights)

    def log_prob(self, y: Floats) -> Floats:
        is_at = self.values == y
        on_grid = self.share * (self.rest.cdf(y) - self.rest.below(y))
        at_atoms = np.log((self.masses * is_at).sum(0) + on_grid)
        return np.where(is_at.any(0), at_atoms, np.log(self.share) + self.rest.log_prob(y))

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        at_atoms = (self.masses * ((low < self.values) & (self.values <= high))).sum(0)
        return np.logaddexp(np.log(at_atoms), np.log(self.share) + self.rest.log_mass(low, high))

    def cdf(self, y: Floats) -> Floats:
        return self._with_atoms(self.rest.cdf(y), self.values <= y)

    def below(self, y: Floats) -> Floats:
        return self._with_atoms(self.rest.below(y), self.values < y)

    def quantile(self, level: Floats) -> Floats:
        values = np.broadcast_to(self.values, self.masses.shape)
        is_past = level > np.stack([self.cdf(value) for value in values])
        is_at = ~is_past & (level > np.stack([self.below(value) for value in values]))
        own = (level - (self.masses * is_past).sum(0)) / self.share
        elsewhere = self.rest.quantile(np.where(is_at.any(0), 0.5, own.clip(1e-15, 1 - 1e-15)))
        return np.where(is_at.any(0), self.values[is_at.argmax(0), 0], elsewhere)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        draws, luck = self.rest.sample(n, rng), rng.random((n, len(self.share)))
        for value, reach in zip(self.values[::-1, 0], self.masses.cumsum(0)[::-1], strict=True):
            draws[luck < reach] = value
        return draws

    def moments(self) -> Moments:
        rest = self.rest.moments()
        outcomes = np.vstack([np.broadcast_to(self.values, self.masses.shape), rest.mean])
        means = (self.chances * outcomes).sum(1)
        mean = self.weights @ means
        departures = np.sqrt(self.weights)[:, None] * (means - mean)
        epistemic = np.hypot(np.hypot.reduce(departures, initial=0), self.share * rest.epistemic)
        spreads = np.sqrt(np.vstack([self.masses, self.share])) * (outcomes - mean)
        within = np.sqrt(self.share) * np.hypot(rest.epistemic, rest.aleatoric)
        std = np.hypot(np.hypot.reduce(spreads), within)
        aleatoric = std * np.sqrt((1 - (epistemic / np.maximum(std, 1e-300)) ** 2).clip(0))
        departures = np.vstack([departures, self.share * rest.departures])
        return Moments(mean, epistemic, aleatoric, departures)

    def _with_atoms(self, of_rest: Floats, counts: np.ndarray) -> Floats:
        # The chances sum to 1 only up to rounding, and the cdf must reach it.
        whole = self.masses.sum(0) + self.share
        return np.minimum(((self.masses * counts).sum(0) + self.share * of_rest) / whole, 1)
