"""The questions behind a verdict, each with a plain answer. A fault must be both sure and large."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from priorflow.io.errors import listed, quoted
from priorflow.plain import Floats, Indices
from priorflow.report import leaks
from priorflow.report.actuals import Actuals, Horizon, actuals_of, of_class
from priorflow.report.amounts import Amounts
from priorflow.report.breakdowns import periods_of
from priorflow.report.chance import Estimate
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import plain, rounded, share

Status = Literal["passed", "note", "unknown", "failed", "useless"]

CHANCE = 0.005  # of a false alarm, for each check
_BIAS_IN_SDS, _BIAS_OF_A_RATE = 0.25, 0.1
_TOO_MANY_MISSES, _TOO_FEW_MISSES = 1.5, 0.3  # times the expected ones
_FEWEST_MISSES_THAT_MATTER = 0.04
_EXCESS_SURPRISE = 0.15  # of that which the model expects
_COPY_CORRELATION, _NEARLY_ALL, _ONE_COLUMN = 0.99, 0.95, 0.9
_MOST_CLASSES = 50
_AVERAGE, _HONEST = "Is it right on average?", "Does it know how unsure it is?"


class Check(NamedTuple):
    question: str
    status: Status
    answer: str


def bias_sign(actuals: Actuals, clusters: Indices | None, chance: float = CHANCE) -> int:
    """1 if the predictions are clearly too high, -1 if too low, and else 0."""
    errors, variance = actuals.expected - actuals.actual, float(actuals.variances.mean())
    size = _BIAS_IN_SDS * np.sqrt(variance)
    if actuals.actual.min() >= 0 and actuals.expected.mean() > 0:
        size = min(size, _BIAS_OF_A_RATE * actuals.expected.mean())
    # A sample of a long tail mostly lacks its largest values, and so understates its own variance.
    bias = Estimate.of(errors, clusters, min(variance, 9 * float(errors.var()) or variance))
    return int(np.sign(bias.mean)) * (bias.p_value < chance and abs(bias.mean) > size)


def is_too_narrow(misses: Floats, expected: float, clusters: Indices | None, chance: float) -> bool:
    """`misses`, (N,), tell which outcomes lie outside ranges that should miss the `expected`."""
    excess = Estimate.of(misses - expected, clusters, expected * (1 - expected))
    too_many = max(_TOO_MANY_MISSES * expected, _FEWEST_MISSES_THAT_MATTER)
    return bool(excess.p_value < chance and misses.mean() > too_many)


def on_average(evaluation: Evaluation) -> Check:
    actuals, periods = actuals_of(evaluation), periods_of(evaluation)
    if isinstance(actuals, Horizon):
        return _events_on_average(evaluation, actuals)
    if evaluation.table.task == "classification":
        return _classes_on_average(evaluation)
    assert actuals is not None
    actual, expected = actuals.actual.mean(), actuals.expected.mean()
    sign, when = bias_sign(actuals, evaluation.clusters), ""
    if periods is not None and len(periods.labels) > 2:
        means = actuals.means(periods.codes)
        signs = np.sign(means["expected"] - means["actual"])
        if abs(signs.sum()) == len(signs):
            # Errors that grow with the horizon can hide from a test of their mean.
            is_unlikely = 2.0 ** (1 - len(signs)) < 2 * CHANCE
            sign = sign or is_unlikely * bias_sign(actuals, None)
            when = f", in every one of the {len(signs)} periods"
    digits = next((n for n in range(3, 9) if rounded(actual, n) != rounded(expected, n)), 3)
    figures = f"{rounded(expected, digits)} on average, and the outcomes average "
    figures = f"It predicts {figures}{rounded(actual, digits)}."
    if not sign:
        return Check(_AVERAGE, "passed", f"Yes, as far as these rows show. {figures}")
    is_ratio = actuals.actual.min() >= 0 and actual > 0
    size = share(abs(expected / actual - 1)) if is_ratio else rounded(abs(expected - actual))
    side = bias_in_words(sign)
    return Check(_AVERAGE, "failed", f"No. It is biased: {side} by {size}{when}. {figures}")


def _classes_on_average(evaluation: Evaluation) -> Check:
    classes, focus = evaluation.prediction.classes, evaluation.rare_class
    judged = [focus] if len(classes) == 2 else np.argsort(-evaluation.estimator.class_prior_)
    each = {at: of_class(evaluation, at) for at in judged[:_MOST_CLASSES]}
    gaps = {at: abs(own.actual.sum() - own.expected.sum()) for at, own in each.items()}
    signs = {
        at: bias_sign(own, evaluation.clusters, CHANCE / len(each)) for at, own in each.items()
    }
    worst = max(each, key=lambda at: (abs(signs[at]), gaps[at]))
    figures = (
        f"It expects {each[worst].expected.sum():,.0f} rows of {quoted(classes[worst], 40)}, and "
        f"there are {each[worst].actual.sum():,.0f}."
    )
    if not signs[worst]:
        which = " No class is further off." * (len(each) > 1)
        return Check(_AVERAGE, "passed", f"Yes, as far as these rows show. {figures}{which}")
    side = bias_in_words(signs[worst])
    return Check(_AVERAGE, "failed", f"No. It is biased: its chances are {side}. {figures}")


def _events_on_average(evaluation: Evaluation, horizon: Horizon) -> Check:
    actual, expected = horizon.means(np.zeros(len(horizon.risk), np.intp)).iloc[0]
    lateness = Estimate.of(evaluation.pit_ranges.mean(0) - 0.5, evaluation.clusters)
    is_large = abs(lateness.mean) > 0.07 or abs(actual - expected) > _BIAS_OF_A_RATE * expected
    figures = (
        f"It expects {share(expected)} of the rows to end by the time {plain(horizon.time)}, and "
        f"{share(actual)} did."
    )
    if lateness.p_value < CHANCE and is_large:
        side = "early" if lateness.mean > 0 else "late"
        return Check(_AVERAGE, "failed", f"No. It is biased: its times are too {side}. {figures}")
    return Check(_AVERAGE, "passed", f"Yes, as far as these rows show. {figures}")


def bias_in_words(sign: int) -> str:
    return "too high" if sign > 0 else "too low"


def honesty(evaluation: Evaluation) -> Check:
    if evaluation.table.task == "classification":
        return _honesty_of_classes(evaluation)
    clusters, amounts, expected = evaluation.clusters, Amounts.of(evaluation), 0.1
    if not evaluation.has_exact_numbers:
        misses = _chances_outside(evaluation.pit_ranges)
        figures = f"Its 90% ranges hold about {share(1 - misses.mean())} of the outcomes."
    else:
        coverage = evaluation.coverages[0.9]
        misses = np.where(evaluation.is_inside, 0.0, 1.0)
        expected = max(1 - coverage.expected, 1e-3)
        figures = f"Its 90% ranges hold {share(coverage.held)} of the outcomes"
        figures += f", where it expects {share(coverage.expected)}" * (expected < 0.09) + "."
    is_narrow = is_too_narrow(misses, expected, clusters, CHANCE)
    if amounts is not None and amounts.is_amount.sum() > 1:
        own = _chances_outside(amounts.pit_ranges)
        own_clusters = None if clusters is None else clusters[amounts.is_amount]
        is_narrow |= is_too_narrow(own, 0.1, own_clusters, CHANCE)
        figures += (
            f" Where the outcome is not {amounts.name}, those for its size hold "
            f"{share(1 - own.mean())}."
        )
    if is_narrow:
        return Check(_HONEST, "failed", f"No. It is overconfident. {figures}")
    is_sure = Estimate.of(misses - expected, clusters, expected * (1 - expected)).p_value < CHANCE
    if is_sure and misses.mean() < _TOO_FEW_MISSES * expected:
        return Check(_HONEST, "note", f"It is more cautious than it need be. {figures}")
    if misses.mean() > max(2.5 * expected, 0.1):
        return Check(_HONEST, "unknown", f"Perhaps not, but these rows cannot prove it. {figures}")
    return Check(_HONEST, "passed", f"Yes. {figures}")


def _chances_outside(ranges: Floats) -> Floats:
    """That each outcome lies outside its 90% range, from its `pit_ranges`."""
    below, above = ranges[0], np.maximum(ranges[1], ranges[0] + 1e-9)
    return 1 - (above.clip(0.05, 0.95) - below.clip(0.05, 0.95)) / (above - below)


def _honesty_of_classes(evaluation: Evaluation) -> Check:
    """A model that is too sure is more surprised by the outcomes than it expects to be."""
    probabilities = evaluation.prediction.probabilities
    expected = entr(probabilities).sum(1)
    variances = (probabilities * np.log(probabilities + 1e-300) ** 2).sum(1) - expected**2
    surprises = -evaluation.log_probs.clip(-20)
    excess = Estimate.of(surprises - expected, evaluation.clusters, float(variances.mean()))
    is_large = abs(excess.mean) > max(_EXCESS_SURPRISE * expected.mean(), 0.002)
    figures = (
        f"It is {share(probabilities.max(1).mean())} sure of its likeliest class on average, and "
        f"that class is right in {share(evaluation.scores['accuracy'])} of the rows."
    )
    if excess.p_value >= CHANCE or not is_large:
        return Check(
            _HONEST, "passed", "Yes. Its probabilities agree with how often things happen."
        )
    if excess.mean > 0:
        return Check(_HONEST, "failed", f"No. It is overconfident. {figures}")
    return Check(_HONEST, "note", f"It is more cautious than it need be. {figures}")


def leakage(evaluation: Evaluation, rises: pd.Series) -> Iterator[Check]:
    """`rises` are the columns' importances, the largest first."""
    table, ranked = evaluation.table, list(rises.index)
    assert table.target is not None
    some = leaks.thinned(len(table.features))
    features, target = table.features.iloc[some], table.target.iloc[some]
    # A row's time and series are known beforehand, however much they tell.
    known = [*table.roles.values(), *(getattr(evaluation.estimator, "series_by_", None) or ())]
    used = [name for name in ranked if name not in known]
    copies = [name for name in used if leaks.is_copy(features[name], target, _COPY_CORRELATION)]
    terms = leaks.terms_of_target(features, target) if evaluation.has_exact_numbers else []
    rests_on_one = rises.iloc[0] > _ONE_COLUMN * rises.clip(0).sum()
    if copies:
        seen = f"{listed(copies[:1])} looks like a copy of the outcome"
    elif len(terms) > 1:
        seen = f"the outcome is a weighted sum of {listed(terms, 5)}"
    elif used[:1] == ranked[:1] and _is_nearly_perfect(evaluation) and rests_on_one:
        seen = f"it is almost never wrong, and owes that to {quoted(ranked[0])} alone"
    else:
        return
    answer = (
        f"Probably: {seen}. Unless that is known before the outcome, this is a leak, and the model "
        "will fail in use."
    )
    yield Check("Does a column give the answer away?", "failed", answer)


def _is_nearly_perfect(evaluation: Evaluation) -> bool:
    ours, theirs = evaluation.scores, evaluation.baseline_scores
    if "brier" in ours:
        return ours["brier"] < (1 - _NEARLY_ALL) * theirs["brier"]
    if "rmse" in ours:
        return ours["rmse"] < (1 - _NEARLY_ALL) * theirs["rmse"]
    return ours.get("concordance", 0.0) > (1 + _NEARLY_ALL) / 2
