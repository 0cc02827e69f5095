"""The predictive distribution of one numeric target, in its own units."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorflow.distributions.conformal import conformal_tail
from priorflow.distributions.mixture import Mixture
from priorflow.distributions.predictor import Predictor
from priorflow.outcome.target import Target
from priorflow.plain import Floats
from priorflow.table.rows import Rows

# Up to this many components are kept; more are computed again for each question.
_COMPONENTS_TO_KEEP = 4_000_000


class BasePredictive(ABC):
    """What the distributions of one and of several targets share."""

    def __init__(self, predictor: Predictor, rows: Rows) -> None:
        self._predictor, self._rows = predictor, rows
        self._kept: list[tuple[slice, Any]] | None = None
        self._kept_moments: Floats | None = None
        blocks = predictor.blocks(rows)
        for block, first in blocks:
            shape = getattr(first, "shape", None)
            size = len(first.loc) * (1 if shape is None else shape.shape[-1] // 4 + 1)
            if size * len(self) <= _COMPONENTS_TO_KEEP:
                self._kept = [(block, first), *blocks]
            break

    def __len__(self) -> int:
        return len(self._rows)

    def _blocks(self) -> Iterable[tuple[slice, Any]]:
        return self._kept or self._predictor.blocks(self._rows)

    @staticmethod
    def _generator(n: int, random_state: int | None) -> np.random.Generator:
        if not (isinstance(n, int | np.integer) and n >= 0):
            raise ValueError(f"n must be a whole number from 0 up, got {n!r}")
        return np.random.default_rng(random_state)

    @staticmethod
    def _levels(q: ArrayLike) -> Floats:
        levels = np.array(q, dtype=np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"a level must be from 0 to 1, as 0.9 is for 90%; got {q!r}")
        return levels

    @abstractmethod
    def _find_moments(self) -> Floats:
        """The mean, and the sds between and within the draws, stacked."""

    @property
    def _moments(self) -> Floats:
        if self._kept_moments is None:
            self._kept_moments = self._find_moments()
        return self._kept_moments

    @property
    def mean(self) -> Floats:
        return self._moments[0].copy()

    @property
    def std(self) -> Floats:
        """The whole sd: its square is the sum of the squares of the two parts."""
        return np.hypot(self._moments[1], self._moments[2])

    @property
    def epistemic_std(self) -> Floats:
        """What the model does not know: the sd of the mean over members and weight draws."""
        return self._moments[1].copy()

    @property
    def aleatoric_std(self) -> Floats:
        """The noise: the root of the mean variance that one weight draw predicts."""
        return self._moments[2].copy()


class Predictive(BasePredictive):
    """N distributions, from `Regressor.predict_dist`. Arrays in and out are NumPy, in y's units.

    `mean`, `std`, `epistemic_std` and `aleatoric_std` are (N,). On a grid (`grid_step`) the
    distributions are discrete: quantiles and samples are grid values.
    """

    def __init__(
        self,
        predictor: Predictor,
        rows: Rows,
        target: Target,
        conformal_tails: Floats | None = None,
    ) -> None:
        super().__init__(predictor, rows)
        self._target = target
        self._conformal_tails = conformal_tails
        self.grid_step = self._target.grid_step

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log-density of `y`, (N,) or (K, N); on a grid, log(its bin's mass / the step)."""
        target = self._target

        def of_block(mixture: Mixture, y: Floats) -> Floats:
            log_probs = mixture.log_prob(target.observe(y.clip(*target.extremes())))
            is_outside = (y < target.support[0]) | (y > target.support[1]) | np.isinf(y)
            return np.where(is_outside, -np.inf, log_probs)

        return self._map(of_block, self._read(y))

    def cdf(self, y: ArrayLike) -> Floats:
        """P(Y ≤ y) for `y`, (N,) or (K, N)."""
        target, step = self._target, self.grid_step

        def of_block(mixture: Mixture, y: Floats) -> Floats:
            if step is not None:
                y = target.snap(y - 0.499 * step) + step / 2
            return mixture.cdf(target.to_z(y))

        return self._map(of_block, self._read(y))

    def quantile(self, q: ArrayLike) -> Floats:
        """(N,) for one level from 0 to 1, or (N, Q) for a list of Q."""
        levels = self._levels(q)
        extremes = self._target.extremes()

        def of_block(mixture: Mixture, level: Floats) -> Floats:
            if level[0] in (0, 1):
                return extremes[level.astype(int)]
            return self._outcomes(mixture.quantile(level))

        return self._map(of_block, levels[..., None]).T

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The central interval's ends, (N,) each. A conformal model's have its guarantee."""
        tail = (1 - float(self._levels(level))) / 2
        if self._conformal_tails is not None:
            # A hair less, so that the calibration row at the very edge counts as covered.
            tail = min(0.5, conformal_tail(self._conformal_tails, level) * (1 - 1e-6))
        low, high = self.quantile([tail, 1 - tail]).T
        return low, high

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        """Independent draws, (n, N)."""
        generator = self._generator(n, random_state)
        draws = np.empty((n, len(self)))
        for block, mixture in self._mixtures():
            draws[:, block] = self._outcomes(mixture.sample(n, generator))
        return draws

    def tails(self, y: ArrayLike) -> Floats:
        """The probability, (N,), of an outcome at least as far out as `y` on its side."""
        y = self._target.snap(np.array(y, dtype=np.float64))
        up_to, below = self.cdf(np.stack([y, y - (self.grid_step or 0)]))
        return np.minimum(up_to, 1 - below)

    def _find_moments(self) -> Floats:
        has_jumps = self.grid_step is not None or np.isfinite(self._target.support).any()
        unit = self._target.width  # squares of the target's own units may leave a float's range
        moments = np.empty((3, len(self)))
        for block, mixture in self._mixtures():
            draw, doubt = mixture.parts.draw, mixture.parts.doubt
            z, node_masses = mixture.quadrature(max(64 if has_jumps else 16, 1024 // len(draw)))
            y, masses = self._outcomes(z) / unit, node_masses.sum(0) + 1e-300
            means = np.einsum("njb,njb->jb", node_masses, y) / masses
            y -= means
            within = np.einsum("njb,njb,njb->jb", node_masses, y, y)
            membership = (draw == np.arange(draw.max() + 1)[:, None]).astype(np.float64)
            draw_means = (membership @ (masses * means) / (membership @ masses))[draw]
            mean = (masses * means).sum(0)
            epistemic = masses * (draw_means - mean) ** 2 + doubt * within
            aleatoric = masses * (means - draw_means) ** 2 + (1 - doubt) * within
            moments[:, block] = mean, np.sqrt(epistemic.sum(0)), np.sqrt(aleatoric.sum(0))
        return moments * unit

    def _mixtures(self) -> Iterator[tuple[slice, Mixture]]:
        ends = self._target.extremes() + np.array([-0.5, 0.5]) * (self.grid_step or 0)
        low, high = self._target.to_z(ends).tolist()
        for block, components in self._blocks():
            yield block, Mixture(components.finished(self._target), (low, high))

    def _outcomes(self, z: Floats) -> Floats:
        y = self._target.snap(self._target.to_y(z))
        return y.clip(*self._target.extremes(), out=y)

    def _read(self, y: ArrayLike) -> Floats:
        values = np.array(y, dtype=np.float64, ndmin=1)
        if values.shape == (len(self), 1):  # a one-column table of outcomes
            return values[:, 0] if len(self) > 1 else values
        if values.shape[-1] not in (1, len(self)):
            raise ValueError(f"expected {len(self)} values, one a row; got shape {values.shape}")
        return values

    def _map(self, of_block: Callable[[Mixture, Floats], Floats], values: Floats) -> Floats:
        """Apply a function of one value a row to `values`, (..., N), a block of rows at a time."""
        shape = (*values.shape[:-1], len(self))
        lines = np.broadcast_to(values, shape).reshape(math.prod(shape[:-1]), len(self))
        results = np.empty(lines.shape)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            for block, mixture in self._mixtures():
                for result, line in zip(results, lines, strict=True):
                    result[block] = of_block(mixture, line[block])
        return results.reshape(shape)
