"""Forecasts from past origins, by fits that saw nothing later, beside two naive forecasts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorflow.distributions.predictive import Predictive
from priorflow.panels.clock import Clock
from priorflow.panels.encoder import PanelRows
from priorflow.panels.forecast import PanelForecast
from priorflow.panels.layout import Layout
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing
from priorflow.table.rows import Rows

_FEWEST_SERIES, _MOST_SCORED_ROWS = 8, 2000


class Backtest(NamedTuple):
    """`scores` are JSON, or None if no origin could be tried. `tails` are the held outcomes'."""

    scores: dict[str, Any] | None
    nll: float
    tails: Floats


def backtest(
    fit: Callable[[Indices], PanelForecast],
    rows: Rows,
    y: Floats,
    times: pd.Series,
    clock: Clock,
    settings: Smoothing,
) -> Backtest:
    """`fit` learns from some of the `rows`. Of a large panel, a sample of the series is used."""
    _, codes, steps, _ = PanelRows.of(rows)
    order, period = np.lexsort([steps, codes]), clock.period
    layout = Layout(np.unique(codes[order], return_inverse=True)[1], steps[order], period)
    n_rows = max(settings.rows_for_a_backtest, _FEWEST_SERIES * int(layout.counts.mean()))
    used = order[np.isin(layout.series, layout.some(n_rows))]
    distinct = np.unique(steps[used])
    horizon = int(np.clip(max(period, len(distinct) // 25, 4), 1, max(len(distinct) // 7, 1)))
    tried = {}
    for turn in range(min(settings.backtests, (len(distinct) - 1) // horizon), 0, -1):
        origin, end = distinct[len(distinct) - 1 - horizon * np.array([turn, turn - 1])]
        past = used[steps[used] <= origin]
        held = used[(origin < steps[used]) & (steps[used] <= end)]
        held = np.random.default_rng(0).permutation(held[np.isin(codes[held], codes[past])])
        if len(past) < 2 or not len(held := held[:_MOST_SCORED_ROWS]):
            continue
        dist = Predictive(fit(past), rows.take(held))
        low, high = dist.interval(0.9)
        outcomes, naive = y[held], _latest(rows, y, past, held, period)
        tried[_label(times.iloc[past[steps[past].argmax()]])] = pd.DataFrame(
            {
                "model": np.abs(dist.quantile(0.5) - outcomes),
                "last_value": np.abs(_latest(rows, y, past, held, 1) - outcomes),
                "seasonal_naive": np.abs(naive - outcomes),
                "coverage_90": (low <= outcomes) & (outcomes <= high),
                "excess": dist.mean - outcomes,
                "size": np.abs(outcomes),
                "log_prob": dist.log_prob(outcomes),
                "tail": dist.tails(outcomes),
            }
        )
    if not tried:
        return Backtest(None, np.nan, np.empty(0))
    everything = pd.concat(tried.values())
    scores = {
        "horizon": horizon,
        "step": clock.step_name,
        "period": period,
        "n_series": len(np.unique(codes[used])),
        "rows": [{"origin": origin} | _summary(own, period) for origin, own in tried.items()],
        "overall": _summary(everything, period),
    }
    return Backtest(scores, -float(everything["log_prob"].mean()), everything["tail"].to_numpy())


def _summary(held: pd.DataFrame, period: int) -> dict[str, Any]:
    """Mean absolute errors, the model's of its median. `bias` is its mean's, as a share."""
    means = {name: float(mean) for name, mean in held.astype(float).mean().items()}
    return {
        "n": len(held),
        "model": means["model"],
        "last_value": means["last_value"],
        "seasonal_naive": means["seasonal_naive"] if period > 1 else None,
        "coverage_90": means["coverage_90"],
        "bias": means["excess"] / (means["size"] or 1.0),
    }


def _latest(rows: Rows, y: Floats, past: Indices, held: Indices, period: int) -> Floats:
    """For each `held` row, its series' last outcome at its place in the season, or else at any.

    The `past` rows are in order. Outcomes are scaled to the row's exposure.
    """
    _, codes, steps, exposure = PanelRows.of(rows)
    rates, found = pd.Series(y[past] / exposure[past]), np.full(len(held), np.nan)
    for keys in (codes * period + steps % period, codes):
        latest = rates.groupby(keys[past]).last().reindex(keys[held]).to_numpy()
        found = np.where(np.isnan(found), latest, found)
    return found * exposure[held]


def _label(time: Any) -> str:
    return f"{time:.10g}" if isinstance(time, float) else str(time).split(" 00:00:00")[0]
