"""The length of a season, where times are numbers and no calendar says it."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from priorflow.panels.averaging import Bank
from priorflow.panels.clock import LONGEST_PERIOD
from priorflow.panels.history import History, Link
from priorflow.smoothing import Smoothing

_USUAL_PERIODS = (4, 7, 12, 24, 52)
_ROWS_FOR_A_PERIOD, _CLEAR_GAIN = 15_000, 4.0


def find_period(history: History, settings: Smoothing) -> int:
    """The likeliest of the usual periods and of the lag at which changes repeat most, or 1."""
    layout = history.layout
    link, some = Link(not history.is_amount, history.may_be_log), layout.some(_ROWS_FOR_A_PERIOD)
    tracks = history.tracks(link, np.zeros(len(history.y)))
    lags = np.arange(2, min(np.quantile(layout.counts, 0.75) // 2, LONGEST_PERIOD) + 1).astype(int)
    if not len(lags):
        return 1
    repeats = np.zeros(len(lags))
    for block in layout.blocks(some):
        is_known = (block.rows[1:] >= 0) & (block.rows[:-1] >= 0)
        changes = np.diff(block.of(tracks.values), axis=0) * is_known
        changes /= np.sqrt((changes**2).mean(0)) + 1e-300
        repeats += [(changes[lag:] * changes[:-lag]).sum() for lag in lags]
    suggested = int(lags[(repeats >= 0.8 * repeats.max()).argmax()])
    periods = sorted({1, suggested, *(each for each in _USUAL_PERIODS if each <= lags[-1])})
    few = replace(
        settings,
        levels=settings.levels[1::2],
        trends=settings.trends[::2],
        seasons=settings.seasons[::2],
    )

    def evidence(period: int) -> float:
        bank, own = Bank.of(few, period), replace(tracks, layout=replace(layout, period=period))
        likelihoods = bank.survey(own, some).likelihoods[:, some]
        # Only some of the series need have a season.
        sides = [likelihoods[bank.models.first_season == 0], likelihoods]
        plain, each = (logsumexp(side, 0) - np.log(len(side)) for side in sides)
        mixed = np.logaddexp(each, plain) - np.log(2)
        return float(max(each.sum(), mixed.sum()) + _CLEAR_GAIN * (period == 1))

    return max(periods, key=evidence)
