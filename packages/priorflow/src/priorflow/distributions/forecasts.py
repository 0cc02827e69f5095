"""Fitted models of one number, as plain data that turn a block of rows into its distribution."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from priorflow.distributions.atoms import AtomDistribution
from priorflow.distributions.components import Rates
from priorflow.distributions.counts import CountDistribution
from priorflow.distributions.distribution import (
    AmountDistribution,
    Distribution,
    ScaledDistribution,
)
from priorflow.distributions.predictor import Predictor
from priorflow.distributions.steady import Steadiness
from priorflow.distributions.summing import Summing
from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows
from priorflow.target.target import Target


@dataclass(frozen=True)
class Forecast(Plain):
    summing: Summing = field(default_factory=Summing, kw_only=True)

    def distribution(self, rows: Rows) -> Distribution:
        raise NotImplementedError

    @property
    def grid_step(self) -> float | None:
        return None

    @property
    def atoms(self) -> list[float]:
        return []

    @property
    def follow_up(self) -> float:
        """The time past which censored training rows show nothing."""
        return np.inf

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest possible outcome."""
        return np.array([0.0, np.inf])


@dataclass(frozen=True)
class AmountForecast(Forecast, tag="forecast.amounts"):
    predictor: Predictor
    target: Target

    def distribution(self, rows: Rows) -> AmountDistribution:
        return AmountDistribution(self.predictor.components(rows), self.target)

    @property
    def grid_step(self) -> float | None:
        return self.target.grid_step

    @property
    def follow_up(self) -> float:
        return np.inf if self.target.follow_up is None else self.target.follow_up.end

    @property
    def extremes(self) -> Floats:
        return self.target.extremes()


@dataclass(frozen=True)
class WithAtoms(Forecast, tag="forecast.atoms"):
    """`chooser` gives the logits of each of the `values`, and then of the `rest`."""

    values: list[float]
    chooser: Predictor
    rest: AmountForecast

    def distribution(self, rows: Rows) -> AtomDistribution:
        logits = self.chooser.components(rows)
        weights, chances = np.exp(logits.log_weight[:, 0]), softmax(logits.loc, -1).swapaxes(1, 2)
        rest = self.rest.distribution(rows)
        return AtomDistribution(np.array(self.values), weights, chances, rest)

    @property
    def grid_step(self) -> float | None:
        return self.rest.grid_step

    @property
    def atoms(self) -> list[float]:
        return self.values

    @property
    def follow_up(self) -> float:
        return self.rest.follow_up

    @property
    def extremes(self) -> Floats:
        return np.sort([*self.rest.extremes, *self.values])[[0, -1]]


@dataclass(frozen=True)
class CountForecast(Forecast, tag="forecast.counts"):
    """Events over an exposure. `predictor`'s rates are multiples of `base_rate`."""

    predictor: Predictor
    base_rate: float
    limits: tuple[float, float] = field(default=Rates.limits, kw_only=True)

    def distribution(self, rows: Rows) -> CountDistribution:
        assert rows.exposure is not None
        return CountDistribution(self._rates(rows), self.base_rate * rows.exposure)

    def _rates(self, rows: Rows) -> Rates:
        rates: Any = self.predictor.components(rows)
        return replace(rates, limits=self.limits)

    @property
    def grid_step(self) -> float:
        return 1.0


@dataclass(frozen=True)
class SteadyCounts(CountForecast, tag="forecast.underdispersed"):
    """Events that are steadier than Poisson's, such as the guests who turn up of those booked."""

    steadiness: Steadiness

    def distribution(self, rows: Rows) -> Any:
        assert rows.exposure is not None
        rates, usual = self._rates(rows), self.base_rate * rows.exposure
        return self.steadiness.distribution(rates, usual, rows.exposure)


@dataclass(frozen=True)
class Accrued(Forecast, tag="forecast.accrued"):
    """An amount that builds up over an exposure, so that its mean is proportional to it.

    It is a number of units times their mean size, `each`. The units are the expected `events`,
    given that there is one, or with no zeros the exposure itself. The spread of their mean is
    multiplied by `width` / (units / `usual_units`) ** `steadying`.
    """

    events: CountForecast | None
    each: AmountForecast
    usual_units: float
    width: float
    steadying: float

    def distribution(self, rows: Rows) -> Distribution:
        assert rows.exposure is not None
        if self.events is None:
            return self._given_some(rows, rows.exposure)
        counts = self.events.distribution(rows)
        some = counts.chances_of_some()
        weights, chances = counts.masses[:, 0], np.stack([1 - some, some], 1)
        rest = self._given_some(rows, counts.means_given_some())
        return AtomDistribution(np.zeros(1), weights, chances, rest)

    @property
    def atoms(self) -> list[float]:
        return [] if self.events is None else [0.0]

    def _given_some(self, rows: Rows, units: Floats) -> Distribution:
        usual = self.each.distribution(rows)
        stretch = self.width * (units / self.usual_units).clip(1e-3, 1e3) ** -self.steadying
        own = AmountDistribution(usual.components.stretched(stretch), self.each.target)
        return ScaledDistribution(own, units * usual.moments().mean / own.moments().mean)
