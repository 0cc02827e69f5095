"""The joint predictive distribution of several targets: each one's own, and a copula."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtr, ndtri
from scipy.stats import qmc

from priorflow.distributions.checks import checked_generator, row_positions
from priorflow.distributions.coupling import Coupling
from priorflow.distributions.forecasts import Forecast
from priorflow.distributions.predictive import Predictive
from priorflow.distributions.sharing import Sharing, in_order_of, ranks
from priorflow.distributions.total import Outcomes, Simulated, Total
from priorflow.plain import Floats, Plain
from priorflow.table.frames import in_order
from priorflow.table.rows import Rows

_VALUES_AT_ONCE = 500_000


class JointForecast(Plain):
    """A model of several `targets`. It reports the first one's grid, and no atoms."""

    targets: Sequence[Any]
    atoms: Sequence[float] = ()

    @property
    def grid_step(self) -> float | None:
        return self.targets[0].grid_step

    def predictive(self, rows: Rows) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class CoupledForecast(JointForecast, tag="forecast.coupled"):
    """T `targets`, each forecast as if it were alone, and their `coupling`."""

    names: list[str]
    targets: list[Forecast]
    sharings: list[Sharing]
    coupling: Coupling
    points_a_bin: int = 64
    # More draws than these are not found as quantiles, but by ranking at least so many.
    most_quantiles: int = 32
    fewest_ranked: int = 1000
    draws_of_a_total: int = 10_000
    rows_of_a_total: int = 50

    def predictive(self, rows: Rows) -> "CoupledPredictive":
        return CoupledPredictive(self, rows)


class CoupledPredictive:
    """N joint distributions of T targets. `log_prob`, `sample` and `sum` are joint.

    The moments, (N, T), `cdf`, `quantile` and `interval` describe each target alone, and `margin`
    gives one target's whole `Predictive`. `dist[rows]` picks rows.

    >>> from priorflow import Regressor
    >>> x, shared = np.random.default_rng(0).normal(size=(2, 100))
    >>> y = pd.DataFrame({"north": x + shared, "south": x**2 - shared})
    >>> dist = Regressor(members=["linear"], random_state=0).fit(x[:, None], y).predict_dist([[1]])
    >>> dist.mean.shape, list(dist.to_frame())[:2]
    ((1, 2), ['north_mean', 'north_std'])
    """

    def __init__(self, forecast: CoupledForecast, rows: Rows) -> None:
        self._forecast, self._rows, self.names = forecast, rows, list(forecast.names)
        pairs = zip(forecast.targets, forecast.sharings, strict=True)
        self._margins = [Predictive(target, rows, sharing=sharing) for target, sharing in pairs]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> "CoupledPredictive":
        return CoupledPredictive(self._forecast, self._rows.take(row_positions(len(self), rows)))

    def margin(self, target: str | int) -> Predictive:
        """The distributions of one target, by its name or its position."""
        if isinstance(target, str) and target not in self.names:
            raise ValueError(f"the targets are {self.names}, and {target!r} is none of them")
        return self._margins[self.names.index(target) if isinstance(target, str) else target]

    @property
    def mean(self) -> Floats:
        return self._each(lambda margin: margin.mean)

    @property
    def std(self) -> Floats:
        return self._each(lambda margin: margin.std)

    @property
    def epistemic_std(self) -> Floats:
        return self._each(lambda margin: margin.epistemic_std)

    @property
    def aleatoric_std(self) -> Floats:
        return self._each(lambda margin: margin.aleatoric_std)

    def cdf(self, y: ArrayLike) -> Floats:
        """Each target's P(Y ≤ y), (N, T), for `y`, (N, T)."""
        return self._each(Predictive.cdf, self._read(y).T)

    def quantile(self, q: ArrayLike) -> Floats:
        """(N, T) for one level from 0 to 1, or (N, T, Q) for a list of Q."""
        return self._each(lambda margin: margin.quantile(q))

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends, (N, T) each, of every target's central interval."""
        low, high = np.stack([margin.interval(level) for margin in self._margins], -1)
        return low, high

    def log_prob(self, y: ArrayLike) -> Floats:
        """The joint log-density, (N,), of `y`, (N, T). Grids and atoms count as for one target."""
        columns = self._read(y).T
        alone = self._each(Predictive.log_prob, columns).sum(1)
        low, high = (self._each(end, columns) for end in (Predictive.cdf_below, Predictive.cdf))
        shares = np.full((1, len(self.names)), 0.5)
        if any(margin.grid_step or margin.atoms for margin in self._margins):
            n_points = self._forecast.points_a_bin  # a value with a mass covers a range of levels
            shares = qmc.Sobol(len(self.names), seed=0).random(n_points)
        for block in self._blocks(len(shares)):
            levels = low[block] + shares[:, None] * (high[block] - low[block])
            ratios = self._forecast.coupling.log_ratio(to_scores(levels), self._rows.take(block))
            alone[block] += logsumexp(ratios, 0) - np.log(len(shares))
        return alone

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        """Independent joint draws, (n, N, T)."""
        rng, forecast = checked_generator(n, random_state), self._forecast
        if n <= forecast.most_quantiles:
            levels = ndtr(forecast.coupling.sample(n, self._rows, rng).clip(-7, 7))
            pairs = zip(self._margins, np.moveaxis(levels, -1, 0), strict=True)
            return np.stack([m._map(lambda d, q: d.quantile(q), own) for m, own in pairs], -1)
        draws, n_ranked = np.empty((n, len(self), len(self.names))), max(n, forecast.fewest_ranked)
        for block in self._blocks(n_ranked):
            scores = forecast.coupling.sample(n_ranked, self._rows.take(block), rng)
            alone = [m[block].sample(n_ranked, int(rng.integers(2**31))) for m in self._margins]
            draws[:, block] = in_order_of(np.stack(alone, -1), scores)[:n]
        return draws

    def sum(self, weights: ArrayLike | None = None, random_state: int | None = 0) -> Total:
        """The distribution of the total over all rows and targets, or of a weighted sum.

        `weights` are (N, T), or (T,) for the targets, or (N, 1) for the rows. One target's total
        is `margin(name).sum()`, and one row's `dist[[row]].sum()`.
        """
        factors, forecast = self._factors(weights), self._forecast
        rng, n_draws = checked_generator(1, random_state), forecast.draws_of_a_total
        pairs = zip(self._margins, factors.T, strict=True)
        totals = [margin.sum(own, int(rng.integers(2**31))) for margin, own in pairs]
        # The targets' totals go together as the sums of some rows' scores do.
        some = rng.permutation(np.flatnonzero(factors.any(1)))[: forecast.rows_of_a_total]
        scores = forecast.coupling.sample(n_draws, self._rows.take(some), rng)
        levels = (ranks((scores * (factors * self.std)[some]).sum(1)) + 0.5) / n_draws
        draws = np.sum([t.quantile(own)[0] for t, own in zip(totals, levels.T, strict=True)], 0)
        low, high = np.sum([total._outcomes[:2] for total in totals], 0)
        mean = float(np.sum([total.mean for total in totals]))
        shape = Simulated(draws, 0.0, n_draws // 100)
        return Total(mean, float(draws.std()), shape, Outcomes(low, high))

    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """The columns of `Predictive.to_frame` for each target, after its name: `price_mean`."""
        pairs = zip(self.names, self._margins, strict=True)
        frames = [m.to_frame(level, quantiles).add_prefix(f"{name}_") for name, m in pairs]
        return pd.concat(frames, axis=1)

    def scores(self, y: ArrayLike) -> dict[str, float]:
        """The joint `nll`, that of independent targets, and each one's scores: `price_rmse`."""
        each = zip(self._margins, self._read(y).T, strict=True)
        alone = [margin.scores(own) for margin, own in each]
        scores = {"nll": -float(self.log_prob(y).mean())}
        scores["nll_if_independent"] = float(np.sum([own["nll"] for own in alone]))
        for name, own in zip(self.names, alone, strict=True):
            scores |= {f"{name}_{key}": value for key, value in own.items()}
        return scores

    def _each(self, answer: Callable[..., Floats], *columns: Floats) -> Floats:
        return np.stack([answer(*each) for each in zip(self._margins, *columns, strict=True)], 1)

    def _blocks(self, n_points: int) -> Iterator[slice]:
        size = max(_VALUES_AT_ONCE // (n_points * len(self.names)), 1)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def _factors(self, weights: ArrayLike | None) -> Floats:
        factors, shape = np.asarray(1 if weights is None else weights, float), self.mean.shape
        if factors.shape == shape[:1] != shape[1:]:
            factors = factors[:, None]
        has_a_shape = factors.shape in ((), shape, shape[1:], (len(self), 1))
        if not has_a_shape or not np.isfinite(factors).all():
            raise ValueError(
                f"weights must be finite, of shape {shape}, {shape[1:]} or ({len(self)}, 1)"
            )
        return np.broadcast_to(factors, shape)

    def _read(self, y: ArrayLike) -> Floats:
        values, shape = np.array(in_order(y, self.names), np.float64), (len(self), len(self.names))
        if values.shape != shape:
            raise ValueError(f"expected y of shape {shape}, got {values.shape}")
        if (has_gap := np.isnan(values).any(1)).any():
            raise ValueError(f"y has a missing value (NaN) in row {has_gap.argmax()}")
        return values


def to_scores(levels: Floats) -> Floats:
    """The normal scores of levels from 0 to 1, kept finite."""
    return ndtri(levels.clip(1e-12, 1 - 1e-12))
