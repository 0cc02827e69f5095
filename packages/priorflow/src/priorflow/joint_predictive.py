"""The joint predictive distribution of several numeric targets, in their own units."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import qmc
from torch import Tensor

from priorflow.heads.joint import JointHead
from priorflow.posterior import Posterior
from priorflow.predictive import BasePredictive
from priorflow.table.encoder import Rows
from priorflow.table.target import Floats, Target

_POINTS_A_DRAW = 64
_POINTS_A_BIN = 16
_ROWS_AT_ONCE = 8


class JointPredictive(BasePredictive):
    """N joint distributions of T targets. `log_prob` and `sample` are joint.

    The moments, (N, T), `cdf`, `quantile` and `interval` describe each target alone, and come from
    a fixed quasi-random sample of some 2,000 points a row.
    """

    def __init__(self, posterior: Posterior, rows: Rows, targets: Sequence[Target]) -> None:
        super().__init__(posterior, rows)
        assert isinstance(self._posterior.head, JointHead)
        self._head, self._targets = self._posterior.head, targets

    def log_prob(self, y: ArrayLike) -> Floats:
        """The joint log-density, (N,), of `y`, (N, T), averaged over the bin of a grid target."""
        y = self._read(y)
        steps = np.array([target.grid_step or 0.0 for target in self._targets])
        moves = (self._sobol(_POINTS_A_BIN if steps.any() else 1) - 0.5) * steps
        centres = np.stack([t.snap(c) for t, c in zip(self._targets, y.T, strict=True)], -1)
        log_weights = (self._posterior.draw_weights / len(moves)).log().unsqueeze(1)
        result = np.empty(len(self))
        for block, params in self._blocks():
            each = []
            for move in moves:
                cells, offsets = joint_cells(self._targets, centres[block] + move)
                log_probs = self._head.log_prob(params, self._tensor(cells))
                each.append(log_probs + log_weights + self._tensor(offsets))
            result[block] = torch.cat(each).logsumexp(0).cpu().numpy()
        return result

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        """Independent joint draws, (n, N, T)."""
        generator = self._generator(n, random_state)
        cumulative = self._posterior.draw_weights.cumsum(0)[:-1].cpu()
        draws = np.empty((n, len(self), len(self._targets)))
        for block, params in self._small_blocks():
            shape = draws[:, block].shape
            picks = torch.rand(shape[:2], generator=generator, dtype=params.dtype)
            chosen = params[torch.searchsorted(cumulative, picks), torch.arange(shape[1])]
            noise = torch.randn(shape, generator=generator, dtype=params.dtype)
            draws[:, block] = self._outcomes(chosen, noise.to(params.device))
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
        levels = self._levels(q)
        result = np.empty((*levels.shape, len(self), len(self._targets)))
        for block, points, masses in self._clouds():
            weights = np.broadcast_to(masses, points.shape).reshape(-1, *points.shape[2:])
            result[..., block, :] = np.quantile(
                points.reshape(weights.shape), levels, 0, weights=weights, method="inverted_cdf"
            )
        return np.moveaxis(result, 0, -1) if levels.ndim else result

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends, (N, T) each, of every target's central interval."""
        tail = (1 - float(self._levels(level))) / 2
        ends = self.quantile([tail, 1 - tail])
        return ends[..., 0], ends[..., 1]

    @cached_property
    def _moments(self) -> Floats:
        moments = np.empty((3, len(self), len(self._targets)))
        for block, points, masses in self._clouds():
            mean, draw_means = (masses * points).sum((0, 1)), points.mean(0)
            parts = ((draw_means - mean) ** 2 * len(points))[None], (points - draw_means) ** 2
            moments[:, block] = mean, *((masses * part).sum((0, 1)) for part in parts)
        return moments

    def _clouds(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Blocks of outcomes, (points, D, B, T), with the mass of each, (D, 1, 1)."""
        weights = self._posterior.draw_weights
        n_points = _POINTS_A_DRAW if len(weights) > 1 else 32 * _POINTS_A_DRAW
        uniforms = self._sobol(n_points * len(weights)).reshape(len(weights), n_points, 1, -1)
        noise = torch.special.ndtri(self._tensor(uniforms.swapaxes(0, 1)))
        masses = weights.cpu().numpy()[:, None, None] / n_points
        for block, params in self._small_blocks():
            yield block, self._outcomes(params, noise), masses

    def _small_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        for block, params in self._blocks():
            for index, part in enumerate(params.split(_ROWS_AT_ONCE, 1)):
                start = block.start + index * _ROWS_AT_ONCE
                yield slice(start, start + part.shape[1]), part

    def _outcomes(self, params: Tensor, noise: Tensor) -> Floats:
        z = self._head.from_noise(params, noise).cpu().numpy()
        return np.stack([t.snap(t.to_y(z[..., i])) for i, t in enumerate(self._targets)], -1)

    def _sobol(self, n: int) -> Floats:
        engine = qmc.Sobol(len(self._targets), seed=0)
        return engine.random_base2((n - 1).bit_length())[:n]

    def _read(self, y: ArrayLike) -> Floats:
        values, shape = np.array(y, dtype=np.float64), (len(self), len(self._targets))
        if values.shape != shape:
            raise ValueError(f"expected y of shape {shape}, got {values.shape}")
        return values


def joint_cells(targets: Sequence[Target], y: Floats) -> tuple[Floats, Floats]:
    """The cells that a `JointHead` scores, (N, 2T), for `y`, (N, T), and log |dz/dy|, (N,)."""
    z = np.stack([target.to_z(column) for target, column in zip(targets, y.T, strict=True)], 1)
    log_slopes = np.stack([t.log_slope(c) for t, c in zip(targets, y.T, strict=True)], 1)
    bin_widths = np.exp(log_slopes) * [target.grid_step or 0.0 for target in targets]
    return np.hstack([z, bin_widths]), log_slopes.sum(1)
