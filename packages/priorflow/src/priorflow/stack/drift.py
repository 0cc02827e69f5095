"""Time order: a trend that carries on, and uncertainty that grows with the horizon."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import miscoverage, most_probable
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.examples import Examples
from priorflow.members import Linear
from priorflow.members.task import Fold, Task
from priorflow.plain import Floats, Indices, Plain
from priorflow.recipe import DriftPrior
from priorflow.stack.fitting import Fit
from priorflow.table.rows import Rows

_LIKE_THE_CLOCK = 0.98  # a number that is correlated so closely with time is time
# The rates at which a trend may level off, and how much more of the outcome that must explain.
_BENDS, _GAIN_WORTH_A_BEND, _CLEAR_GAIN = (2.0, 4.0, 8.0, 16.0), 0.05, 15.0
_ROWS_FOR_A_BEND, _COLUMNS_FOR_A_BEND = 5000, 100


@dataclass(frozen=True)
class Trend(Plain, tag="time.trend"):
    """A line in time, which is number `clock` of the rows, over a `span` up to the time `end`.

    It is zero at the time `origin`. Its slope falls by the factor exp(`bend`) over the span. Past
    the end it goes on for half a span, and then fades out over as much again; and the members see
    the numbers `clocks` within their `limits`, (2, len(clocks)).
    """

    clock: int
    origin: float
    end: float
    slope: float
    clocks: Indices
    limits: Floats
    span: float = math.inf
    bend: float = 0.0

    @classmethod
    def fit(cls, examples: Examples, clock: int, rng: np.random.Generator) -> "Trend":
        rows, straight = examples.rows, examples.rows.straight()
        times = straight[:, clock]
        centred = straight - straight.mean(0)
        norms = np.linalg.norm(centred, axis=0) + 1e-12
        is_clock = np.abs(centred.T @ centred[:, clock]) >= _LIKE_THE_CLOCK * norms * norms[clock]
        is_clock[clock] = True
        clocks = np.flatnonzero(is_clock)
        limits = np.stack([rows.numbers[:, clocks].min(0), rows.numbers[:, clocks].max(0)])

        span = float(np.ptp(times)) or 1.0
        line = cls(clock, float(times.mean()), float(times.max()), 1.0, clocks, limits, span)
        others = replace(rows, numbers=np.where(is_clock, 0, rows.numbers))
        line = line._bent(times, replace(examples, rows=others).by_exposure())

        numbers, transforms, curve = (
            others.numbers.copy(),
            rows.transforms.copy(),
            line._curve(times),
        )
        numbers[:, clock], transforms[:, clock] = (curve - curve.mean()) / (curve.std() or 1), 0
        own = replace(
            examples, rows=replace(rows, numbers=numbers, transforms=transforms)
        ).by_exposure()
        member = Linear(style="sparse")
        ends = own.rows.take([0, 0])
        ends.numbers[:, clock] = numbers[[times.argmin(), times.argmax()], clock]
        first, last = examples.likelihood.to_scores(member.predict(member.learn(own, rng), ends))
        return replace(line, slope=(last - first) / (np.ptp(curve) or 1))

    def since_the_end(self, rows: Rows) -> Floats:
        return np.nan_to_num(rows.straight()[:, self.clock] - self.end)

    def faded(self, since: Floats) -> Floats:
        """How much of the time `since` the end counts."""
        if math.isinf(self.span):
            return since
        half = self.span / 2
        return np.minimum(since, half) + half * np.tanh((since / half - 1).clip(0))

    def heights(self, rows: Rows) -> Floats:
        return self.at(self.faded(self.since_the_end(rows)) + self.end)

    def at(self, times: Floats) -> Floats:
        return self.slope * (self._curve(times) - self._curve(np.array(self.origin)))

    def rises(self, since: Floats) -> Floats:
        """What the trend adds in the time `since` the end."""
        later = self.faded(since.clip(0)) + self.end
        return self.slope * (self._curve(later) - self._curve(np.array(self.end)))

    def _curve(self, times: Floats) -> Floats:
        if not self.bend:
            return times
        elapsed = (1 + (times - self.end) / self.span).clip(0)
        return -np.expm1(-self.bend * elapsed) * self.span / self.bend

    def _bent(self, times: Floats, others: Examples) -> "Trend":
        """With the bend that least squares clearly prefers, beside the `others`' columns."""
        some = slice(None, None, len(times) // _ROWS_FOR_A_BEND + 1)
        inputs = np.nan_to_num(others.rows.take(some).dense()[:, :_COLUMNS_FOR_A_BEND])
        inputs = np.column_stack([inputs, np.ones(len(inputs))])
        lines = [replace(self, bend=bend) for bend in (0.0, *_BENDS)]
        curves = [line._curve(times[some]) for line in lines]
        columns = np.column_stack([others.observed.middle[some], *curves])
        y, *curves = (columns - inputs @ np.linalg.lstsq(inputs, columns)[0]).T
        explained = np.array([(y @ curve) ** 2 / (curve @ curve + 1e-300) for curve in curves])
        noise = (y @ y - explained.max()) / max(len(y) - inputs.shape[1], 1e-9)
        enough = max(_GAIN_WORTH_A_BEND * explained[0], _CLEAR_GAIN * noise)
        return lines[explained.argmax()] if explained.max() - explained[0] > enough else self

    def stopped(self, rows: Rows) -> Rows:
        numbers = rows.numbers.copy()
        numbers[:, self.clocks] = numbers[:, self.clocks].clip(*self.limits)
        return replace(rows, numbers=numbers)

    def removed_from(self, examples: Examples, past: "Trend") -> Examples:
        """Up to the end the outcomes lose the trend `past`, and after it this one's rises."""
        since = self.since_the_end(examples.rows)
        heights = past.at(self.end + np.minimum(since, 0)) + self.rises(since)
        observed = examples.likelihood.detrended(examples.observed, heights)
        return replace(examples, rows=self.stopped(examples.rows), observed=observed)


@dataclass(frozen=True)
class Drifting(Predictor, tag="time.drift"):
    """A `predictor` of what the `trend` leaves.

    `shape` holds the share of the slope that carries on; the logs of the variances, in `unit`s at
    the time `horizon` ahead, of a level that wanders and of a slope that is uncertain; and the log
    of a factor on the predictor's own spread, which a fit leaves at one.
    """

    predictor: Predictor
    trend: Trend
    shape: Floats
    horizon: float
    unit: float

    def components(self, rows: Rows) -> Components:
        since = self.trend.since_the_end(rows)
        components = self.predictor.components(self.trend.stopped(rows))
        return self.carried(components, since, self.trend.rises(since), self.trend.heights(rows))

    def carried(
        self, components: Components, since: Floats, rises: Floats, heights: Floats | float
    ) -> Components:
        carry, (wander, turn, width) = self.shape[0].clip(0, 1), np.exp(self.shape[1:])
        ahead = self.trend.faded(since.clip(0)) / self.horizon
        variance = self.unit * (wander * since.clip(0) / self.horizon + turn * ahead**2)
        return components.widened(width).drifted(heights + (carry - 1) * rises, variance)


def fit_in_time(
    task: Task, clock: int, fit: Callable[[Task], Fit], prior: DriftPrior, rng: np.random.Generator
) -> Fit:
    """Each fold gets its own copy of the rows, less a trend.

    What a fold learned may stay in the model, so its training rows lose the model's own trend. Its
    held rows must be a true forecast, so they go on by the trend that those training rows show.
    """
    everything = [Fold(task.training, task.training[:0]), *task.folds]
    trends = [Trend.fit(task.examples.take(fold.training), clock, rng) for fold in everything]
    copies, folds, start = [], [], 0
    for trend, (training, held) in zip(trends, everything, strict=True):
        examples = task.examples.take(np.append(training, held))
        copies.append(trend.removed_from(examples, past=trends[0]))
        middle = start + len(training)
        folds.append(Fold(np.arange(start, middle), np.arange(middle, middle + len(held))))
        start = middle + len(held)
    found = fit(replace(task, examples=copies[0].plus(*copies[1:]), folds=folds[1:]))

    tried = list(zip(trends[1:], task.folds[: found.n_folds], strict=False))
    each = [(t, t.since_the_end(task.examples.rows.take(fold.held))) for t, fold in tried]
    since = np.concatenate([own for _, own in each])
    rises = np.concatenate([trend.rises(own) for trend, own in each])
    held_out = found.held_out
    unit = task.likelihood.drift_unit(found.answers.residuals(held_out.observed))
    means, sds = np.array(prior.means), np.array(prior.sds)
    first = Drifting(found.predictor, trends[0], means, since.clip(0).mean() or 1.0, unit)
    few = held_out._replace(weights=held_out.weights * prior.n_independent / held_out.weights.sum())

    def log_likelihood(shape: Floats) -> float:
        answers = replace(first, shape=shape).carried(found.answers, since, rises, 0.0)
        answers = answers.finished(few.target)
        return float(
            answers.log_likelihood(few.observed) @ few.weights
        ) - prior.coverage * miscoverage(answers, few)

    drifting = replace(first, shape=most_probable(log_likelihood, means, sds, 1))
    answers = drifting.carried(found.answers, since, rises, 0.0)
    held = task.held_rows(found.n_folds)
    return replace(found, predictor=drifting, answers=answers, held=held, marginal_nll=None)
