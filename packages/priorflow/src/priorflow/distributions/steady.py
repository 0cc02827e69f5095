"""A count that is steadier than Poisson's, or bounded by its number of trials."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, expit, logit

from priorflow.distributions.components import Components
from priorflow.distributions.counts import CountDistribution, WholeDistribution
from priorflow.distributions.distribution import Moments
from priorflow.plain import Floats, Plain

_ROUNDING_VARIANCE = 1 / 6  # what rounding at random adds to a wide distribution
_NARROW_VARIANCE, _WINDOW = 4.0, np.arange(-16.0, 17.0)[:, None]


class SteadyDistribution(WholeDistribution):
    """`most` times a beta variable with these `means` and `variances`, rounded at random.

    A value of 2.3 becomes 3 with the chance 0.3, so the mean is exact, and one trial is a coin.
    Unlike the beta-binomial, it can be steadier than the binomial, and its cdf has a closed form.
    `departures`, (D, B), are as in `Moments`. The other arrays are (B,).
    """

    size = 8

    def __init__(self, most: Floats, means: Floats, variances: Floats, departures: Floats) -> None:
        self.most, self.means, self.departures = most, means, departures
        widest = means * (most - means)
        self.variances = np.minimum(variances, 0.99 * widest)
        concentration = widest / self.variances - 1
        self.a, self.b = concentration * means / most, concentration * (most - means) / most

    def log_prob(self, y: Floats) -> Floats:
        is_count = np.isfinite(y) & (y >= 0) & (y <= self.most) & (y == np.floor(y))
        masses = self._masses(np.where(is_count, y, 0))
        return np.select([is_count, np.isnan(y)], [np.log(masses.clip(1e-300)), y], -np.inf)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        values = self.most * rng.beta(self.a, self.b, (n, len(self.most)))
        return np.minimum(np.floor(values + rng.random(values.shape)), self.most)

    def moments(self) -> Moments:
        variances = self.variances + _ROUNDING_VARIANCE
        if (is_narrow := self.variances < _NARROW_VARIANCE).any():
            counts = np.round(self.means) + _WINDOW
            exact = (self._masses(counts) * (counts - self.means) ** 2).sum(0)
            variances = np.where(is_narrow, exact, variances)
        between = (self.departures**2).sum(0) + 1e-300
        epistemic = np.minimum(between, variances)
        departures = self.departures * np.sqrt(epistemic / between)
        return Moments(self.means, np.sqrt(epistemic), np.sqrt(variances - epistemic), departures)

    def _above(self, y: Floats) -> Floats:
        counts = np.floor(y.clip(-1, self.most))
        is_high = counts >= self.means
        difference = self._beyond(counts, is_high) - self._beyond(counts + 1, is_high)
        return np.where(counts < 0, 1.0, difference + ~is_high).clip(0, 1)

    def _masses(self, counts: Floats) -> Floats:
        before, at, after = (self._beyond(counts + k, counts >= self.means) for k in (-1, 0, 1))
        return (before - 2 * at + after).clip(0)

    def _beyond(self, values: Floats, is_high: np.ndarray) -> Floats:
        """The mean distance past `values`: above where `is_high`, else below, for precision."""
        a, b = np.where(is_high, self.b, self.a), np.where(is_high, self.a, self.b)
        room = np.where(is_high, self.most - values, values)
        share = (room / self.most).clip(0, 1)
        return room * betainc(a, b, share) - self.most * a / (a + b) * betainc(a + 1, b, share)


@dataclass(frozen=True)
class Steadiness(Plain, tag="underdispersion"):
    """Narrows negative binomials to a `SteadyDistribution`, bounded if the exposure `has_trials`.

    `shape` holds the logs of the variance's terms in the mean and in its square, then a log-gain
    and a shift for the log-odds of a trial. A row whose rate is more uncertain than the
    `usual_frailty` gets the difference as well.
    """

    has_trials: bool
    shape: Floats
    usual_frailty: float

    def distribution(
        self, rates: Components, usual: Floats, exposure: Floats
    ) -> SteadyDistribution:
        """`usual`, (B,), is the count that an average row would have over the `exposure`."""
        wide = CountDistribution(rates, usual)
        means, epistemic, _, departures = wide.moments()
        frailty = wide.rates.mean_of(wide.rates.frailty)
        unsure = epistemic**2 + (frailty - self.usual_frailty).clip(0) * means**2
        most = np.ceil(1000 * (means + 1))  # so far off that the beta is a gamma
        if self.has_trials:
            most, odds = np.ceil(exposure), logit((means / exposure).clip(1e-9, 0.995))
            chances = expit(np.exp(self.shape[2]) * odds + self.shape[3])
            means = exposure * chances.clip(max=1 - 1e-9)
        binomial, (plain, squared) = means * (1 - means / most), np.exp(self.shape[:2])
        # Rounding adds variance of its own: a sixth, or nearly all of a small count's.
        variances = binomial**2 * (plain / (binomial + _ROUNDING_VARIANCE) + squared) + unsure
        return SteadyDistribution(most, means, variances, departures)
