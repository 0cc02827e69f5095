"""From what was observed of one numeric target to its forecast, part by part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from priorflow.distributions.components import Components, Gaussians
from priorflow.distributions.count_law import CountLaw
from priorflow.distributions.forecasts import (
    Accrued,
    Amounts,
    Counts,
    Forecast,
    SteadyCounts,
    WithAtoms,
    units_of,
)
from priorflow.distributions.laws import AmountLaw
from priorflow.distributions.pooling import most_probable
from priorflow.distributions.predictor import Predictor, row_blocks
from priorflow.distributions.sharing import Sharing
from priorflow.ensemble.balance import Ledger, balanced, with_base_rates
from priorflow.ensemble.fitting import Fit
from priorflow.ensemble.marginal import marginal_of, spread_over_ranges
from priorflow.ensemble.sample import Sample, shared_variance
from priorflow.ensemble.steadiness import fit_steadiness
from priorflow.members.networks.outputs import FLOW_MODELS
from priorflow.members.task import Examples
from priorflow.members.weights import effective_rows
from priorflow.outcome.atoms import detect_atoms
from priorflow.outcome.bounds import with_soft_bounds, with_wide_end_bins
from priorflow.outcome.censoring import known_values
from priorflow.outcome.observed import Observed
from priorflow.outcome.target import Target, detect_grid_step
from priorflow.plain import Floats
from priorflow.table.rows import Rows

_FEWEST_ZEROS, _FEWEST_OTHER_ROWS = 5, 5
_SMALL_COUNT = 10
_ROWS_FOR_THE_NOISE = 64
_MOST_LINEAR_ROWS, _ROWS_A_LINEAR_INPUT = 2000, 8


@dataclass(frozen=True)
class Shape:
    """What the user said of the target. `grid` and `atoms` may be `auto`."""

    support: tuple[float, float]
    grid: str | float | None
    atoms: str | Sequence[float] | None

    def step_of(self, values: Floats) -> float | None:
        return detect_grid_step(values) if isinstance(self.grid, str) else self.grid


@dataclass
class Learner:
    """Builds a forecast, and keeps the `fits` of its parts, each with its share of the rows.

    With `is_baseline` every part ignores the features.
    """

    shape: Shape
    is_baseline: bool = False
    fits: list[tuple[Fit, Sample]] = field(default_factory=list)

    def forecast(self, sample: Sample, low: Floats, high: Floats) -> Forecast:
        """`low` and `high`, (N,), are each row's range, in the target's units."""
        if sample.rows.exposure is not None:
            return self._over_exposure(sample, low)
        atoms = self._atoms(low[sample.training], high[sample.training])
        if not atoms:
            amounts = self._amounts(sample, low, high, self.shape)
            return (
                amounts if (low < high).any() else _balanced(amounts, Ledger.of(sample, low), low)
            )
        kinds = np.where(
            np.isin(low, atoms) & (low == high), np.searchsorted(atoms, low), len(atoms)
        )
        is_rest = kinds == len(atoms)
        choices = sample.examples(Observed.exactly(kinds), n_classes=len(atoms) + 1)
        ledger, y = Ledger.of(sample, low), np.where(is_rest, low, 0.0)
        chooser = with_base_rates(self._learn(sample.sharing_time(0.55), choices), ledger, kinds)
        low, high, rest = low[is_rest], high[is_rest], sample.only(is_rest)
        # An atom below all other values is a floor, and one above them a cap.
        values = known_values(low, high)[rest.training]
        margin = self.shape.step_of(values) or 0.0
        floor = (
            atoms[0] + margin
            if atoms[0] + margin <= values.min() and low.min() > -np.inf
            else -np.inf
        )
        cap = (
            atoms[-1] - margin
            if atoms[-1] - margin >= values.max() and high.max() < np.inf
            else np.inf
        )
        support = max(floor, self.shape.support[0]), min(cap, self.shape.support[1])
        amounts = self._amounts(rest, low, high, replace(self.shape, support=support))
        if (low == high).all():
            blocks = ledger.answers(chooser)
            chances = np.concatenate([np.exp(c.log_probabilities()[:, -1]) for _, c in blocks])
            amounts = _balanced(amounts, ledger, y, chances)
        return WithAtoms(atoms, chooser, amounts)

    def sharing(self, sample: Sample) -> Sharing:
        weights, within_group, within_period = sample.weights[sample.training], 0.0, 0.0
        n_independent = effective_rows(weights)
        for fit, own in self.fits:
            errors, splitter = fit.answers.residuals(fit.held_out.observed), own.splitter
            if splitter.groups is not None:
                within_group = max(within_group, shared_variance(errors, splitter.groups[fit.held]))
            if splitter.times is not None:  # the held rows come fold by fold
                periods = np.arange(len(errors)) * fit.n_folds // len(errors)
                within_period = max(within_period, shared_variance(errors, periods), 1e-6)
        if sample.splitter.groups is not None:
            sizes = np.bincount(sample.splitter.groups[sample.training])
            n_independent /= 1 + (sizes @ sizes / sizes.sum() - 1) * within_group
        shared = Sharing.fit(sample.rows.take(sample.training), float(n_independent))
        return replace(shared, within_group=within_group, within_period=within_period)

    def _learn(self, sample: Sample, examples: Examples) -> Predictor:
        if self.is_baseline:
            return marginal_of(examples.take(sample.training))
        if sample.options["model"] in FLOW_MODELS and not examples.targets:
            sample = replace(sample, options={**sample.options, "model": "bayesian_mlp"})
        self.fits.append((sample.fit(examples), sample))
        return self.fits[-1][0].predictor

    def _atoms(self, low: Floats, high: Floats) -> list[float]:
        given, is_exact = self.shape.atoms, low == high
        atoms = (
            detect_atoms(low[is_exact])
            if isinstance(given, str)
            else sorted(set(map(float, given or ())))
        )
        # A censored row that may lie on an atom belongs to neither part.
        is_clear = [not ((low < atom) & (atom <= high)).any() for atom in atoms]
        if isinstance(given, str):
            return [atom for atom, clear in zip(atoms, is_clear, strict=True) if clear]
        if not all(is_clear):
            raise ValueError(
                "a censored row's range holds one of the atoms, so its part is unknown"
            )
        if atoms and np.count_nonzero(~(is_exact & np.isin(low, atoms))) < _FEWEST_OTHER_ROWS:
            raise ValueError(
                f"atoms={given!r} leaves under {_FEWEST_OTHER_ROWS} rows with other values"
            )
        return atoms

    def _amounts(self, sample: Sample, low: Floats, high: Floats, shape: Shape) -> Amounts:
        own, is_censored = sample.training, bool((low < high).any())
        if not is_censored:
            y, inputs = low[own], _linear_inputs(sample)
            target = Target.fit(y, shape.step_of(y), shape.support, inputs=inputs)
            target = with_wide_end_bins(target, y)
            examples = sample.examples(target.observe(low), targets=[target])
        else:
            exact = low[own][(low == high)[own]]
            step = shape.step_of(known_values(low, high)[own]) if len(exact) else None
            target = Target.fit(low[own], step, shape.support, high[own])
            examples = sample.examples(
                target.observe(low, high), targets=[target], is_censored=True
            )
            observed = examples.observed._replace(middle=spread_over_ranges(examples)[2])
            examples = replace(examples, observed=observed)
        predictor = self._learn(sample, examples)
        if not is_censored:
            some = sample.rows.take(slice(0, sample.n_training, sample.n_training // 250 + 1))
            answers = predictor.components(some) if self.is_baseline else self.fits[-1][0].answers
            assert isinstance(answers, Gaussians)
            finished = answers.finished(target)
            target = with_soft_bounds(target, low, lambda z: float(finished.mass_below(z).mean()))
        return Amounts(predictor, target)

    def _over_exposure(self, sample: Sample, y: Floats) -> Forecast:
        seen, exposure = y[sample.training], sample.rows.exposure
        assert exposure is not None
        if np.count_nonzero(seen) < _FEWEST_OTHER_ROWS:
            raise ValueError(f"exposure needs at least {_FEWEST_OTHER_ROWS} rows above zero")
        if self._are_counts(seen):
            if (y != np.round(y)).any():
                raise ValueError("the training targets are counts, but a validation target is not")
            self._refuse_shaped_networks(sample.options)
            return self._counts(sample, y, y)
        events, units, is_some = None, exposure, np.ones(len(y), bool)
        if np.count_nonzero(seen == 0) >= _FEWEST_ZEROS and self.shape.atoms is not None:
            is_some = y > 0
            events = self._counts(
                sample.sharing_time(0.55), is_some.astype(float), np.where(is_some, np.inf, 0)
            )
            blocks = row_blocks(sample.rows.take(is_some))
            units = np.concatenate([units_of(events.law(rows)) for _, rows in blocks])
        some, sizes = sample.only(is_some), y[is_some] / units
        # The mean of more units says more, and weighing by them keeps the total right.
        weights = some.weights * units
        weighted = replace(some, weights=weights / weights[some.training].mean())
        each = self._amounts(weighted, sizes, sizes, Shape((0.0, np.inf), None, None))
        ledger = Ledger.of(sample, y)
        expected = ledger.rows.exposure
        if events is not None:
            expected = ledger.each(lambda rows: events.law(rows).moments().mean)
        each = _balanced(each, ledger, y, expected)
        usual = float(np.exp(np.average(np.log(units), weights=weights)))
        if self.is_baseline:
            return Accrued(events, each, usual, 1.0, 0.0)
        fit = self.fits[-1][0]
        relative, row_weights = units[fit.held] / usual, some.weights[fit.held]

        def log_likelihood(point: Floats) -> float:
            answers = fit.answers.stretched(np.exp(point[0]) * relative ** -point[1])
            return float(
                answers.finished(each.target).log_likelihood(fit.held_out.observed) @ row_weights
            )

        prior = np.array([0.0, 0.3]), np.array([0.1, 0.25])
        log_width, steadying = most_probable(log_likelihood, *prior, row_weights.sum())
        return Accrued(events, each, usual, float(np.exp(log_width)), float(steadying.clip(0, 0.5)))

    @staticmethod
    def _refuse_shaped_networks(options: Mapping[str, Any]) -> None:
        for name, is_shaped in (
            ("model", options["model"] in FLOW_MODELS),
            ("head", options["head"] != "auto"),
        ):
            if is_shaped:
                raise ValueError(
                    f"{name}={options[name]!r} gives a density, but the targets are counts over an "
                    f"exposure: leave {name} out, or pass grid=None to treat them as amounts"
                )

    def _are_counts(self, y: Floats) -> bool:
        """Whole numbers, unless they are sums of money that start far above their zeros."""
        if self.shape.grid not in ("auto", 1) or (y != np.round(y)).any():
            return False
        starts_low = np.quantile(y[y > 0], 0.1) <= _SMALL_COUNT
        return bool(self.shape.grid == 1 or starts_low or (y.all() and detect_grid_step(y) == 1))

    def _counts(self, sample: Sample, low: Floats, high: Floats) -> Counts:
        """A `high` of inf stands for one event or more."""
        exposure, weights, own = sample.rows.exposure, sample.weights, sample.training
        assert exposure is not None
        is_open, counts, rate = np.isinf(high), low, 0.0
        for _ in range(30 if is_open.any() else 1):
            rate = float(weights[own] @ counts[own] / (weights[own] @ exposure[own]))
            counts = np.where(is_open, rate * exposure / -np.expm1(-rate * exposure), low)
        observed = Observed(
            low, high, np.zeros(len(low)), counts / (rate * exposure), rate * exposure
        )
        predictor = self._learn(sample, sample.examples(observed, is_rate=True))

        steadiness = None
        if not (self.is_baseline or is_open.any()):
            steadiness = fit_steadiness(self.fits[-1][0], low, exposure)

        def means(rates: Any, rows: Rows) -> Floats:
            assert rows.exposure is not None
            if steadiness is not None:
                return steadiness.law(rates, rate * rows.exposure, rows.exposure).means
            law = CountLaw(rates, rate * rows.exposure)
            each = rates.chances_of_some(law.exposure) if is_open.any() else law.means
            return (law.masses * each).sum(0)

        ledger = Ledger.of(sample, low)
        shifted = balanced(predictor, ledger, means, low, 1 / ledger.mean_of(counts))
        return SteadyCounts(shifted, rate, steadiness) if steadiness else Counts(shifted, rate)


def _balanced(amounts: Amounts, ledger: Ledger, y: Floats, factors: Any = 1.0) -> Amounts:
    """`amounts`, shifted so that its means, times the ledger's rows' `factors`, match `y`, (N,)."""

    def means(components: Components, rows: Rows) -> Floats:
        return AmountLaw(components, amounts.target).moments().mean

    some: Any = amounts.predictor.components(ledger.rows.take(slice(_ROWS_FOR_THE_NOISE)))
    noise = float((np.exp(some.log_weight) * some.scale**2).sum(0).mean())
    return replace(amounts, predictor=balanced(amounts.predictor, ledger, means, y, noise, factors))


def _linear_inputs(sample: Sample) -> Floats | None:
    """The first training rows as a matrix, if they are enough for a plain linear fit."""
    rows = sample.rows.take(slice(min(sample.n_training, _MOST_LINEAR_ROWS)))
    inputs = np.nan_to_num(np.hstack([rows.straight(), rows.flags()[0]]))
    return inputs if len(inputs) >= _ROWS_A_LINEAR_INPUT * inputs.shape[1] else None
