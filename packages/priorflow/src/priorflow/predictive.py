"""The predictive distribution of one numeric target, in its own units."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from priorflow.conformal import conformal_tail
from priorflow.heads.scalar import MixtureHead
from priorflow.mixture import Mixture
from priorflow.posterior import Posterior
from priorflow.table.encoder import Rows
from priorflow.table.target import Floats, Target

# Up to this many of the networks' outputs are kept; more are computed again for each question.
_OUTPUTS_TO_KEEP = 10_000_000


class BasePredictive(ABC):
    """What the distributions of one and of several targets share."""

    def __init__(self, posterior: Posterior, rows: Rows) -> None:
        self._posterior, self._rows = posterior.for_prediction(), rows
        n_outputs = len(self) * len(posterior.draw_weights) * posterior.head.n_params
        self._kept = None
        if n_outputs <= _OUTPUTS_TO_KEEP:
            self._kept = list(self._posterior.blocks(rows))

    def __len__(self) -> int:
        return len(self._rows.numbers)

    def _blocks(self) -> Iterable[tuple[slice, Tensor]]:
        return self._kept or self._posterior.blocks(self._rows)

    def _tensor(self, values: Floats) -> Tensor:
        return self._posterior.weights.new_tensor(np.ascontiguousarray(values))

    def _generator(self, n: int, random_state: int | None) -> torch.Generator:
        if not (isinstance(n, int | np.integer) and n >= 0):
            raise ValueError(f"n must be a whole number from 0 up, got {n!r}")
        seed = np.random.default_rng(random_state).integers(2**62)
        return torch.Generator().manual_seed(int(seed))

    @staticmethod
    def _levels(q: ArrayLike) -> Floats:
        levels = np.array(q, dtype=np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"a level must be from 0 to 1, as 0.9 is for 90%; got {q!r}")
        return levels

    @property
    @abstractmethod
    def _moments(self) -> Floats:
        """The mean, and the variances between and within the weight draws, stacked."""

    @property
    def mean(self) -> Floats:
        return self._moments[0].copy()

    @property
    def std(self) -> Floats:
        """The whole sd: its square is the sum of the squares of the two parts."""
        return np.sqrt(self._moments[1] + self._moments[2])

    @property
    def epistemic_std(self) -> Floats:
        """What the model does not know: the sd of the mean over members and weight draws."""
        return np.sqrt(self._moments[1])

    @property
    def aleatoric_std(self) -> Floats:
        """The noise: the root of the mean variance that one weight draw predicts."""
        return np.sqrt(self._moments[2])


class Predictive(BasePredictive):
    """N distributions, from `Regressor.predict_dist`. Arrays in and out are NumPy, in y's units.

    `mean`, `std`, `epistemic_std` and `aleatoric_std` are (N,). On a grid (`grid_step`) the
    distributions are discrete: quantiles and samples are grid values.
    """

    def __init__(
        self, posterior: Posterior, rows: Rows, conformal_tails: Floats | None = None
    ) -> None:
        super().__init__(posterior, rows)
        assert isinstance(self._posterior.head, MixtureHead)
        self._head = self._posterior.head
        self._target: Target = self._head.target
        self._conformal_tails = conformal_tails
        self.grid_step = self._target.grid_step

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log-density of `y`, (N,) or (K, N); on a grid, log(its bin's mass / the step)."""
        target = self._target

        def of_block(mixture: Mixture, y: Floats) -> Floats:
            cells, offsets = target.cells(y.clip(*target.extremes()))
            log_probs = mixture.log_prob(self._tensor(cells)).cpu().numpy() + offsets
            is_outside = (y < target.support[0]) | (y > target.support[1]) | np.isinf(y)
            return np.where(is_outside, -np.inf, log_probs)

        return self._map(of_block, self._read(y))

    def cdf(self, y: ArrayLike) -> Floats:
        """P(Y ≤ y) for `y`, (N,) or (K, N)."""
        target, step = self._target, self.grid_step

        def of_block(mixture: Mixture, y: Floats) -> Floats:
            if step is not None:
                y = target.snap(y - 0.499 * step) + step / 2
            return mixture.cdf(self._tensor(target.to_z(y))).cpu().numpy()

        return self._map(of_block, self._read(y))

    def quantile(self, q: ArrayLike) -> Floats:
        """(N,) for one level from 0 to 1, or (N, Q) for a list of Q."""
        levels = self._levels(q)
        extremes = self._target.extremes()

        def of_block(mixture: Mixture, level: Floats) -> Floats:
            if level[0] in (0, 1):
                return extremes[level.astype(int)]
            return self._outcomes(mixture.quantile(self._tensor(level)))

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

    @cached_property
    def _moments(self) -> Floats:
        has_jumps = self.grid_step is not None or np.isfinite(self._target.support).any()
        n_components = len(self._posterior.draw_weights) * self._head.n_components
        n_nodes = max(64 if has_jumps else 16, 1024 // n_components)
        moments = np.empty((3, len(self)))
        for block, mixture in self._mixtures():
            z, node_masses = mixture.quadrature(n_nodes)
            y, masses = self._outcomes(z), node_masses.cpu().numpy()
            draw_masses = masses.sum(0) + 1e-300
            draw_means = np.einsum("jdb,jdb->db", masses, y) / draw_masses
            mean = (draw_masses * draw_means).sum(0)
            y -= draw_means
            between = (draw_masses * (draw_means - mean) ** 2).sum(0)
            moments[:, block] = mean, between, np.einsum("jdb,jdb,jdb->b", masses, y, y)
        return moments

    def _mixtures(self) -> Iterator[tuple[slice, Mixture]]:
        ends = self._target.extremes() + np.array([-0.5, 0.5]) * (self.grid_step or 0)
        low, high = self._target.to_z(ends).tolist()
        for block, params in self._blocks():
            yield block, Mixture(self._head, params, self._posterior.draw_weights, (low, high))

    def _outcomes(self, z: Tensor) -> Floats:
        y = self._target.snap(self._target.to_y(z.cpu().numpy()))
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
        with np.errstate(over="ignore", invalid="ignore"):
            for block, mixture in self._mixtures():
                for result, line in zip(results, lines, strict=True):
                    result[block] = of_block(mixture, line[block])
        return results.reshape(shape)
