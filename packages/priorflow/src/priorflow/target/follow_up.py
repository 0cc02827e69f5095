"""Times past the end of a study, which no row has shown."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from priorflow.plain import Floats, Plain
from priorflow.target.censoring import self_consistent

_FEWEST_AT_RISK = 8
_SMALLEST_SHARE_LEFT = 0.05
_EARLIER_HAZARD = 0.25  # the shape is measured from where the cumulative hazard has this share
# Sds of the log of Weibull's shape: around a constant hazard, and how far it may change later.
_PRIOR_SD, _CHANGE_SD = 0.7, 0.2
_SHAPE_SCORES = ndtri((np.arange(41) + 0.5) / 41)
_FARTHEST = 1000.0  # times the follow-up
_SCORE_STEP, _LAST_SCORE = 0.25, 4.0


@dataclass(frozen=True)
class FollowUp(Plain, tag="target.follow_up"):
    """The time at which a study `end`s, and the share of its rows that are `left` by then.

    Later, the cumulative hazard grows as time to the power `shape`, as Weibull's does. The log of
    that power is uncertain by `shape_sd`, so the uncertainty grows with the distance from the end.
    """

    end: float
    left: float
    shape: float
    shape_sd: float

    @classmethod
    def fit(cls, low: Floats, high: Floats) -> "FollowUp | None":
        """For ranges of times, (N,) each. None unless many rows outlast the follow-up."""
        is_open = np.isinf(high)
        if is_open.sum() < _FEWEST_AT_RISK or high.min() < 0:
            return None
        end = float(np.sort(low)[-_FEWEST_AT_RISK])
        points, masses, _ = self_consistent(low, high, np.ones(len(low)))
        hazards = -np.log((1 - masses.cumsum()).clip(1e-12))
        n_events = np.count_nonzero(high <= end)
        hazard = float(hazards[np.searchsorted(points, end, "right") - 1])
        if n_events < 2 or end <= 0 or np.exp(-hazard) < _SMALLEST_SHARE_LEFT:
            return None
        earlier = np.searchsorted(hazards, _EARLIER_HAZARD * hazard)
        growth, span = np.log(hazard / hazards[earlier]), np.log(end / max(points[earlier], 1e-300))
        measured = np.log(growth / span) if growth > 0 and span > 0 else 0.0
        error_variance = (1 / _EARLIER_HAZARD - 1) / n_events / np.log(_EARLIER_HAZARD) ** 2
        trust = _PRIOR_SD**2 / (_PRIOR_SD**2 + error_variance)
        sd = np.sqrt(trust * error_variance + _CHANGE_SD**2)
        return cls(end, float(np.exp(-hazard)), float(np.exp(trust * measured)), float(sd))

    def quantiles(self, first_score: float) -> tuple[Floats, Floats]:
        """Later times, and the normal scores of their cdf, which has `first_score` at the end."""
        log_times = np.append(0, np.geomspace(1e-4, np.log(_FARTHEST), 300))
        shapes = self.shape * np.exp(self.shape_sd * _SHAPE_SCORES)
        growth = np.exp(np.minimum(np.outer(log_times, shapes), 50))
        scores = -ndtri(np.exp(log_ndtr(-first_score) * growth).mean(1).clip(1e-300))
        wanted = np.arange(first_score, min(_LAST_SCORE, scores[-1]), _SCORE_STEP)
        times = self.end * np.exp(np.interp(wanted, scores, log_times))
        if scores[-1] < _LAST_SCORE:  # a hazard that has all but ceased
            times, wanted = np.append(times, self.end * _FARTHEST), np.append(wanted, _LAST_SCORE)
        return times, wanted

    def shared_errors(self, times: Floats) -> Floats:
        """How far `times` move if the shape is one sd off. All rows share that error."""
        return self.shape_sd * times * np.log(np.maximum(times / self.end, 1))
