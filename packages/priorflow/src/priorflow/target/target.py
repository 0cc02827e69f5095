"""A numeric target's units, grid and support, and the map to the scale that networks work on."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit, ndtri

from priorflow.plain import Floats, Plain
from priorflow.target.censoring import known_values, log_normal_mass, normal_moments
from priorflow.target.follow_up import FollowUp
from priorflow.target.observed import Observed
from priorflow.target.warp import Warp

# No component of a predictive distribution is narrower than this share of `Target.sd`.
SMALLEST_SCALE = 1e-3
# A component far narrower than a bin gains no mass, and has no gradient once in the wrong one.
_SMALLEST_SHARE_OF_A_STEP = 0.05
# On a finer grid than this share of the sd, that floor already rules out spikes.
_FINEST_GRID = 2 * SMALLEST_SCALE
_GRID_TOLERANCE = 0.01  # of a step
# How much closer to normal, in nats a row, a transformed target must be than the plain one.
_GAIN_WORTH_A_TRANSFORM, _GAIN_WORTH_A_STEEP_TRANSFORM = 0.1, 0.5
# Over all rows. Of dozens of transforms, one suits a few values by chance, and walls in the rest.
_NATS_WORTH_A_TRANSFORM = 6.0
_NARROWEST_TRANSFORM = 0.05  # of the bulk's sd
_VALUES_FOR_A_STEEP_TRANSFORM = 50
_MOST_RANGES = 1000
_KNOTS_OF_LOG_ODDS, _SMALLEST_SHARE = 81, 1e-9
OPEN_END = 100.0  # stands for infinity in z, where slopes must stay finite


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
        if step < _FINEST_GRID * min(_sd(values), _bulk_sd(values) or math.inf):
            break
        if np.abs(offsets / step - np.round(offsets / step)).max() < _GRID_TOLERANCE:
            return float(f"{step:.12g}")
    return None


def _sd(values: Floats) -> float:
    """The sd, also of values whose squares would leave the range of a float."""
    unit = float(np.abs(values).max()) or 1.0
    return float((values / unit).std()) * unit


def _bulk_sd(values: Floats) -> float:
    """The sd that a normal with the same central 90% would have; outliers do not move it."""
    low, high = np.quantile(values, [0.05, 0.95])
    return float(high - low) / 3.29


def open_ended(observed: Observed) -> tuple[Floats, Floats]:
    """The ranges' ends, with infinities for the open ones."""
    low, high = (np.where(np.abs(z) < OPEN_END, z, np.copysign(np.inf, z)) for z in observed[:2])
    return low, high


def _normal_likelihood(observed: Observed) -> float:
    """The mean log-likelihood of ranges under the normal that suits them best, found by EM."""
    mean, sd = 0.0, 1.0
    for _ in range(25):
        means, variances = normal_moments((observed.low - mean) / sd, (observed.high - mean) / sd)
        mean, sd = mean + sd * means.mean(), sd * math.sqrt(means.var() + variances.mean()) + 1e-6
    low, high = (observed.low - mean) / sd, (observed.high - mean) / sd
    heights = -low * low / 2 - math.log(sd * math.sqrt(2 * math.pi))
    log_likelihoods = np.where(low == high, heights, log_normal_mass(low, high))
    return float((log_likelihoods + observed.offset).mean())


@dataclass(frozen=True)
class Target(Plain, tag="target"):
    """The increasing map from a target `y` to the standardised `z`, with its grid and support.

    `z` is an affine function of `asinh((y − centre) / width)`, which draws in a long tail as a
    logarithm would. Outside `asinh_range`, the training values' range, it goes on as a straight
    line, so that moments stay tame. An empty range makes the whole map affine. `sd` is that of the
    bulk of the values, or less where they span decades. A `warp` gives log-odds, or suits censored
    rows, past whose `follow_up` it extrapolates. A grid's map may end with wide `end_bins`.
    Beyond each of the `soft_bounds`, the density is multiplied by its one of the `leaks`.
    """

    centre: float
    width: float
    asinh_range: tuple[float, float] = field(metadata={"tag": "bend"})
    shift: float
    scale: float
    sd: float
    grid_step: float | None
    grid_origin: float
    support: tuple[float, float]
    is_linear: bool = field(default=False, kw_only=True)  # whether it was chosen for a linear fit
    warp: Warp | None = None
    follow_up: FollowUp | None = None
    end_bins: Warp | None = None
    soft_bounds: tuple[float, float] = (-math.inf, math.inf)
    leaks: tuple[float, float] = (0.0, 0.0)
    floor_in_sds: float = SMALLEST_SCALE
    floor_in_steps: float = _SMALLEST_SHARE_OF_A_STEP
    quadrature_reach: float = 6.0

    @classmethod
    def fit(
        cls,
        y: Floats,
        step: float | None,
        support: tuple[float, float],
        high: Floats | None = None,
        inputs: Floats | None = None,
    ) -> "Target":
        """Choose the transform that makes the training values `y` most nearly normal.

        With `high`, the values are the ranges from `y` to it. With `inputs`, (n, P), for the first
        n of them, the plain scale, the logarithm or the log-odds win if a linear fit prefers them.
        """
        if high is not None:
            return cls._fit_ranges(y, high, step, support)
        candidates = _Candidates(y, step, float(y.min()), support)
        best = candidates.most_normal(lambda target: target.log_slope(candidates.sample).mean())
        return best if inputs is None or candidates.is_constant else candidates.linear(best, inputs)

    @classmethod
    def _fit_ranges(
        cls, low: Floats, high: Floats, step: float | None, support: tuple[float, float]
    ) -> "Target":
        y, some = known_values(low, high), slice(None, None, len(low) // _MOST_RANGES + 1)
        origin = low[low == high].min(initial=np.inf) if step else y.min()
        candidates = _Candidates(y, step, float(origin), support)
        # A censored row says less, so the same transform gains less.
        best = candidates.most_normal(
            lambda target: _normal_likelihood(target.observe(low[some], high[some])),
            _GAIN_WORTH_A_TRANSFORM / 10,
        )
        return best if candidates.is_constant else best._warped(low, high)

    def _as_log_odds(self, y: Floats, whole: float) -> "Target":
        """For shares of a `whole`. The map is straight for the few `y` that lie nearest a bound."""
        distances = np.minimum(y, whole - y)
        nearest = float(np.quantile(distances[distances > 0], 0.005)) if distances.any() else whole
        margin = max(max(nearest, self.grid_step or 0.0) / whole, _SMALLEST_SHARE)
        odds = np.linspace(-1, 1, _KNOTS_OF_LOG_ODDS) * math.log(1 / margin + 1)
        knots = self.to_z(whole * (expit(odds) * (1 + 2 * margin) - margin))
        own = np.interp(self.to_z(y), knots, odds)
        outputs = (odds - own.mean()) / own.std()
        warp = Warp(tuple(knots.tolist()), tuple(outputs.tolist()))
        return replace(self, warp=warp, sd=min(self.sd, margin * whole / _NARROWEST_TRANSFORM))

    def _warped(self, low: Floats, high: Floats) -> "Target":
        warp = Warp.fit(*open_ended(self.observe(low, high)), np.array(self.ends()))
        follow_up = FollowUp.fit(low, high) if np.isinf(self.support[1]) else None
        if warp is None or follow_up is None:
            return replace(self, warp=warp)
        times, scores = follow_up.quantiles(-ndtri(follow_up.left))
        return replace(self, warp=warp.ending_with(self.edge(times), scores), follow_up=follow_up)

    @property
    def is_transformed(self) -> bool:
        return self.asinh_range[0] < self.asinh_range[1]

    @property
    def smallest_scale(self) -> float:
        """The floor on a component's scale in z, where the map is steepest."""
        smallest = max(self.floor_in_sds * self.sd, self.floor_in_steps * (self.grid_step or 0))
        return smallest / (self.width * self.scale)

    def floor(self, z: Floats) -> Floats | float:
        """The smallest scale, which is fixed in the target's units, at `z`."""
        if self.warp is not None:
            plain = self.warp.inverse(z)
            return replace(self, warp=None).floor(plain) * self.warp.slope(plain)
        if not self.is_transformed:
            return self.smallest_scale
        transformed = (z * self.scale + self.shift).clip(*np.arcsinh(self.asinh_range))
        return self.smallest_scale / np.cosh(transformed)

    def to_z(self, y: Floats) -> Floats:
        t = (y - self.centre) / self.width
        inside = t.clip(*self.asinh_range)
        z = (np.arcsinh(inside) + (t - inside) / np.hypot(1, inside) - self.shift) / self.scale
        warp = self.warp or self.end_bins
        return z if warp is None else warp.forward(z)

    def to_y(self, z: Floats) -> Floats:
        warp = self.warp or self.end_bins
        t = (z if warp is None else warp.inverse(z)) * self.scale + self.shift
        if self.is_transformed:
            inside = t.clip(*np.arcsinh(self.asinh_range))
            t = np.sinh(inside) + (t - inside) * np.cosh(inside)
        return t * self.width + self.centre

    def log_slope(self, y: Floats) -> Floats:
        """log dz/dy."""
        if self.warp is not None:
            plain = replace(self, warp=None)
            return plain.log_slope(y) + np.log(self.warp.slope(plain.to_z(y)))
        inside = ((y - self.centre) / self.width).clip(*self.asinh_range)
        return -np.log(np.hypot(1, inside) * self.width * self.scale)

    def snap(self, y: Floats) -> Floats:
        """The nearest grid value, or `y` itself without a grid."""
        if self.grid_step is None:
            return y
        n_steps = np.round((y - self.grid_origin) / self.grid_step)
        snapped = self.grid_origin + self.grid_step * n_steps
        # Rounding far below the step turns 0.30000000000000004 into the 0.3 that users hold.
        decimals = max(0, 9 - math.floor(math.log10(self.grid_step)))
        return snapped.round(decimals) if decimals < sys.float_info.max_10_exp else snapped

    def edge(self, y: Floats) -> Floats:
        """The z at which the outcomes up to `y` end."""
        step = self.grid_step
        return self.to_z(y if step is None else self.snap(y - 0.499 * step) + step / 2)

    def observe(self, y: Floats, high: Floats | None = None) -> Observed:
        """Values as ranges in z: points, or on a grid their bins. With `high`, ranges up to it."""
        if high is not None:
            exact = self.observe(known_values(y, high))
            low_z, high_z = (self.edge(end).clip(-OPEN_END, OPEN_END) for end in (y, high))
            is_range = (y < high) & (low_z < high_z)
            return exact._replace(
                low=np.where(is_range, low_z, exact.low),
                high=np.where(is_range, high_z, exact.high),
                offset=np.where(is_range, 0.0, exact.offset),
            )
        if self.grid_step is None:
            z = self.to_z(y)
            return Observed.between(z, z, self.log_slope(y))
        low, high = (self.to_z(self.snap(y) + side * self.grid_step) for side in (-0.5, 0.5))
        observed = Observed.between(low, high, -math.log(self.grid_step))
        return observed if self.end_bins is None else observed._replace(middle=self.to_z(y))

    def ends(self) -> tuple[float, float]:
        """The z at which the support, or else a soft bound, begins and ends."""
        ends = self.extremes() + np.array([-0.5, 0.5]) * (self.grid_step or 0)
        low, high = self.to_z(np.where(np.isinf(ends), self.soft_bounds, ends)).tolist()
        return low, high

    def extremes(self) -> Floats:
        """The lowest and highest possible outcome: the support, drawn in to the grid."""
        support = np.array(self.support)
        if self.grid_step is None:
            return support
        inward = np.array([1, -1]) * self.grid_step * (0.5 - _GRID_TOLERANCE)
        return self.snap(support + inward).clip(*self.support)


class _Candidates:
    """The transforms that are tried for the training values `y`, each standardised on a sample."""

    def __init__(
        self, y: Floats, step: float | None, origin: float, support: tuple[float, float]
    ) -> None:
        self.y, self.step, self.origin, self.support = y, step, origin, support
        self.is_constant = y.min() == y.max()
        sd = 1e-6 * (abs(float(y[0])) or 1.0) if self.is_constant else _sd(y)
        self.sd, self.bulk_sd, self.two_steps = sd, _bulk_sd(y) or sd, 2 * (step or 0.0)
        self.sample = np.sort(y)[np.linspace(0, len(y) - 1, min(len(y), 5000)).astype(int)]
        self.plain = self.around(float(np.median(y)), sd, is_transformed=False)

    def around(self, centre: float, width: float, is_transformed: bool = True) -> Target:
        ends = self.y.min(), self.y.max()
        low, high = (float(end - centre) / width * is_transformed for end in ends)
        sd = min(self.sd, self.bulk_sd, width / _NARROWEST_TRANSFORM)
        raw = Target(centre, width, (low, high), 0.0, 1.0, sd, self.step, self.origin, self.support)
        z = raw.to_z(self.sample)
        return replace(raw, shift=float(z.mean()), scale=float(z.std()) or 1.0)

    def most_normal(
        self, normality: Callable[[Target], float], worth: float = _GAIN_WORTH_A_TRANSFORM
    ) -> Target:
        """The plain scale, unless a transform gains what it is `worth` in `normality`."""
        best = self.plain
        if self.is_constant:
            return best
        # A narrower transform would win by spiking on tied values rather than by taming a tail.
        narrowest = max(_NARROWEST_TRANSFORM * self.bulk_sd, self.two_steps)
        centres = np.quantile(self.y, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]).tolist()
        gentle = [self.around(c, narrowest * 3**power) for c in centres for power in range(5)]
        # Unless the values span decades: then a tenth of the distinct ones sets the width.
        distinct = np.unique(self.sample)
        widths = [float(np.quantile(np.abs(distinct - c), 0.1)) for c in centres]
        steep = [
            self.around(centre, max(width, self.two_steps, 1e-12 * narrowest))
            for centre, width in zip(centres, widths, strict=True)
            if width < narrowest and len(distinct) >= _VALUES_FOR_A_STEEP_TRANSFORM
        ]
        for rivals, gain in ((gentle, worth), (steep, _GAIN_WORTH_A_STEEP_TRANSFORM)):
            rival = max(rivals, key=normality, default=best)
            gain = max(gain, _NATS_WORTH_A_TRANSFORM / len(self.y))
            best = rival if normality(rival) > normality(best) + gain else best
        return best

    def linear(self, best: Target, inputs: Floats) -> Target:
        """The plain scale, the logarithm or the log-odds, if it beats `best` in a linear fit."""
        y, rivals = self.y, [self.plain]
        if not y.min() <= 0 <= y.max():
            rivals.append(self.around(0.0, max(float(np.abs(y).min()) / 4, self.two_steps)))
        whole = 1.0 if y.max() <= 1 else 100.0
        if y.min() >= 0 and whole / 2 < y.max() <= whole and (self.step or 0.0) <= whole / 100:
            rivals.append(self.plain._as_log_odds(self.sample, whole))
        design, first = np.column_stack([inputs, np.ones(len(inputs))]), y[: len(inputs)]

        def log_likelihood(target: Target) -> float:
            z = target.to_z(first)
            errors = z - design @ np.linalg.lstsq(design, z)[0]
            return float(target.log_slope(first).mean() - np.log(errors.std() + SMALLEST_SCALE))

        rival = max(rivals, key=log_likelihood)
        margin = _GAIN_WORTH_A_TRANSFORM if self.plain in (best, rival) else 0.0
        is_better = log_likelihood(rival) > log_likelihood(best) + margin
        return replace(rival, is_linear=True) if is_better else best
