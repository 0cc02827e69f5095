"""Time order: a trend that carries on, and uncertainty that grows with the horizon."""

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


@dataclass(frozen=True)
class Trend(Plain, tag="time.trend"):
    """A straight line in time, which is number `clock` of the rows, up to the time `end`.

    It is zero at the time `origin`. Past the end, the members see the numbers `clocks` within their
    `limits`, (2, len(clocks)).
    """

    clock: int
    origin: float
    end: float
    slope: float
    clocks: Indices
    limits: Floats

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

        numbers = np.where(is_clock, 0, rows.numbers)
        numbers[:, clock] = rows.numbers[:, clock]
        own = replace(examples, rows=replace(rows, numbers=numbers)).by_exposure()
        member = Linear(style="sparse")
        ends = own.rows.take([0, 0])
        ends.numbers[:, clock] = numbers[[times.argmin(), times.argmax()], clock]
        first, last = examples.likelihood.to_scores(member.predict(member.learn(own, rng), ends))
        slope = (last - first) / (np.ptp(times) or 1)
        return cls(clock, float(times.mean()), float(times.max()), slope, clocks, limits)

    def since_the_end(self, rows: Rows) -> Floats:
        return np.nan_to_num(rows.straight()[:, self.clock] - self.end)

    def heights(self, rows: Rows) -> Floats:
        return self.slope * (self.since_the_end(rows) + self.end - self.origin)

    def stopped(self, rows: Rows) -> Rows:
        numbers = rows.numbers.copy()
        numbers[:, self.clocks] = numbers[:, self.clocks].clip(*self.limits)
        return replace(rows, numbers=numbers)

    def removed_from(self, examples: Examples) -> Examples:
        observed = examples.likelihood.detrended(examples.observed, self.heights(examples.rows))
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
        return self.carried(components, since, self.trend.slope, self.trend.heights(rows))

    def carried(
        self, components: Components, since: Floats, slope: Floats | float, heights: Floats | float
    ) -> Components:
        carry, (wander, turn, width) = self.shape[0].clip(0, 1), np.exp(self.shape[1:])
        ahead = since.clip(0)
        shift = heights + slope * (carry - 1) * ahead
        ahead = ahead / self.horizon
        return components.widened(width).drifted(shift, self.unit * ahead * (wander + turn * ahead))


def fit_in_time(
    task: Task, clock: int, fit: Callable[[Task], Fit], prior: DriftPrior, rng: np.random.Generator
) -> Fit:
    """Each fold gets its own copy of the rows, less the trend that its training rows show."""
    everything = [Fold(task.training, task.training[:0]), *task.folds]
    trends = [Trend.fit(task.examples.take(fold.training), clock, rng) for fold in everything]
    # Networks that learned from a fold stay in the model, so all copies must share one level.
    trends = [replace(trend, origin=trends[0].origin) for trend in trends]
    copies, folds, start = [], [], 0
    for trend, (training, held) in zip(trends, everything, strict=True):
        copies.append(trend.removed_from(task.examples.take(np.append(training, held))))
        middle = start + len(training)
        folds.append(Fold(np.arange(start, middle), np.arange(middle, middle + len(held))))
        start = middle + len(held)
    found = fit(replace(task, examples=copies[0].plus(*copies[1:]), folds=folds[1:]))

    tried = list(zip(trends[1:], task.folds[: found.n_folds], strict=False))
    since = np.concatenate([t.since_the_end(task.examples.rows.take(f.held)) for t, f in tried])
    slopes = np.concatenate([np.full(len(fold.held), trend.slope) for trend, fold in tried])
    held_out = found.held_out
    unit = task.likelihood.drift_unit(found.answers.residuals(held_out.observed))
    means, sds = np.array(prior.means), np.array(prior.sds)
    first = Drifting(found.predictor, trends[0], means, since.clip(0).mean() or 1.0, unit)
    few = held_out._replace(weights=held_out.weights * prior.n_independent / held_out.weights.sum())

    def log_likelihood(shape: Floats) -> float:
        answers = replace(first, shape=shape).carried(found.answers, since, slopes, 0.0)
        answers = answers.finished(few.target)
        return float(
            answers.log_likelihood(few.observed) @ few.weights
        ) - prior.coverage * miscoverage(answers, few)

    drifting = replace(first, shape=most_probable(log_likelihood, means, sds, 1))
    answers = drifting.carried(found.answers, since, slopes, 0.0)
    held = task.held_rows(found.n_folds)
    return replace(found, predictor=drifting, answers=answers, held=held, marginal_nll=None)
