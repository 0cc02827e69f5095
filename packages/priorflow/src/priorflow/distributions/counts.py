"""The distribution of a count: a mixture of negative binomials."""

from abc import abstractmethod

import numpy as np
from scipy.special import betainc

from priorflow.distributions.components import Components, Rates
from priorflow.distributions.distribution import Distribution, Moments, mixture_moments
from priorflow.distributions.mixture import pick
from priorflow.plain import Floats
from priorflow.target.observed import Observed


class WholeDistribution(Distribution):
    """A distribution on 0, 1, 2 and so on, which knows P(Y > y)."""

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return np.log((self._above(low) - self._above(high)).clip(0))

    def cdf(self, y: Floats) -> Floats:
        return (1 - self._above(y)).clip(0, 1)

    def below(self, y: Floats) -> Floats:
        return self.cdf(np.ceil(y) - 1)

    def quantile(self, level: Floats) -> Floats:
        """By bisection, from the bounds that Cantelli's inequality gives."""
        mean, *sds, _ = self.moments()
        std, odds = np.hypot(*sds), np.sqrt(level / (1 - level))
        low, high = np.maximum(np.floor(mean - std / odds) - 1, -1), np.ceil(mean + std * odds)
        for _ in range(int(np.log2((high - low).max())) + 1):
            middle = np.ceil((low + high) / 2)
            is_enough = self._above(middle) <= 1 - level
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return high

    @abstractmethod
    def _above(self, y: Floats) -> Floats: ...


class CountDistribution(WholeDistribution):
    """`rates` over `exposure`, (B,), which is the count that an average row would have."""

    def __init__(self, rates: Components, exposure: Floats) -> None:
        assert isinstance(rates, Rates)
        self.rates, self.exposure, self.size = rates, exposure, len(rates.loc)
        self.masses = np.exp(rates.log_weight)
        self.means, self.excess = rates.means_and_excess(exposure)

    def log_prob(self, y: Floats) -> Floats:
        is_count = np.isfinite(y) & (y >= 0) & (y == np.floor(y))
        observed = Observed.exactly(np.where(is_count, y, 0))._replace(exposure=self.exposure)
        return np.select([is_count, np.isnan(y)], [self.rates.log_likelihood(observed), y], -np.inf)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        index = pick(self.masses, n, rng), np.arange(len(self.exposure))
        means, excess = self.means[index], self.excess[index]
        return rng.poisson(rng.gamma(means / excess, excess)).astype(np.float64)

    def moments(self) -> Moments:
        variances = self.means * (1 + self.excess)
        return mixture_moments(self.masses + 1e-300, self.means, variances, self.rates.draw, 0.0)

    def chances_of_some(self) -> Floats:
        """(J, B): each component's chance of one event or more."""
        return -np.expm1(-self.means / self.excess * np.log1p(self.excess))

    def means_given_some(self) -> Floats:
        """The expected number of events, given that there is one."""
        return self.rates.mean_of(self.means) / self.rates.mean_of(self.chances_of_some())

    def _above(self, y: Floats) -> Floats:
        counts = np.floor(y.clip(0, 1e15))
        each = betainc(counts + 1, self.means / self.excess, self.excess / (1 + self.excess))
        return np.select([y < 0, y >= 1e15], [1.0, 0.0], (self.masses * each).sum(0))
