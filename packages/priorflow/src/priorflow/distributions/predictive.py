"""The predictive distribution of one numeric target, in its own units."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorflow import metrics
from priorflow.distributions.answers import number_columns
from priorflow.distributions.base import WithMoments
from priorflow.distributions.checks import checked_generator, checked_levels, row_positions
from priorflow.distributions.conformal import conformal_tail
from priorflow.distributions.distribution import Distribution
from priorflow.distributions.forecasts import Forecast
from priorflow.distributions.predictor import row_blocks
from priorflow.distributions.sharing import Sharing, Structured
from priorflow.distributions.summing import Addends
from priorflow.distributions.total import Total
from priorflow.plain import Floats
from priorflow.table.rows import Rows
from priorflow.target.censoring import has_ranges, known_values, read_ranges

# Up to this many components are kept; more are computed again for each question.
_COMPONENTS_TO_KEEP = 4_000_000


class Predictive(WithMoments):
    """N distributions, from `Regressor.predict_dist`. Arrays in and out are NumPy, in y's units.

    `mean`, `std`, `epistemic_std` and `aleatoric_std` are (N,). On a grid (`grid_step`) the
    distributions are discrete: quantiles and samples are grid values. Each of the `atoms` has a
    probability of its own. `dist[rows]` picks rows.
    """

    def __init__(
        self,
        forecast: Forecast,
        rows: Rows,
        conformal_tails: Floats | None = None,
        sharing: Sharing | Structured | None = None,
        follow_up: float = math.inf,
    ) -> None:
        self._forecast, self._conformal_tails, self._sharing = forecast, conformal_tails, sharing
        self.grid_step, self.atoms = forecast.grid_step, list(forecast.atoms)
        self._rows, self._follow_up = rows, follow_up
        self._kept: list[tuple[slice, Distribution]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> "Predictive":
        """The distributions of some rows: by slice, mask or positions."""
        some = self._rows.take(row_positions(len(self), rows))
        return Predictive(
            self._forecast, some, self._conformal_tails, self._sharing, self._follow_up
        )

    @property
    def mean(self) -> Floats:
        return self._noting_late(super().mean)

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log-density of `y`, (N,) or (K, N); on a grid, log(its bin's mass / the step).

        At an atom it is the log of the mass, as it is over the range of a `censored` row.
        """
        if not has_ranges(y):
            return self._map(lambda dist, y: dist.log_prob(y), self._read(y))
        low, high = (self._read(read_ranges(y)[end]) for end in ("low", "high"))
        masses = self._map(lambda dist, low, high: dist.log_mass(low, high), low, high)
        return np.where(low == high, self.log_prob(known_values(low, high)), masses)

    def cdf(self, y: ArrayLike) -> Floats:
        """P(Y ≤ y) for `y`: one number, (N,) or (K, N)."""
        return self._map(lambda dist, y: dist.cdf(y), self._noting_late(self._read(y)))

    def cdf_below(self, y: ArrayLike) -> Floats:
        """P(Y < y), which is less than `cdf` at an atom and on a grid."""
        return self._map(lambda dist, y: dist.below(y), self._read(y))

    def sf(self, y: ArrayLike) -> Floats:
        """P(Y > y): for a time to an event, the chance of lasting past `y`."""
        low = self._noting_late(self._read(y))
        log_masses = self._map(lambda dist, y: dist.log_mass(y, np.full_like(y, np.inf)), low)
        return np.exp(np.minimum(log_masses, 0))

    def quantile(self, q: ArrayLike) -> Floats:
        """(N,) for one level from 0 to 1, or (N, Q) for a list of Q."""
        extremes = self._forecast.extremes

        def of_block(dist: Distribution, level: Floats) -> Floats:
            return extremes[level.astype(int)] if level[0] in (0, 1) else dist.quantile(level)

        return self._noting_late(self._map(of_block, checked_levels(q)[..., None]).T)

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The central interval's ends, (N,) each. A conformal model's have its guarantee."""
        tail = (1 - float(checked_levels(level))) / 2
        if self._conformal_tails is not None:
            # A hair less, so that the calibration row at the very edge counts as covered.
            tail = min(0.5, conformal_tail(self._conformal_tails, level) * (1 - 1e-6))
        low, high = self.quantile([tail, 1 - tail]).T
        return low, high

    def sample(self, n: int = 1, random_state: int | None = None, *, joint: bool = False) -> Floats:
        """Draws, (n, N). With `joint`, each takes one plausible model for all the rows."""
        rng, draws = checked_generator(n, random_state), np.empty((n, len(self)))
        if joint:
            blocks = self._forecast.summing.joint_draws(self._addends(), n, rng)
        else:
            blocks = ((block, dist.sample(n, rng)) for block, dist in self._blocks())
        for block, values in blocks:
            draws[:, block] = values
        return draws

    def sum(self, weights: ArrayLike | None = None, random_state: int | None = 0) -> Total:
        """The distribution of the rows' total, or of their sum under `weights`, (N,).

        The rows share the model's uncertainty, which does not average out as their noise does.
        A total of few rows, or a very skewed one, is simulated from `random_state`.

        >>> from priorflow import Regressor
        >>> X, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
        >>> model = Regressor(members=["linear"], random_state=0).fit(X, (5 + X + noise)[:, 0])
        >>> low, high = model.predict_dist(np.zeros((1000, 1))).sum().interval(0.9)
        >>> bool(4600 < low[0] < 5000 < high[0] < 5400)
        True
        """
        factors = np.ones(len(self)) if weights is None else np.asarray(weights, np.float64)
        if factors.shape != (len(self),) or not np.isfinite(factors).all():
            raise ValueError(f"weights must be {len(self)} finite numbers, one a row")
        rng = checked_generator(1, random_state)
        return self._forecast.summing.total(self._addends(), factors, rng)

    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """`mean`, `std`, the interval's `lower` and `upper`, and `q10` for a quantile of 0.1.

        >>> from priorflow import Regressor
        >>> X, y = [[0], [1], [2], [3]], [0.1, 1, 2, 3.2]
        >>> dist = Regressor(members=["linear"], random_state=0).fit(X, y).predict_dist(X)
        >>> list(dist.to_frame(quantiles=[0.5])), list(dist.scores(y))[:3]
        (['mean', 'std', 'lower', 'upper', 'q50'], ['nll', 'rmse', 'crps'])
        """
        return number_columns(self, level, quantiles)

    def scores(self, y: ArrayLike) -> dict[str, float]:
        """`metrics.regression_scores` against the outcomes `y`, (N,)."""
        return metrics.regression_scores(self, y)

    def tails(self, y: ArrayLike) -> Floats:
        """The probability, (N,), of an outcome at least as far out as `y` on its side."""
        return self._map(lambda dist, y: np.minimum(dist.cdf(y), 1 - dist.below(y)), self._read(y))

    def _blocks(self) -> Iterator[tuple[slice, Distribution]]:
        """The distributions are worked out a block of rows at a time."""
        if self._kept:
            yield from self._kept
            return
        blocks, are_few = [], True
        for block, rows in row_blocks(self._rows):
            distribution = self._forecast.distribution(rows)
            are_few &= distribution.size * len(self) <= _COMPONENTS_TO_KEEP
            blocks += [(block, distribution)] if are_few else []
            yield block, distribution
        self._kept = blocks if are_few else []

    @cached_property
    def _moments(self) -> Floats:
        """(3, N): the mean, and the sds between and within the draws."""
        moments = np.empty((3, len(self)))
        for block, distribution in self._blocks():
            moments[:, block] = distribution.moments()[:3]
        return moments

    def _noting_late(self, times: Floats) -> Floats:
        if (times[np.isfinite(times)] > self._follow_up).any():
            warnings.warn(
                f"some of these answers lie past the end of the follow-up, at {self._follow_up:g}. "
                "No training row shows such times, so they rest on the hazard's trend going on",
                stacklevel=3,
            )
        return times

    def _addends(self) -> Addends:
        if self._sharing is None:
            warnings.warn(
                "this model does not know how far its rows err together, so a total's range will "
                "be too narrow: fit it again",
                stacklevel=3,
            )
        elif self._sharing.within_group and self._rows.groups is None:
            warnings.warn(
                "the training rows came in groups, but X lacks the group_by column, so each row "
                "counts as a group of its own: if rows share groups, a total's range will be "
                "too narrow",
                stacklevel=3,
            )
        extremes = self._forecast.extremes
        return Addends(self._rows, self._blocks, self._sharing, extremes, self.grid_step)

    def _read(self, y: Any) -> Floats:
        values = np.array(y, dtype=np.float64, ndmin=1)
        if values.shape == (len(self), 1):  # a one-column table of outcomes
            return values[:, 0] if len(self) > 1 else values
        if values.shape[-1] not in (1, len(self)):
            raise ValueError(f"expected {len(self)} values, one a row; got shape {values.shape}")
        return values

    def _map(self, of_block: Callable[..., Floats], *values: Floats) -> Floats:
        """Apply a function of each row's values to `values`, (..., N), a block at a time."""
        shape = (*values[0].shape[:-1], len(self))
        n_lines = math.prod(shape[:-1])
        lines = [np.broadcast_to(each, shape).reshape(n_lines, len(self)) for each in values]
        results = np.empty((n_lines, len(self)))
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            for block, distribution in self._blocks():
                for result, *line in zip(results, *lines, strict=True):
                    result[block] = of_block(distribution, *(each[block] for each in line))
        return results.reshape(shape)
