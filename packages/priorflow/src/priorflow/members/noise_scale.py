"""How the size of a member's errors follows the columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorflow.likelihoods.base import Likelihood, Validated
from priorflow.likelihoods.counts import Counts
from priorflow.likelihoods.errors import Errors, Temperature
from priorflow.likelihoods.examples import Examples
from priorflow.members.evidence import posterior
from priorflow.members.task import Task
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed

_FEWEST_ROWS, _MOST_TERMS = 40, 60
# Nats, over all held rows. Related rows err together, which a column can seem to explain.
_GAIN_WORTH_A_SCALE, _GAIN_AMONG_RELATED_ROWS = 3.0, 12.0
_TIE = 0.3  # each column is shrunk almost on its own


@dataclass(frozen=True)
class NoiseScale(Plain, tag="errors.scale"):
    """A log-linear model of the errors' size, in the `kept` terms, less their `centres`.

    The terms are each number, its distance from the centre, and the levels' flags. Numbers count
    only up to their `reach`.
    """

    kept: Indices
    centres: Floats
    slopes: Floats
    reach: float = 2.5
    largest_log_factor: float = 3.0

    @classmethod
    def fit(cls, rows: Rows, sizes: Floats, weights: Floats) -> "NoiseScale":
        """`sizes`, (N,), are positive, and `weights` the inverses of their relative variances."""
        terms, groups, families = _terms(rows, cls.reach)
        centres, sizes = np.average(terms, 0, weights), sizes / np.average(sizes, weights=weights)
        terms -= centres
        relevance = np.abs((weights * (sizes - 1)) @ terms) / (terms.std(0) + 1e-9)
        kept = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_TERMS])
        design = np.column_stack([terms[:, kept], np.ones(len(rows))])
        as_rates = Examples(rows, Observed.exactly(sizes), weights, Counts())
        slopes = posterior(design, sizes, groups[kept], families, _TIE, as_rates)[0][:-1]
        return cls(kept, centres[kept], slopes)

    def factors(self, rows: Rows) -> Floats:
        """(B,): each row's size of error, over a typical row's."""
        terms = _terms(rows, self.reach)[0][:, self.kept] - self.centres
        logs = (terms * self.slopes).sum(1)
        return np.exp(logs.clip(-self.largest_log_factor, self.largest_log_factor))


def errors_by_column(
    validated: Validated, likelihood: Likelihood, task: Task, n_folds: int
) -> tuple[Errors, NoiseScale | None, Floats]:
    """A member's errors, with a scale if that helps, and the held rows' out-of-fold factors."""
    rows, held_out = task.examples.rows.take(task.held_rows(n_folds)), task.held_out(n_folds)
    means, epistemic_variances, _, are_related = validated
    ones = np.ones(len(rows))
    plain = likelihood.fit_errors(validated, ones, task.noise_prior)
    if isinstance(plain, Temperature) or len(rows) < _FEWEST_ROWS:
        return plain, None, ones

    def total_nll(errors: Errors, factors: Floats) -> float:
        return (
            held_out.nll(errors.components(means, epistemic_variances, factors))
            * held_out.weights.sum()
        )

    answers: Any = plain.components(means, epistemic_variances)
    sizes, information = plain.error_sizes(answers, held_out.observed)
    weights = information * held_out.weights
    factors = _cross_fitted_factors(rows, sizes, weights)
    needed = _GAIN_AMONG_RELATED_ROWS if are_related else _GAIN_WORTH_A_SCALE
    if _explained(sizes, factors, weights) < needed / 2:
        return plain, None, ones
    scaled = likelihood.fit_errors(validated, factors, task.noise_prior)
    if total_nll(scaled, factors) > total_nll(plain, ones) - needed:
        return plain, None, ones
    return scaled, NoiseScale.fit(rows, sizes, weights), factors


def _explained(sizes: Floats, factors: Floats, weights: Floats) -> float:
    """The gain of the `factors` in a gamma likelihood of the `sizes`, which is quick to find."""
    plain, scaled = (np.average(each, weights=weights) for each in (sizes, sizes / factors))
    return float(weights.sum() * np.log(plain / scaled) - weights @ np.log(factors))


def _cross_fitted_factors(rows: Rows, sizes: Floats, weights: Floats) -> Floats:
    """(N,): the factors that each half of the rows gives the other.

    Held rows come fold by fold, so the halves share hardly any group or period.
    """
    is_first, factors = np.arange(len(rows)) < len(rows) // 2, np.empty(len(rows))
    for own in (is_first, ~is_first):
        scale = NoiseScale.fit(rows.take(~own), sizes[~own], weights[~own])
        factors[own] = scale.factors(rows.take(own))
    return factors


def _terms(rows: Rows, reach: float) -> tuple[Floats, Indices, Indices]:
    """The terms, (N, P), each one's group, and each group's family."""
    numbers = np.nan_to_num(rows.numbers).clip(-reach, reach).astype(np.float64)
    flags, flag_columns = rows.flags()
    n_plain = 2 * numbers.shape[1]
    groups = np.append(np.arange(n_plain), n_plain + flag_columns)
    families = np.repeat(np.arange(3), [n_plain // 2, n_plain // 2, len(rows.n_levels)])
    return np.hstack([numbers, np.abs(numbers), flags]), groups, families
