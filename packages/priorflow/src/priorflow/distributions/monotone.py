"""Answers whose mean or probability cannot move against a constrained column.

A stack's members, weights and calibration promise no such thing. So a `MonotoneNetwork` learns to
copy the stack's answer, and answers in its place. It leaves the hard work on the other columns to
the stack, which it asks about the same row with the constrained columns at fixed values.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from priorflow.distributions.components import Components, Gaussians, Logits, Rates
from priorflow.distributions.distribution import Distribution, Moments, ScaledDistribution
from priorflow.distributions.forecasts import Forecast, WithAtoms
from priorflow.distributions.monotone_network import MonotoneNetwork
from priorflow.distributions.predictor import Predictor
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Novelty, Rows
from priorflow.target.target import Target

Scores = Callable[[Rows], Floats]


@dataclass(frozen=True)
class Constraints(Plain, tag="monotone.constraints"):
    """The constrained `slots` among the rows' numbers, their `cells` of novelty and `signs`.

    `anchors`, (A, slots), are the values at which the stack is asked.
    """

    slots: Indices
    cells: Indices
    signs: Floats
    anchors: Floats

    def constrained(self, rows: Rows) -> Floats:
        """(B, slots), turned so that the answer rises with each."""
        return np.nan_to_num(rows.numbers[:, self.slots]) * self.signs

    def free(self, rows: Rows, scores: Scores) -> Floats:
        """(B, inputs), of which none changes with a constrained value. The anchors' come first."""
        is_gap, answers = np.asarray(rows.novelty)[:, self.cells] == Novelty.GAP, []
        for anchor in self.anchors:
            numbers = rows.numbers.copy()
            numbers[:, self.slots] = np.where(is_gap, numbers[:, self.slots], anchor)
            answers.append(scores(replace(rows, numbers=numbers)))
        others = np.delete(np.nan_to_num(rows.numbers), self.slots, 1)
        slopes = [answer - answers[0] for answer in answers[1:]]
        return np.column_stack([answers[0], *slopes, is_gap, others, rows.flags()[0]])


@dataclass(frozen=True)
class MonotoneCopy(Plain, tag="monotone.copy"):
    """A copy of a model's scores. The `network` takes the `inputs` among the free ones, held within
    their `limits`, (2, inputs), less their `centres` and over their `scales`. It gives what to add
    to the score at the first anchor, in units of `unit`.
    """

    constraints: Constraints
    network: MonotoneNetwork
    inputs: Indices
    limits: Floats
    centres: Floats
    scales: Floats
    unit: float
    shift: float = 0.0

    def scores(self, rows: Rows, original: Scores) -> Floats:
        return self.of(self.constraints.constrained(rows), self.constraints.free(rows, original))

    def of(self, constrained: Floats, free: Floats) -> Floats:
        standardised = (free[:, self.inputs].clip(*self.limits) - self.centres) / self.scales
        output = self.network.layers(constrained, standardised).output
        # Where the answer is flat, the order of a sum must not show as a fall in the last digit.
        return (free[:, 0] + self.unit * output + self.shift).astype(np.float32).astype(np.float64)


@dataclass(frozen=True)
class LogOdds(Plain, tag="monotone.log_odds"):
    """The score of a `predictor` of two classes."""

    predictor: Predictor
    largest: float = 30.0

    def __call__(self, rows: Rows) -> Floats:
        logs = self.predictor.joined(rows).log_probabilities()
        return (logs[:, 1] - logs[:, 0]).clip(-self.largest, self.largest)


@dataclass(frozen=True)
class MonotoneClasses(Predictor, tag="monotone.classes"):
    original: LogOdds
    copy: MonotoneCopy

    def components(self, rows: Rows) -> Logits:
        largest = self.original.largest
        odds = self.copy.scores(rows, self.original).clip(-largest, largest)
        return Logits.of(np.stack([np.zeros(len(rows)), odds], 1))


@dataclass(frozen=True)
class MeanScore(Plain, tag="monotone.mean"):
    """The score of a `forecast`: its mean for a unit of exposure, on the scale of a `link`."""

    forecast: Forecast
    link: Target
    limits: tuple[float, float]

    def __call__(self, rows: Rows) -> Floats:
        if rows.exposure is not None:
            rows = replace(rows, exposure=np.ones(len(rows)))
        return self.link.to_z(self.forecast.distribution(rows).moments().mean)

    def means(self, scores: Floats, rows: Rows) -> Floats:
        rates = self.link.to_y(scores).clip(*self.limits)
        return rates if rows.exposure is None else rates * rows.exposure


@dataclass(frozen=True)
class MonotoneForecast(Forecast, tag="forecast.monotone"):
    """The `original` distributions, each moved to the `copy`'s mean and widened by that distance.

    The search for the move ends within `tolerance` of an sd, or after `most_steps`.
    """

    original: MeanScore
    copy: MonotoneCopy
    tolerance: float = 1e-3
    most_steps: int = 40
    largest_variance: float = 2.0

    def distribution(self, rows: Rows) -> Distribution:
        means = self.original.means(self.copy.scores(rows, self.original), rows)
        movable = _Movable(self.original.forecast, rows)
        own = movable.moved(np.zeros(len(rows))).moments()
        sds = np.hypot(own.epistemic, own.aleatoric) + 1e-300
        movable.widen(own.mean, means, sds, self.largest_variance)

        def excess(shifts: Floats) -> Floats:
            return (movable.moved(shifts).moments().mean - means) / sds

        first = ((means - own.mean) / sds).clip(-3, 3)
        shifts = _roots(excess, first, self.tolerance, self.most_steps)
        return _WithMean(movable.moved(shifts), means)

    @property
    def grid_step(self) -> float | None:
        return self.original.forecast.grid_step

    @property
    def atoms(self) -> list[float]:
        return self.original.forecast.atoms

    @property
    def follow_up(self) -> float:
        return self.original.forecast.follow_up

    @property
    def extremes(self) -> Floats:
        return self.original.forecast.extremes


class _WithMean(ScaledDistribution):
    """A distribution that states the `means` which its own, found by quadrature, is next to."""

    def __init__(self, distribution: Distribution, means: Floats) -> None:
        super().__init__(distribution, np.ones(len(means)))
        self.means = means

    def below(self, y: Floats) -> Floats:
        return self.distribution.below(y)

    def moments(self) -> Moments:
        return self.distribution.moments()._replace(mean=self.means)


@dataclass
class _Answered(Predictor):
    """A predictor's `answer` for one block of rows. A `step` of its centres raises the outcome."""

    answer: Components
    step: Any
    shifts: Any = 0.0

    def components(self, rows: Rows) -> Components:
        return replace(self.answer, loc=self.answer.loc + (self.shifts * self.step.T).T)


class _Movable:
    """A forecast for one block of rows, which is moved without asking its members again."""

    def __init__(self, forecast: Forecast, rows: Rows) -> None:
        self.rows, self.parts = rows, list[_Answered]()
        self.forecast = self._answered(forecast)

    def moved(self, shifts: Floats) -> Distribution:
        """By `shifts`, (B,), which count in sds of an amount, in log-rates and in log-odds."""
        for part in self.parts:
            part.shifts = shifts
        return self.forecast.distribution(self.rows)

    def widen(self, old: Floats, new: Floats, sds: Floats, largest_variance: float) -> None:
        """A mean that a constraint has moved from `old` to `new` is that much less certain."""
        for part in self.parts:
            if isinstance(part.answer, Gaussians):
                distances = (new - old) / sds * part.step
            elif isinstance(part.answer, Rates):
                distances = (new - old) / np.maximum(new, old)
            else:
                continue
            variances = np.minimum(distances**2, largest_variance)
            part.answer = part.answer.drifted(np.zeros(len(old)), variances)

    def _answered(self, forecast: Forecast) -> Forecast:
        changes: dict[str, Any] = {}
        for name in (field.name for field in fields(forecast)):
            if isinstance(part := getattr(forecast, name), Forecast):
                changes[name] = self._answered(part)
            elif isinstance(part, Predictor):
                answer = part.components(self.rows)
                changes[name] = _Answered(answer, _step(forecast, answer))
                self.parts.append(changes[name])
        return replace(forecast, **changes)


def _step(forecast: Forecast, answer: Components) -> Floats:
    """(B,), or (B, atoms + 1) for the logits of atoms: a floor gets less likely, and a cap more."""
    units = answer.shift_units()
    if isinstance(forecast, WithAtoms):
        atoms, (low, high) = np.array(forecast.values), forecast.rest.extremes
        return np.outer(units, np.append(1.0 * (atoms >= high) - (atoms <= low), 0.0))
    return units


def _roots(
    rising: Callable[[Floats], Floats], first: Floats, tolerance: float, most_steps: int
) -> Floats:
    """Where each of B `rising` functions, with slopes near one, comes within `tolerance` of zero.

    Secant steps, or bisection where those would leave the bracket. Each row stops on its own.
    """
    low, high = np.full_like(first, -np.inf), np.full_like(first, np.inf)
    points, values, slopes = first, rising(first), np.ones(len(first))
    for step in range(most_steps):
        low, high = np.where(values < 0, points, low), np.where(values > 0, points, high)
        is_open = (np.abs(values) > tolerance) & (high - low > tolerance**2)
        if not is_open.any():
            break
        reach = 1 + np.abs(points)
        following = points - (values / slopes).clip(-reach, reach)
        is_slow = step > 3 and step % 2 == 0
        bisects = np.isfinite(high - low) & (is_slow | (following <= low) | (following >= high))
        following[bisects] = (low[bisects] + high[bisects]) / 2
        following = np.where(is_open, following, points)
        found = rising(following)
        slopes = (found - values) / np.where(following == points, 1.0, following - points)
        points, values, slopes = following, found, np.maximum(slopes, 1e-9)
    return points
