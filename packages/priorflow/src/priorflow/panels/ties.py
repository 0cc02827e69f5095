"""How the errors of a panel's rows go together: through time, and through what series share.

An error is a sum of independent shocks: to a series' state, and to its noise, level, slope, cycle
and season at each step ahead. The common path has such shocks too.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorflow.distributions.sharing import Structured
from priorflow.panels.dynamics import Dynamics, States
from priorflow.panels.encoder import PanelRows
from priorflow.panels.forecast import PanelForecast
from priorflow.panels.outcomes import Kind
from priorflow.plain import Floats, Indices
from priorflow.table.rows import Rows

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 4_000_000, 20_000


class Paths:
    """The errors of N rows, as a linear map of the shocks of G `series`.

    Each row belongs to one of the `owners`, (N,), and lies so many steps `ahead`. `sds`, (2, N),
    are those that it takes from the state and from the noise. `factors` are as in `Series`.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        series: Indices,
        owners: Indices,
        ahead: Indices,
        sds: Floats,
        factors: Floats,
    ) -> None:
        # Few rows, far ahead in many series, are tied as if they were nearer.
        ahead = np.abs(ahead).clip(max=max(_CELLS_AT_ONCE, 4 * len(ahead)) // len(series))
        states, (slope, cycle) = dynamics.states.take(series), dynamics.decays
        self.owners, self.ahead = owners, ahead
        self.anchors, self.factors = factors[:, :1], factors[:, 1:]
        self._left = np.sqrt(1 - self.anchors**2)  # the sd that anchoring leaves of a shock
        self.alone = np.sqrt((1 - (self.factors**2).sum(1, keepdims=True)).clip(0))
        self.period, self.n_steps = states.seasons.shape[1], int(ahead.max()) + 1
        uncertainty = dynamics.outlook(series[owners], ahead).uncertainty
        self.of_state = sds[0] / np.sqrt(np.where(uncertainty > 0, uncertainty, np.inf))
        self.of_noise = sds[1]
        values, axes = np.linalg.eigh(states.covariances)
        self.roots = axes * np.sqrt(values.clip(0))[:, None]
        self.loadings = dynamics.loadings(np.arange(self.n_steps))
        self.season_sds = np.sqrt(states.season_variances)
        self.shock_sds = np.sqrt(states.shocks[:, 1:].T)[..., None] * (np.arange(self.n_steps) > 0)
        # Each shock's later effects, as a filter's numerator and denominator.
        self.filters = [
            ([1], [1, -1]),
            ([0, slope], [1, -1 - slope, slope]),
            ([1], [1, -cycle]),
            ([1], [1, *[0] * (self.period - 1), -1]),
        ]
        self.cuts = np.cumsum([4, self.period, *[self.n_steps] * 4])
        self.shape = len(series), self.cuts[-1] + self.n_steps

    def times(self, weights: Floats) -> Floats:
        """The rows' covariances, times `weights`, (N,)."""
        shocks = self._anchored(self._gathered(weights) / self._left)
        shocks = self.alone**2 * shocks + self.factors @ (self.factors.T @ shocks)
        return self._spread(self._anchored(shocks) / self._left)

    def draws(self, n: int, rng: np.random.Generator) -> Any:
        """(n, N)."""
        draws = np.empty((n, len(self.ahead)), np.float32)
        size = _CELLS_AT_ONCE // int(np.prod(self.shape)) + 1
        for part in np.split(draws, range(size, n, size)):
            shared = rng.standard_normal((len(part), self.factors.shape[1], self.shape[1]))
            own = rng.standard_normal((len(part), *self.shape))
            shocks = self.alone * own + self.factors @ shared
            part[:] = self._spread(self._anchored(shocks) / self._left)
        return draws

    def _anchored(self, shocks: Floats) -> Floats:
        """Less their weighted mean, which the common path holds and would else count twice."""
        share = 1 / (1 + np.sqrt(max(1 - float((self.anchors**2).sum()), 0)))
        return shocks - share * self.anchors * (self.anchors.T @ shocks)

    def _spread(self, shocks: Floats) -> Floats:
        """From (..., G, W) to the rows' errors, (..., N)."""
        from scipy.signal import lfilter

        first, seasons, *later, noise = np.split(shocks, self.cuts, -1)
        paths = np.einsum("gij,...gj->...gi", self.roots, first) @ self.loadings.T
        paths += (self.season_sds * seasons)[..., np.arange(self.n_steps) % self.period]
        for response, sds, own in zip(self.filters, self.shock_sds, later, strict=True):
            paths += lfilter(*response, sds * own)
        cells = ..., self.owners, self.ahead
        return self.of_state * paths[cells] + self.of_noise * noise[cells]

    def _gathered(self, weights: Floats) -> Floats:
        """The transpose of `_spread`: what each shock adds to the weighted sum of the errors."""
        from scipy.signal import lfilter

        paths, noise = np.zeros((2, self.shape[0], self.n_steps))
        np.add.at(paths, (self.owners, self.ahead), weights * self.of_state)
        np.add.at(noise, (self.owners, self.ahead), weights * self.of_noise)
        first = np.einsum("gij,gi->gj", self.roots, paths @ self.loadings)
        places = np.arange(self.n_steps)[:, None] % self.period == np.arange(self.period)
        later = [
            sds * lfilter(*response, paths[:, ::-1])[:, ::-1]
            for response, sds in zip(self.filters, self.shock_sds, strict=True)
        ]
        return np.hstack([first, self.season_sds * (paths @ places), *later, noise])


class Ties:
    """The correlations of the `rows`' errors."""

    def __init__(self, forecast: PanelForecast, rows: Rows) -> None:
        cells, known = PanelRows.of(rows), forecast.series
        each = [
            forecast.parts(rows.take(slice(start, start + _ROWS_AT_ONCE)))
            for start in range(0, len(rows), _ROWS_AT_ONCE)
        ]
        series, ahead, _, variances = (np.concatenate(own, -1) for own in zip(*each, strict=True))
        sds = np.sqrt(variances / variances.sum(0))
        is_log = known.kinds[series] == Kind.LOG
        dynamics = forecast.plain
        if forecast.logs is not None:  # one set of states, in which the logarithms' come second
            both = States.joined([dynamics.states, forecast.logs.states])
            dynamics = replace(dynamics, states=both)
        _, firsts, owners = np.unique(cells.series, return_index=True, return_inverse=True)
        states = (series + is_log * len(known.ends))[firsts]
        self.each = [Paths(dynamics, states, owners, ahead, sds[:2], known.factors[series[firsts]])]
        if (common := forecast.common) is not None:
            shared = sds[2:] * np.sign(forecast.effects.loadings[series])
            later, alone = (cells.steps - common.end).clip(0), np.zeros((1, 1))
            same = np.zeros_like(owners)  # the path is one series, which owns every row
            self.each.append(Paths(common.dynamics, same[:1], same, later, shared, alone))

    def times(self, weights: Floats) -> Floats:
        return sum((paths.times(weights) for paths in self.each), 0 * weights)

    def draws(self, n: int, rng: np.random.Generator) -> Any:
        return sum(paths.draws(n, rng) for paths in self.each)


@dataclass(frozen=True)
class PanelSharing(Structured):
    """Stands in for `Sharing`, whose loadings cannot follow so many series."""

    forecast: PanelForecast

    def correlations(self, rows: Rows) -> Ties:
        return Ties(self.forecast, rows)
