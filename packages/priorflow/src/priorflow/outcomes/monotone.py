"""The last step of a fit with `monotonic`: teaching a monotone network to copy the model."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from priorflow.distributions.forecasts import AmountForecast, Forecast
from priorflow.distributions.monotone import (
    Constraints,
    LogOdds,
    MeanScore,
    MonotoneClasses,
    MonotoneCopy,
    MonotoneForecast,
    Scores,
)
from priorflow.distributions.predictor import Predictor, by_blocks
from priorflow.outcomes.monotone_training import train
from priorflow.plain import Floats, Indices
from priorflow.stack.sample import Sample
from priorflow.table.encoder import Encoder
from priorflow.table.rows import Novelty, Rows
from priorflow.target.target import Target

_COPIES_OF_A_ROW, _FEWEST_ROWS, _MOST_ROWS = 8, 4000, 20_000
_STEPS_A_ROW, _MOST_STEPS, _SHARE_IN_HASTE = 0.4, 4000, 0.25
_MOST_INPUTS = 48
_ANCHOR_LEVELS = (0.5, 0.1, 0.9)
_SWAPPED_SHARE, _JITTER, _FAR_SHARE, _GAP_SHARE = 0.3, 0.15, 0.03, 0.02
_ROWS_FOR_A_TREND, _CLEAR_TREND = 500, 0.1  # in sds of an outcome


def read_directions(
    monotonic: Iterable[tuple[Any, Any]], kinds: Mapping[str, str], features: Mapping[str, str]
) -> dict[str, int]:
    """Each constrained column's sign. `features` are those of the `kinds` that members see."""
    directions: dict[str, int] = {}
    for key, sign in monotonic:
        name = str(key)
        if name not in kinds:
            raise ValueError(f"monotonic names {name!r}, which is not a column of X")
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(
                f"monotonic takes 1 (rising) or -1 (falling) for each column; {name!r} has {sign!r}"
            )
        if sign and name not in features:
            raise ValueError(
                f"monotonic names {name!r}, which holds the groups or the exposure, and so is "
                "no feature"
            )
        if sign and kinds[name] != "numeric":
            raise ValueError(
                f"monotonic needs a numeric column, but {name!r} is {kinds[name]}: write its "
                "values as numbers in their order, and declare it numeric"
            )
        directions |= {name: 1 if float(sign) > 0 else -1} if sign else {}
    return directions


def monotone_classes(
    predictor: Predictor, sample: Sample, encoder: Encoder, directions: Mapping[str, int]
) -> Predictor:
    """`predictor` of two classes, with the second's probability monotone in the `directions`."""
    if (lesson := _Lesson.of(sample, encoder, directions)) is None:
        return predictor
    original = LogOdds(predictor)
    odds = by_blocks(original, lesson.rows)
    precisions = expit(odds) * expit(-odds)
    return MonotoneClasses(original, lesson.copy(original, odds, precisions, expit))


def monotone_forecast(
    forecast: Forecast, sample: Sample, encoder: Encoder, directions: Mapping[str, int]
) -> Forecast:
    """`forecast`, with its mean monotone in the `directions`."""
    if (lesson := _Lesson.of(sample, encoder, directions)) is None:
        return forecast
    means, *spreads = by_blocks(
        lambda rows: np.array(forecast.distribution(rows).moments()[:3]), lesson.rows
    )
    exposure = 1.0 if lesson.rows.exposure is None else lesson.rows.exposure
    rates, sds = means / exposure, np.hypot(*spreads) / exposure
    link = Target.fit(rates, None, (-np.inf, np.inf))
    original = MeanScore(forecast, link, _limits(forecast, rates))
    precisions = (sds * np.exp(link.log_slope(rates)) + 1e-9) ** -2

    def as_means(scores: Floats) -> Floats:
        return original.means(scores, lesson.rows.take(slice(len(scores))))

    copy = lesson.copy(original, link.to_z(rates), precisions, as_means)
    return MonotoneForecast(original, copy, summing=forecast.summing)


def _limits(forecast: Forecast, rates: Floats) -> tuple[float, float]:
    """What a mean may be: a little short of the outcome's bounds, where it has any."""
    bounds = forecast.extremes
    if isinstance(forecast, AmountForecast):
        bounds = np.where(np.isinf(bounds), forecast.target.soft_bounds, bounds)
    if getattr(getattr(forecast, "steadiness", None), "has_trials", False):
        bounds = np.array([0.0, 1.0])
    low, high = rates.min(), rates.max()
    return float(min(low, (low + bounds[0]) / 2)), float(max(high, (high + bounds[1]) / 2))


@dataclass(frozen=True)
class _Lesson:
    """The `rows` on which a model is copied: some training rows, with `weights`, then variants."""

    names: list[str]
    constraints: Constraints
    rows: Rows
    weights: Floats
    n_steps: int
    rng: np.random.Generator

    @classmethod
    def of(
        cls, sample: Sample, encoder: Encoder, directions: Mapping[str, int]
    ) -> "_Lesson | None":
        """None if no constrained column varies, so that there is nothing to do."""
        rng, own = sample.splitter.rng.spawn(1)[0], sample.own_weights
        numbered = encoder.sources[: sample.rows.numbers.shape[1]]
        if not (names := [name for name in directions if name in numbered]):
            return None
        slots = np.array([numbered.index(name) for name in names])
        n_rows = int(np.clip(_COPIES_OF_A_ROW * len(own), _FEWEST_ROWS, _MOST_ROWS))
        n_rows = n_rows if sample.budget.left else round(_SHARE_IN_HASTE * n_rows)
        picked = rng.permutation(len(own))[: n_rows // 2]
        rows = replace(sample.rows.take(picked), groups=None)
        signs = np.array([float(directions[name]) for name in names])
        turned = np.nan_to_num(rows.numbers[:, slots]) * signs
        cells = np.array([encoder.names.index(name) for name in names])
        anchors = np.quantile(turned, _ANCHOR_LEVELS, 0).round(1) * signs
        constraints = Constraints(slots, cells, signs, anchors)
        owners = encoder.owners(rows)
        variants = _variants(rows, owners, constraints, n_rows - len(rows), rng)
        n_steps = min(_MOST_STEPS, round(_STEPS_A_ROW * n_rows))
        return cls(names, constraints, rows.plus(variants), own[picked], n_steps, rng)

    def copy(
        self,
        original: Scores,
        scores: Floats,
        precisions: Floats,
        as_means: Callable[[Floats], Floats],
    ) -> MonotoneCopy:
        """`scores`, (N,), are the `original`'s. Squared errors are weighed by `precisions`."""
        self._warn_of_contradictions(original, precisions)
        constrained = self.constraints.constrained(self.rows)
        free = by_blocks(lambda rows: self.constraints.free(rows, original).T, self.rows).T
        rises = scores - free[:, 0]
        weights = precisions.clip(0.03 * precisions.mean(), np.quantile(precisions, 0.99))
        unit = float(np.sqrt(np.average(rises**2, weights=weights))) + 1e-12
        inputs = _telling(free, rises, len(self.constraints.anchors) + len(self.names))
        given = free[:, inputs]
        limits, centres = np.stack([given.min(0), given.max(0)]), given.mean(0)
        scales = np.maximum(given.std(0), np.ptp(given, 0) / 10) + 1e-6
        standardised = (given - centres) / scales
        network = train(constrained, standardised, rises / unit, weights, self.n_steps, self.rng)
        copy = MonotoneCopy(self.constraints, network, inputs, limits, centres, scales, unit)

        # The original's means add up to the training total, and so must the copy's.
        own = slice(len(self.weights))
        copied, total = copy.of(constrained[own], free[own]), self.weights @ as_means(scores[own])
        reach = float(np.abs(copied - scores[own]).max()) + 1e-6

        def excess(shift: float) -> float:
            return float(self.weights @ as_means(copied + shift) - total)

        can_balance = excess(-reach) < 0 < excess(reach)
        return replace(copy, shift=float(brentq(excess, -reach, reach))) if can_balance else copy

    def _warn_of_contradictions(self, original: Scores, precisions: Floats) -> None:
        some, constraints = slice(min(_ROWS_FOR_A_TREND, len(self.weights))), self.constraints
        rows = self.rows.take(some)
        for name, slot, ends in zip(
            self.names, constraints.slots, constraints.anchors[1:3].T, strict=True
        ):
            is_set = np.arange(rows.numbers.shape[1]) == slot
            low, high = (
                original(replace(rows, numbers=np.where(is_set, np.float32(end), rows.numbers)))
                for end in ends
            )
            noise = max(_CLEAR_TREND, 10 / np.sqrt(len(self.weights)))
            if np.mean((high - low) * np.sqrt(precisions[some])) < -noise:
                warnings.warn(
                    f"the training rows show the opposite of what monotonic says of {name!r}. "
                    "The constraint is kept, at a cost in accuracy: check its sign",
                    stacklevel=2,
                )


def _variants(
    rows: Rows, owners: Indices, constraints: Constraints, n_rows: int, rng: np.random.Generator
) -> Rows:
    """Rows like those to come: `rows` with some cells of others, and the constrained ones moved."""
    table, n_columns = rows.table(), owners.max() + 1
    bases, donors = rng.integers(len(rows), size=(2, n_rows))
    is_swapped = rng.random((n_rows, n_columns)) < _SWAPPED_SHARE * rng.random((n_rows, 1)) * 2
    variants = rows.with_table(np.where(is_swapped[:, owners], table[donors], table[bases]))
    assert variants.novelty is not None
    for slot, cell in zip(constraints.slots, constraints.cells, strict=True):
        values, is_gap = variants.numbers[:, slot], variants.novelty[:, cell] == Novelty.GAP
        distinct = np.unique(rows.numbers[:, slot])
        spreads = np.where(rng.random(n_rows) < _FAR_SHARE, 2.0, _JITTER)
        # A rating or a count stays on its values, since the model has learned nothing between.
        spreads *= (len(distinct) > 20) | (spreads > _JITTER)
        values += np.where(is_gap, 0.0, rng.normal(0, spreads))
        if not is_gap.any():
            is_new_gap = rng.random(n_rows) < _GAP_SHARE
            values[is_new_gap], variants.novelty[is_new_gap, cell] = np.nan, Novelty.GAP
    return variants


def _telling(free: Floats, rises: Floats, n_needed: int) -> Indices:
    """The first inputs, and those of the others that say most about the size of the `rises`."""
    centred, sizes = free - free.mean(0), np.abs(rises) - np.abs(rises).mean()
    moments = np.abs(centred.T @ np.stack([rises, sizes], 1)).max(1)
    relevance = moments / (centred.std(0) + 1e-9)
    relevance[:n_needed] = np.inf
    return np.sort(np.argsort(-relevance, kind="stable")[: n_needed + _MOST_INPUTS])
