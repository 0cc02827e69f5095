"""One flow over several targets, which only files of earlier versions hold. No fit makes one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import qmc

from priorflow.distributions.base import WithMoments
from priorflow.distributions.checks import checked_generator, checked_levels, row_positions
from priorflow.distributions.components import Vectors, log_sum
from priorflow.distributions.mixture import pick
from priorflow.distributions.predictor import Predictor
from priorflow.distributions.several import JointForecast
from priorflow.plain import Floats
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed
from priorflow.target.target import SMALLEST_SCALE, Target

_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class FlowForecast(JointForecast, tag="forecast.joint"):
    predictor: Predictor
    targets: Sequence[Target]
    smallest_scale: float = SMALLEST_SCALE
    points_a_draw: int = 64
    points_a_bin: int = 16

    def predictive(self, rows: Rows) -> "JointPredictive":
        return JointPredictive(self, rows)


class JointPredictive(WithMoments):
    """N joint distributions of T targets. `log_prob` and `sample` are joint.

    The moments, (N, T), `cdf`, `quantile` and `interval` describe each target alone, and come from
    a fixed quasi-random sample of some 2,000 points a row.
    """

    def __init__(self, forecast: FlowForecast, rows: Rows) -> None:
        self._forecast, self._targets, self._rows = forecast, forecast.targets, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> "JointPredictive":
        return JointPredictive(self._forecast, self._rows.take(row_positions(len(self), rows)))

    def log_prob(self, y: ArrayLike) -> Floats:
        """The joint log-density, (N,), of `y`, (N, T), averaged over the bin of a grid target."""
        y = self._read(y)
        steps = np.array([target.grid_step or 0.0 for target in self._targets])
        moves = (self._sobol(self._forecast.points_a_bin if steps.any() else 1) - 0.5) * steps
        centres = np.stack([t.snap(c) for t, c in zip(self._targets, y.T, strict=True)], -1)
        result = np.empty(len(self))
        for block, parts in self._blocks():
            points = (self._observed(centres[block] + move) for move in moves)
            each = np.stack([parts.log_likelihood(point) + point.offset for point in points])
            result[block] = log_sum(each) - np.log(len(moves))
        return result

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        """Independent joint draws, (n, N, T)."""
        rng = checked_generator(n, random_state)
        draws = np.empty((n, len(self), len(self._targets)))
        for block, parts in self._small_blocks():
            index = pick(np.exp(parts.log_weight), n, rng), np.arange(parts.loc.shape[1])
            picked = replace(
                parts, loc=parts.loc[index], scale=parts.scale[index], shape=parts.shape[index]
            )
            draws[:, block] = self._outcomes(picked, rng.standard_normal(picked.loc.shape))
        return draws

    def cdf(self, y: ArrayLike) -> Floats:
        """Each target's P(Y ≤ y), (N, T), for `y`, (N, T)."""
        y = self._read(y)
        result = np.empty(y.shape)
        for block, points, masses in self._clouds():
            result[block] = (masses * (points <= y[block])).sum((0, 1)).clip(0, 1)
        return result

    def quantile(self, q: ArrayLike) -> Floats:
        """(N, T) for one level from 0 to 1, or (N, T, Q) for a list of Q."""
        levels = checked_levels(q)
        result = np.empty((*levels.shape, len(self), len(self._targets)))
        for block, points, masses in self._clouds():
            weights = np.broadcast_to(masses, points.shape).reshape(-1, *points.shape[2:])
            result[..., block, :] = np.quantile(
                points.reshape(weights.shape), levels, 0, weights=weights, method="inverted_cdf"
            )
        return np.moveaxis(result, 0, -1) if levels.ndim else result

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends, (N, T) each, of every target's central interval."""
        tail = (1 - float(checked_levels(level))) / 2
        ends = self.quantile([tail, 1 - tail])
        return ends[..., 0], ends[..., 1]

    def _observed(self, y: Floats) -> Observed:
        """Each point of `y`, (B, T), is scored by its density."""
        pairs = list(zip(self._targets, y.T, strict=True))
        z = np.stack([target.to_z(column) for target, column in pairs], 1)
        log_slopes = np.stack([target.log_slope(column) for target, column in pairs], 1)
        half_bins = np.exp(log_slopes) * [(target.grid_step or 0.0) / 2 for target in self._targets]
        return Observed.between(z - half_bins, z + half_bins, log_slopes.sum(1))

    def _blocks(self) -> Iterator[tuple[slice, Vectors]]:
        for block, parts in self._forecast.predictor.blocks(self._rows):
            yield block, replace(parts, scale=parts.scale + self._forecast.smallest_scale)

    @cached_property
    def _moments(self) -> Floats:
        moments = np.empty((3, len(self), len(self._targets)))
        units = np.array([target.width for target in self._targets])
        for block, points, masses in self._clouds():
            points = points / units
            mean, draw_means = (masses * points).sum((0, 1)), points.mean(0)
            parts = ((draw_means - mean) ** 2 * len(points))[None], (points - draw_means) ** 2
            moments[:, block] = mean, *(np.sqrt((masses * part).sum((0, 1))) for part in parts)
        return moments * units

    def _clouds(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Blocks of outcomes, (points, J, B, T), with the mass of each, (J, B, 1)."""
        noise = None
        for block, parts in self._small_blocks():
            n_draws = len(parts.loc)
            n_points = self._forecast.points_a_draw * (1 if n_draws > 1 else 32)
            if noise is None:
                uniforms = self._sobol(n_points * n_draws).reshape(n_draws, n_points, 1, -1)
                noise = ndtri(uniforms.swapaxes(0, 1))
            masses = np.exp(parts.log_weight)[..., None] / n_points
            yield block, self._outcomes(parts, noise), masses

    def _small_blocks(self) -> Iterator[tuple[slice, Vectors]]:
        for block, components in self._blocks():
            for start in range(0, components.loc.shape[1], _ROWS_AT_ONCE):
                parts = components.take(slice(start, start + _ROWS_AT_ONCE))
                yield slice(block.start + start, block.start + start + parts.loc.shape[1]), parts

    def _outcomes(self, parts: Vectors, noise: Floats) -> Floats:
        z = parts.from_noise(noise)
        return np.stack([t.snap(t.to_y(z[..., i])) for i, t in enumerate(self._targets)], -1)

    def _sobol(self, n: int) -> Floats:
        engine = qmc.Sobol(len(self._targets), seed=0)
        return engine.random_base2((n - 1).bit_length())[:n]

    def _read(self, y: ArrayLike) -> Floats:
        values, shape = np.array(y, dtype=np.float64), (len(self), len(self._targets))
        if values.shape != shape:
            raise ValueError(f"expected y of shape {shape}, got {values.shape}")
        return values
