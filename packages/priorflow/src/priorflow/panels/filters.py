"""A Kalman filter that runs many series, and many models or columns, at once.

The state is a level, a drift, a slope, a cycle, and then one value for each place in the season.
The drift and the slope add to the level at each step, and an outcome is the level, the cycle, its
place's value and noise.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

LEVEL, DRIFT, SLOPE, CYCLE, N_PARTS = range(5)
_UNKNOWN = 1e6  # the variance of a level before its first outcome


class Models(NamedTuple):
    """Variances, in arrays of one shape: of each step's shocks, and of the first state."""

    noise: Floats
    level: Floats
    cycle: Floats
    first_drift: Floats
    slope: Floats
    first_season: Floats
    season: Floats

    @classmethod
    def candidates(cls, settings: Smoothing, period: int) -> "Models":
        """(C,) each, scaled so that a forecast one step ahead has a variance of about one."""
        seasons = settings.seasons if period > 1 else [(0.0, 0.0)]
        combinations = product(settings.levels, settings.trends, seasons)
        table = np.array([(*level, *trend, *season) for level, trend, season in combinations]).T
        n_steps = 3 * max(period, 10)
        values, precisions = np.zeros((n_steps, 1, 1)), np.ones((n_steps, 1))
        *_, last = run(values, precisions, cls(*table[..., None]), settings, period)
        return cls(*table / last.variances[:, 0])

    def take(self, index: object) -> "Models":
        return Models(*(variances[index] for variances in self))  # type: ignore[call-overload]


class Step(NamedTuple):
    """The filter after one outcome. The next step overwrites the state and its covariance.

    `errors` of the forecast, (A, B), have the `variances`. `state` is (D, A, B), and `covariance`
    (D, D, models, patterns).
    """

    errors: Floats
    variances: Floats
    state: Floats
    covariance: Floats


def run(
    values: Floats,
    precisions: Floats,
    models: Models,
    settings: Smoothing,
    period: int,
    patterns: Indices | None = None,
) -> Iterator[Step]:
    """Filter `values`, (T, A or 1, B), of B series under `models`, (A or 1, B or 1).

    `precisions`, (T, B), divide the noise, and are zero at a gap. The covariance depends on them
    and not on the values, so series may share it: `patterns`, (B,), then give each one's column.
    """
    size = N_PARTS + period
    covariance = np.zeros((size, size, len(models.noise), precisions.shape[1]))
    state = np.zeros((size, max(values.shape[1], len(models.noise)), values.shape[2]))
    slope_decay, cycle_decay = settings.decays
    covariance[LEVEL, LEVEL] = _UNKNOWN
    covariance[DRIFT, DRIFT] = models.first_drift
    covariance[SLOPE, SLOPE] = models.slope / (1 - slope_decay**2)
    covariance[CYCLE, CYCLE] = models.cycle / (1 - cycle_decay**2)
    covariance[N_PARTS:, N_PARTS:] = _likeness(period)[..., None, None] * models.first_season
    decays = np.array(settings.decays)
    own = slice(None) if patterns is None or precisions.shape[1] == 1 else patterns
    for step, (value, precision) in enumerate(zip(values, precisions, strict=True)):
        place = N_PARTS + step % period
        for moving in (state, covariance, covariance.swapaxes(0, 1)):
            moving[SLOPE:N_PARTS] *= decays.reshape(-1, *[1] * (moving.ndim - 1))
            moving[LEVEL] += moving[DRIFT] + moving[SLOPE]
        covariance[LEVEL, LEVEL] += models.level
        covariance[SLOPE, SLOPE] += models.slope
        covariance[CYCLE, CYCLE] += models.cycle
        covariance[place, place] += models.season

        ties = covariance[LEVEL] + covariance[CYCLE] + covariance[place]
        is_seen = precision > 0
        noise = models.noise / np.where(is_seen, precision, 1)
        variances = ties[LEVEL] + ties[CYCLE] + ties[place] + noise
        gains = ties * (is_seen / variances)
        errors = value - state[LEVEL] - state[CYCLE] - state[place]
        if is_seen.any():
            state += gains[..., own] * errors
            covariance -= gains[:, None] * ties
        yield Step(errors, variances[:, own], state, covariance)


def _likeness(period: int) -> Floats:
    """The prior correlation of a season's places: neighbours are somewhat alike."""
    places = np.arange(period)
    distances = np.sin(np.pi * (places[:, None] - places) / period)
    return (np.eye(period) + np.exp(-4 * distances**2)) / 2
