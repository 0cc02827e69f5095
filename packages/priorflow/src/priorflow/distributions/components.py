"""What every member answers with: J weighted components for each of B rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from scipy.special import gammaln, ndtr

from priorflow.plain import Floats, Indices
from priorflow.target.censoring import LOG_ROOT_TWO_PI, log_normal_mass
from priorflow.target.observed import Observed
from priorflow.target.target import Target

LARGEST_NOISE = 1e15  # its square is finite in float32
LARGEST_LOG_RATE = 12.0
SMALLEST_EXCESS = 1e-5  # nearer to a Poisson's, the negative binomial's terms lose their precision


class Flow(Protocol):
    """A flow that turns standardised values into normal noise, given each row's `shape`."""

    def to_noise(self, values: Floats, shape: Floats) -> tuple[Floats, Floats]: ...
    def from_noise(self, noise: Floats, shape: Floats) -> Floats: ...


def log_sum(values: Floats, axis: int = 0) -> Floats:
    """As scipy's `logsumexp`, at a third of its cost on small arrays."""
    peak = np.maximum(values.max(axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - peak).sum(axis)) + peak.squeeze(axis)


@dataclass(frozen=True)
class Components:
    """`log_weight` is (J, B), and `loc` (J, B, ...). Those of one `draw`, (J,), are one model."""

    log_weight: Floats
    loc: Floats
    draw: Indices

    def log_densities(self, observed: Observed) -> Floats:
        """(J, B): each component's log-density at exact outcomes, and log-mass over ranges."""
        raise NotImplementedError

    def widened(self, width: float) -> Self:
        raise NotImplementedError

    def finished(self, target: Target | None) -> Self:
        """With the floor on the scale, which is added once, after all pooling."""
        return self

    def as_one_member(self) -> Self:
        return self

    def mean_of(self, values: Floats) -> Floats:
        """(B,), from each component's `values`, (J, B)."""
        return (np.exp(self.log_weight) * values).sum(0)

    def residuals(self, observed: Observed) -> Floats:
        """(B,): how far each outcome is from what was expected, on any scale."""
        return observed.middle - self.mean_of(self.loc)

    def shift_units(self) -> Floats:
        """(B,): how far a shift of one moves each row's `loc`."""
        return np.ones(self.loc.shape[1])

    def tilted(self, shifts: Floats | float, reach: float) -> Self:
        """With each row's mean moved by about `shifts` of those units, at little cost in NLL."""
        return replace(self, loc=self.loc + shifts)

    def drifted(self, shift: Floats, variance: Floats) -> Self:
        """Moved by `shift`, (B,), which is itself uncertain by `variance`, (B,)."""
        raise NotImplementedError

    def stretched(self, factor: Floats) -> Self:
        """With each row's whole spread multiplied by its `factor`, (B,)."""
        raise NotImplementedError

    def log_likelihood(self, observed: Observed) -> Floats:
        return log_sum(self.log_densities(observed) + self.log_weight)

    def pooled(self, weights: Floats, groups: Indices, spread: float, width: float) -> Self:
        """Weigh the components by `weights`, (J,), and recalibrate them.

        The distance of each of the `groups`, (J,), from their mean is multiplied by `spread`, and
        each component's own uncertainty by `width`.
        """
        pooled = replace(self, log_weight=self.log_weight + np.log(weights)[:, None])
        if groups.any() and spread != 1:
            pooled = replace(pooled, loc=self.loc + (spread - 1) * pooled.departures(groups))
        return pooled.widened(width)

    def departures(self, groups: Indices) -> Floats:
        """As `loc`: how far the centre of each component's group is from the mean of all."""
        membership = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float64)
        masses = np.exp(self.log_weight).reshape(*self.log_weight.shape, *[1] * (self.loc.ndim - 2))
        moments = np.tensordot(membership, masses * self.loc, 1)
        centres = moments / (np.tensordot(membership, masses, 1) + 1e-300)
        return (centres - moments.sum(0))[groups]

    def take(self, rows: Any) -> Self:
        return replace(self, **{name: array[:, rows] for name, array in self._arrays().items()})

    @staticmethod
    def join(parts: Sequence["Components"], axis: int) -> Any:
        """More components for the same rows (`axis` 0), or more rows (`axis` 1)."""
        first, each = parts[0], [part._arrays() for part in parts]
        arrays = {name: np.concatenate([own[name] for own in each], axis) for name in each[0]}
        if axis == 0:
            starts = np.cumsum([0, *(part.draw.max() + 1 for part in parts[:-1])])
            draws = [part.draw + start for part, start in zip(parts, starts, strict=True)]
            arrays["draw"] = np.concatenate(draws)
        return replace(first, **arrays)

    def _arrays(self) -> dict[str, Any]:
        return {n: a for n, a in vars(self).items() if isinstance(a, np.ndarray) and n != "draw"}


@dataclass(frozen=True)
class Logits(Components):
    """For classes: `loc` is (J, B, classes)."""

    @classmethod
    def of(cls, logits: Floats) -> "Logits":
        """One component, from (B, classes)."""
        return cls(np.zeros((1, len(logits))), logits[None], np.zeros(1, np.intp))

    def log_probabilities(self) -> Floats:
        """(B, classes), of the mixture."""
        return log_sum(self.loc + (self.log_weight - log_sum(self.loc, -1))[..., None])

    def log_densities(self, observed: Observed) -> Floats:
        labels = observed.low.astype(np.intp)
        return self.loc[:, np.arange(len(labels)), labels] - log_sum(self.loc, -1)

    def widened(self, width: float) -> Self:
        return replace(self, loc=self.loc / width)

    def residuals(self, observed: Observed) -> Floats:
        return (observed.low == 0) - np.exp(self.log_probabilities()[:, 0])

    def as_one_member(self) -> Any:
        # The mean of logits that are each too sure would say nothing of their mixture.
        return Logits.of(self.log_probabilities())


@dataclass(frozen=True)
class Gaussians(Components):
    """For one number, in z. All arrays are (J, B), but `shape`, which a `flow` needs, (J, B, P).

    `epistemic_share` is the share of a component's variance that is epistemic rather than noise.
    """

    scale: Floats
    epistemic_share: Floats
    shape: Floats | None = None
    flow: Flow | None = None

    def to_noise(self, z: Floats | float) -> tuple[Floats, Floats]:
        """The standard normal value that each component maps `z` to, and log du/dz."""
        t = ((z - self.loc) / self.scale).clip(-LARGEST_NOISE, LARGEST_NOISE)
        if self.flow is None or self.shape is None:
            return t, -np.log(self.scale)
        u, log_slope = self.flow.to_noise(t, self.shape)
        return u, log_slope - np.log(self.scale)

    def from_noise(self, u: Floats) -> Floats:
        if self.flow is not None and self.shape is not None:
            u = self.flow.from_noise(u, self.shape)
        return self.loc + self.scale * u

    def sds(self) -> Floats:
        """(B,): of each row's mixture, but for a flow."""
        apart = self.loc - self.mean_of(self.loc)
        return np.sqrt(self.mean_of(self.scale**2 + apart**2))

    def sds_in_units(self, target: Target) -> Floats:
        """(B,): roughly, in the `target`'s own units."""
        means, sds = self.mean_of(self.loc), self.sds()
        return (target.to_y(means + sds) - target.to_y(means - sds)) / 2

    def shift_units(self) -> Floats:
        return self.sds()

    def tilted(self, shifts: Floats | float, reach: float) -> Self:
        """Each row's density times exp(`shifts` · z / its sd), to first order.

        A plain shift would carry a sharp peak off its outcomes wherever a long tail makes the sd
        large. No component counts as wider, or as further out, than `reach` sds, or else one with
        next to no weight could take over.
        """
        sds = self.sds()
        distances = ((self.loc - self.mean_of(self.loc)) / sds).clip(-reach, reach)
        log_weight = self.log_weight + shifts * distances
        loc = self.loc + shifts * self.scale * np.minimum(self.scale / sds, reach)
        return replace(self, log_weight=log_weight - log_sum(log_weight), loc=loc)

    def mass_below(self, z: Floats | float) -> Floats:
        return self.mean_of(ndtr(self.to_noise(z)[0]))

    def log_densities(self, observed: Observed) -> Floats:
        u, log_slope = self.to_noise(observed.low)
        at_points = log_slope - 0.5 * u * u - LOG_ROOT_TWO_PI
        is_exact = observed.low == observed.high
        if is_exact.all():
            return at_points
        return np.where(is_exact, at_points, log_normal_mass(u, self.to_noise(observed.high)[0]))

    def widened(self, width: float) -> Self:
        return replace(self, scale=self.scale * width)

    def drifted(self, shift: Floats, variance: Floats) -> Self:
        squares = self.scale**2 + variance
        epistemic_share = (self.epistemic_share * self.scale**2 + variance) / squares
        return replace(
            self, loc=self.loc + shift, scale=np.sqrt(squares), epistemic_share=epistemic_share
        )

    def stretched(self, factor: Floats) -> Self:
        mean = self.mean_of(self.loc)
        return replace(self, loc=mean + factor * (self.loc - mean), scale=self.scale * factor)

    def finished(self, target: Target | None) -> Self:
        return self if target is None else replace(self, scale=self.scale + target.floor(self.loc))


@dataclass(frozen=True)
class Rates(Components):
    """For counts over an exposure: negative binomials, with the log-rates `loc`. All are (J, B).

    A count of mean m has the variance m (1 + `burst` + `frailty` · m): events come in bursts, and
    rows that look alike differ in their rates. A range is one event or more.
    """

    burst: Floats
    frailty: Floats
    limits: tuple[float, float] = (LARGEST_LOG_RATE, SMALLEST_EXCESS)

    def means_and_excess(self, exposure: Floats) -> tuple[Floats, Floats]:
        largest_log_rate, smallest_excess = self.limits
        means = np.exp(self.loc.clip(-largest_log_rate, largest_log_rate)) * exposure
        return means, self.burst + (self.frailty + smallest_excess) * means

    def log_densities(self, observed: Observed) -> Floats:
        means, excess = self.means_and_excess(observed.exposure)
        counts, sizes = observed.low, means / excess
        log_masses = -sizes * np.log1p(excess)
        is_open, is_some = observed.high > counts, (observed.high == counts) & (counts > 0)
        log_masses[:, is_open] = np.log(-np.expm1(log_masses[:, is_open]))
        counts, sizes, excess = counts[is_some], sizes[:, is_some], excess[:, is_some]
        ways = gammaln(counts + sizes) - gammaln(sizes) - gammaln(counts + 1)
        log_masses[:, is_some] += ways + counts * np.log(excess / (1 + excess))
        return log_masses

    def residuals(self, observed: Observed) -> Floats:
        rates = np.exp(self.log_weight + self.loc).sum(0)
        return (observed.middle - rates) * np.sqrt(observed.exposure / rates)

    def as_one_member(self) -> Any:
        # One stray draw would rule the plain mean of the rates.
        logs = self.loc, np.log(self.burst + 1e-300), np.log(self.frailty + 1e-300)
        loc, burst, frailty = (self.mean_of(each)[None] for each in logs)
        frailty = np.exp(frailty) + self.mean_of((self.loc - loc) ** 2)
        return Rates(np.zeros_like(loc), loc, np.zeros(1, np.intp), np.exp(burst), frailty)

    def widened(self, width: float) -> Self:
        return replace(self, burst=self.burst * width**2, frailty=self.frailty * width**2)

    def drifted(self, shift: Floats, variance: Floats) -> Self:
        return replace(self, loc=self.loc + shift, frailty=self.frailty + variance)


@dataclass(frozen=True)
class Vectors(Components):
    """For T numbers: `loc` and `scale`, (J, B, T), and a flow that `shape`, (J, B, P), steers.

    Only the networks in files of earlier versions answer with these.
    """

    scale: Floats
    shape: Floats
    flow: Flow

    def from_noise(self, u: Floats) -> Floats:
        return self.loc + self.scale * self.flow.from_noise(u, self.shape)

    def log_densities(self, observed: Observed) -> Floats:
        u, log_slopes = self.flow.to_noise((observed.middle - self.loc) / self.scale, self.shape)
        return (log_slopes - 0.5 * u * u - LOG_ROOT_TWO_PI - np.log(self.scale)).sum(-1)

    def widened(self, width: float) -> Self:
        return replace(self, scale=self.scale * width)
