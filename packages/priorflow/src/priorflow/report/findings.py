"""The details behind the verdict, each judged against what chance would give."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import stats

from priorflow.io.errors import quoted
from priorflow.plain import Floats, Indices
from priorflow.report.actuals import Actuals, actuals_of
from priorflow.report.chance import Estimate
from priorflow.report.coverage import Coverage
from priorflow.report.evaluation import Evaluation, describe_threshold, is_conformal
from priorflow.report.novelty import Unfamiliar
from priorflow.report.words import figure, sentence

_MOST_ROWS_FOR_A_RANGE = 200_000  # a total's range is simulated, row by row
_SIGNIFICANCE = 0.05
_WORTH_A_REASON = 0.91  # a fine grid adds less, and would be taken for the cause of any excess


def findings(evaluation: Evaluation) -> Iterator[str]:
    table, overlap = evaluation.table, evaluation.overlap
    if table.target is not None:
        objection = evaluation.objection
        if objection:
            yield f"{objection}, so these figures come with no test."
        if isinstance(actuals := actuals_of(evaluation), Actuals):
            yield _total(evaluation, actuals)
        if evaluation.has_exact_numbers:
            conformal = is_conformal(evaluation.estimator)
            yield from coverage_findings(evaluation.coverages, conformal, not objection)
        if threshold := describe_threshold(evaluation.estimator):
            yield sentence(threshold)
        yield from _against_the_baseline(evaluation, not objection)
        if evaluation.clusters is not None and not objection:
            rows = "in one group" if len(table.needed) < len(table.kinds) else "close in time"
            yield f"The tests allow for rows that err together because they are {rows}."
    yield from map(sentence, evaluation.caveats)
    if overlap is not None and overlap.is_seen.any() and not evaluation.flattery:
        yield (
            f"{overlap}. That may be chance: {overlap.repeat_share:.1%} of the training rows "
            "equal another one."
        )
    yield f"{Unfamiliar.of(evaluation.estimator, table.features, evaluation.time_column)}."


def _total(evaluation: Evaluation, actuals: Actuals) -> str:
    actual, expected, dist = actuals.actual.sum(), actuals.expected.sum(), evaluation.prediction
    has_ratio = expected > 0 and min(actuals.actual.min(), actuals.expected.min()) >= 0
    ratio = f": actual is {actual / expected:.1%} of expected" if has_ratio else ""
    if evaluation.table.task == "classification":
        label = dist.classes[evaluation.rare_class]
        found = f"The class {quoted(label)} occurs in {actual:,.0f} of the rows"
        return f"{found}, where the model expects {expected:,.1f}{ratio}."
    found = f"The outcomes add up to {figure(actual)}, where the model expects {figure(expected)}"
    if len(dist) > _MOST_ROWS_FOR_A_RANGE:
        return f"{found}{ratio}."
    [low], [high] = dist.sum().interval(0.9)
    side = "inside" if low <= actual <= high else "outside"
    return f"{found}{ratio}. That is {side} the total's 90% range, {figure(low)} to {figure(high)}."


def coverage_findings(
    coverages: Mapping[float, Coverage], is_conformal: bool, judges: bool = True
) -> Iterator[str]:
    main = coverages[0.9]
    stated = f"The 90% intervals hold {main.held:.1%} of the outcomes"
    if f"{main.expected:.1%}" != "90.0%":
        stated += f", where the model expects {main.expected:.1%}"
    if not judges:
        verdict = ""
    elif main.is_as_expected:
        verdict = ": as expected for this many rows"
    elif main.held < main.expected:
        verdict = ", so they are too narrow for these rows"
        if main.held >= 0.9:
            verdict = ", so they keep the promise of 90%, but the model is overconfident"
    elif is_conformal:
        verdict = ", which is more than the 90% that conformal intervals promise at least"
    else:
        verdict = ", so they are wider than they need be"
    why = " It expects more than 90% because outcomes can equal an end, and then count as inside."
    yield f"{stated}{verdict}.{why if main.expected >= _WORTH_A_REASON else ''}"
    strays = [each for each in coverages.values() if not each.is_as_expected]
    if judges and main.is_as_expected and strays:
        worst = max(strays, key=lambda each: abs(each.held - each.expected))
        yield (
            f"At {len(strays)} of the other {len(coverages) - 1} levels the calibration chart "
            f"leaves its band: the {worst.level:.0%} intervals hold {worst.held:.1%}, where "
            f"{worst.expected:.1%} is expected."
        )


def _against_the_baseline(evaluation: Evaluation, judges: bool) -> Iterator[str]:
    """Probabilities and single answers are judged apart: either can be good without the other."""
    ours, theirs, y = evaluation.prediction, evaluation.baseline, evaluation.outcomes
    scores, baseline_scores = evaluation.scores, evaluation.baseline_scores

    def compared(subject: str, name: str, score: str, gains: Floats) -> str:
        spell = "{:.1%}".format if name == "accuracy" else figure
        figures = f"{score} is {spell(scores[name])} against {spell(baseline_scores[name])}"
        if not judges:
            return f"{figures[0].upper()}{figures[1:]} for a baseline that ignores the features."
        verdict = "beats" if gains.mean() > 0 else "is worse than"
        if not _p_value(gains, evaluation.clusters, are_wins=name == "accuracy") < _SIGNIFICANCE:
            verdict = "cannot be told from"
            figures += f", a gap that chance could give on {len(y):,} rows"
        return f"In {subject}, it {verdict} a baseline that ignores the features: {figures}."

    yield compared("its probabilities", "nll", "NLL", evaluation.log_probs - theirs.log_prob(y))
    if evaluation.has_exact_numbers:
        yield compared("its means", "rmse", "RMSE", (theirs.mean - y) ** 2 - (ours.mean - y) ** 2)
    elif evaluation.table.task == "classification":
        wins = (ours.mode == y).astype(float) - (theirs.mode == y)
        yield compared("its likeliest classes", "accuracy", "accuracy", wins)


def _p_value(gains: Floats, clusters: Indices | None, are_wins: bool) -> float:
    of_the_mean = Estimate.of(gains, clusters).p_value
    if not are_wins:
        return of_the_mean
    # McNemar's test: only the rows that exactly one of the two gets right say anything.
    n_wins, n_decided = int((gains > 0).sum()), int(np.count_nonzero(gains))
    exact = stats.binomtest(n_wins, n_decided).pvalue if n_decided else 1.0
    return exact if clusters is None else max(exact, of_the_mean)
