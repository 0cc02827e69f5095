"""A numeric target's units, grid and support, and the map to the scale that networks work on."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# No component of a predictive distribution is narrower than this share of the target's sd.
SMALLEST_SCALE = 1e-3
# On a finer grid than this share of the sd, that floor already rules out spikes.
_FINEST_GRID = 2 * SMALLEST_SCALE
_GRID_TOLERANCE = 0.01  # of a step
# How much closer to normal, in nats a row, a bent target must be than the plain one.
_GAIN_WORTH_A_BEND = 0.1


def detect_grid_step(values: Floats) -> float | None:
    """The step of the grid that repeated values lie on, or None if they are continuous.

    >>> detect_grid_step(np.array([3.0, 5.0, 5.0, 8.0])), detect_grid_step(np.array([0.31, 0.5]))
    (1.0, None)
    """
    distinct = np.unique(values)
    if not 1 < len(distinct) < len(values):
        return None
    offsets = distinct - distinct[0]
    gaps = np.diff(distinct)
    gaps = gaps[gaps > 1e-9 * offsets[-1]]  # 0.1 + 0.2 and 0.3 are one value
    for parts in range(1, 11):
        rough = gaps.min() / parts
        step = offsets[-1] / np.round(gaps / rough).sum()
        if step < _FINEST_GRID * min(values.std(), _bulk_sd(values) or math.inf):
            break
        if np.abs(offsets / step - np.round(offsets / step)).max() < _GRID_TOLERANCE:
            return float(f"{step:.12g}")
    return None


def _bulk_sd(values: Floats) -> float:
    """The sd that a normal with the same central 90% would have; outliers do not move it."""
    low, high = np.quantile(values, [0.05, 0.95])
    return float(high - low) / 3.29


@dataclass(frozen=True)
class Target:
    """The increasing map from a target `y` to the standardised `z`, with its grid and support.

    `z` is an affine function of `asinh((y − centre) / width)`, which draws in a long tail as a
    logarithm would. Outside `bend`, the training values' range, it goes on as a straight line, so
    that moments stay tame. An empty `bend` makes the whole map affine.
    """

    centre: float
    width: float
    bend: tuple[float, float]
    shift: float
    scale: float
    sd: float
    grid_step: float | None
    grid_origin: float
    support: tuple[float, float]

    @classmethod
    def fit(cls, y: Floats, step: float | None, support: tuple[float, float]) -> "Target":
        """Choose the bend that makes the training values `y` most nearly normal."""
        is_constant = y.min() == y.max()
        sd = 1e-6 * (abs(float(y[0])) or 1.0) if is_constant else float(y.std())

        def candidate(centre: float, width: float, bend: tuple[float, float]) -> "Target":
            raw = cls(centre, width, bend, 0.0, 1.0, sd, step, float(y.min()), support)
            z = raw.to_z(sample)
            shift, scale = float(z.mean()), float(z.std()) or 1.0
            return cls(centre, width, bend, shift, scale, sd, step, raw.grid_origin, support)

        sample = np.sort(y)[np.linspace(0, len(y) - 1, min(len(y), 5000)).astype(int)]
        plain = candidate(float(np.median(y)), sd, (0.0, 0.0))
        # A narrower bend would win by spiking on tied values rather than by taming a tail.
        narrowest = max(0.05 * (_bulk_sd(y) or sd), 2 * (step or 0.0))
        bent = [
            candidate(centre, width, ((y.min() - centre) / width, (y.max() - centre) / width))
            for centre in np.quantile(y, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]).tolist()
            for width in (narrowest * 3**power for power in range(5))
        ]
        best = max(bent, key=lambda target: target.log_slope(sample).mean())
        gain = best.log_slope(sample).mean() - plain.log_slope(sample).mean()
        return best if gain > _GAIN_WORTH_A_BEND and not is_constant else plain

    def to_z(self, y: Floats) -> Floats:
        t = (y - self.centre) / self.width
        inside = t.clip(*self.bend)
        return (np.arcsinh(inside) + (t - inside) / np.hypot(1, inside) - self.shift) / self.scale

    def to_y(self, z: Floats) -> Floats:
        t = z * self.scale + self.shift
        if self.bend[0] < self.bend[1]:
            inside = t.clip(*np.arcsinh(self.bend))
            t = np.sinh(inside) + (t - inside) * np.cosh(inside)
        return t * self.width + self.centre

    def log_slope(self, y: Floats) -> Floats:
        """log dz/dy."""
        inside = ((y - self.centre) / self.width).clip(*self.bend)
        return -np.log(np.hypot(1, inside) * self.width * self.scale)

    def snap(self, y: Floats) -> Floats:
        """The nearest grid value, or `y` itself without a grid."""
        if self.grid_step is None:
            return y
        snapped = self.grid_origin + self.grid_step * np.round(
            (y - self.grid_origin) / self.grid_step
        )
        # Rounding far below the step turns 0.30000000000000004 into the 0.3 that users hold.
        return snapped.round(max(0, 9 - math.floor(math.log10(self.grid_step))))

    def cells(self, y: Floats) -> tuple[Floats, Floats]:
        """What a head scores, and what to add to its answer to get `log_prob` in y's units.

        The first is (..., 1), z itself, or on a grid (..., 2), the edges of y's bin in z.
        """
        if self.grid_step is None:
            return self.to_z(y)[..., None], self.log_slope(y)
        edges = self.snap(y)[..., None] + np.array([-0.5, 0.5]) * self.grid_step
        return self.to_z(edges), np.full(y.shape, -math.log(self.grid_step))

    def extremes(self) -> Floats:
        """The lowest and highest possible outcome: the support, drawn in to the grid."""
        support = np.array(self.support)
        if self.grid_step is None:
            return support
        inward = np.array([1, -1]) * self.grid_step * (0.5 - _GRID_TOLERANCE)
        return self.snap(support + inward).clip(*self.support)
