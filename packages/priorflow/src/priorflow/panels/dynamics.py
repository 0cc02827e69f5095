"""What a model keeps of its series, and the forecasts that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from priorflow.plain import Floats, Indices, Plain


@dataclass(frozen=True)
class States(Plain, tag="panel.states"):
    """S series at their last step.

    `parts`, (S, 4), are the level, drift, slope and cycle, with their `covariances`. `seasons`,
    (S, period), start at the last step's place, and have the `season_variances`. `shocks`,
    (S, 5), are the variances of the noise and of a step of the level, slope, cycle and season.
    """

    parts: Floats
    covariances: Floats
    seasons: Floats
    season_variances: Floats
    shocks: Floats

    @classmethod
    def joined(cls, each: Sequence["States"]) -> "States":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in each), strict=True)))

    def widened(self, factors: Floats) -> "States":
        """With each series' variances times its one of the `factors`, (S,)."""
        return replace(
            self,
            covariances=self.covariances * factors[:, None, None],
            season_variances=self.season_variances * factors[:, None],
            shocks=self.shocks * factors[:, None],
        )

    def take(self, series: Any) -> "States":
        return States(*(array[series] for array in vars(self).values()))


class Adjustments(NamedTuple):
    """What past forecasts taught, as departures from the filter's own forecast."""

    drift: float = 0.0  # this and the next three are added to a factor of one
    slope: float = 0.0
    cycle: float = 0.0
    season: float = 0.0
    fade: float = 0.0  # the drift slows down by this much in each of the backtest's horizons
    straightening: float = 0.0  # at one, a logarithm's growth is a straight line
    pooling: float = 0.0  # the share of the way to the panel's usual drift, which the states took
    width: float = 0.0  # the logarithm of a factor on the sd
    widening: float = 0.0  # of a further factor, at the backtest's horizon
    tail: float = 0.0  # of the ratio of sds in the errors' mixture
    evening: float = 0.0  # as `pooling`, for the logarithm of the sd


class Outlook(NamedTuple):
    """For B rows: the forecast's terms, and the variances of the state's error and of the noise."""

    level: Floats
    drift: Floats
    slope: Floats
    cycle: Floats
    season: Floats
    uncertainty: Floats
    noise: Floats
    ahead: Floats  # steps, in horizons of the backtest
    reach: Floats  # from 0 at the first step to 1 at that horizon

    def mean(self, adjustments: Adjustments, is_log: Any) -> Floats:
        by = adjustments
        drift = self.drift * (1 + by.drift) / (1 + max(by.fade, 0) * self.ahead)
        trend = drift + self.slope * (1 + by.slope)
        growth = trend.clip(0) * is_log
        bend = max(by.straightening, 1e-6)
        trend += np.log1p(bend * growth) / bend - growth
        return self.level + trend + self.cycle * (1 + by.cycle) + self.season * (1 + by.season)

    def widths(self, adjustments: Adjustments) -> Floats:
        return np.exp(adjustments.width + adjustments.widening * self.reach)


@dataclass(frozen=True)
class Dynamics(Plain, tag="panel.dynamics"):
    """The `states`, how their slope and cycle decay, and the `adjustments` of a backtest that
    looked `horizon` steps ahead."""

    states: States
    decays: tuple[float, float]
    horizon: int
    adjustments: Floats

    @property
    def adjusted(self) -> Adjustments:
        return Adjustments(*self.adjustments.tolist())

    def outlook(self, series: Indices, steps: Indices) -> Outlook:
        """So many `steps`, (B,), past each series' end.

        A state holds nothing of its past, so an earlier step is forecast backwards in the same way.
        """
        own, ahead, (slope, cycle) = self.states.take(series), np.abs(steps), self.decays
        loadings, period = self.loadings(ahead), own.seasons.shape[1]
        rise = slope / (1 - slope)
        squares = slope**2 * (1 - slope ** (2 * ahead)) / (1 - slope**2)
        of_slope = rise**2 * (ahead - 2 * loadings[:, 2] / slope + squares / slope**2)
        of_cycle = (1 - cycle ** (2 * ahead)) / (1 - cycle**2)
        gains = np.stack([ahead, of_slope, of_cycle, -(-ahead // period)], 1)
        uncertainty = np.einsum("bi,bij,bj->b", loadings, own.covariances, loadings)
        places = np.arange(len(steps)), steps % period
        uncertainty += own.season_variances[places] + (gains * own.shocks[:, 1:]).sum(1)
        terms = own.parts * loadings
        terms[:, 1:3] *= np.sign(steps)[:, None]
        season = own.seasons[places]
        reach = np.log(ahead.clip(1, self.horizon)) / np.log(max(self.horizon, 2))
        variances = uncertainty.clip(0), own.shocks[:, 0]
        return Outlook._make([*terms.T, season, *variances, ahead / self.horizon, reach])

    def loadings(self, ahead: Indices) -> Floats:
        """(B, 4): what one unit of each of the `parts` adds to an outcome."""
        slope, cycle = self.decays
        rise = slope * (1 - slope**ahead) / (1 - slope)
        return np.stack([np.ones(len(ahead)), ahead, rise, cycle**ahead], 1)

    def forecast(self, series: Indices, steps: Indices, is_log: Any) -> "Estimate":
        outlook, adjustments = self.outlook(series, steps), self.adjusted
        squares = outlook.widths(adjustments) ** 2
        mean = outlook.mean(adjustments, is_log)
        return Estimate(mean, outlook.uncertainty * squares, outlook.noise * squares)


class Estimate(NamedTuple):
    """For B rows: a mean, the variance of its error, and that of the noise around it."""

    mean: Floats
    uncertainty: Floats
    noise: Floats


@dataclass(frozen=True)
class Common(Plain, tag="panel.common"):
    """An effect on all the series: its `path` up to the step `end`, and how it goes on."""

    path: Floats
    end: int
    dynamics: Dynamics
    is_log: bool

    def at(self, steps: Indices) -> Estimate:
        distinct, positions = np.unique(steps - self.end, return_inverse=True)
        later = self.dynamics.forecast(0 * distinct, distinct.clip(0), self.is_log)
        known = self.path[(len(self.path) - 1 + distinct).clip(0, len(self.path) - 1)]
        found = np.where(distinct > 0, later, [known, 0 * known, 0 * known])
        return Estimate(*found[:, positions])
