"""The first question of a verdict: whether the model knows more than a plain guess does."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import entr
from scipy.stats import rankdata

from priorflow import metrics
from priorflow.io.errors import quoted
from priorflow.plain import Floats
from priorflow.report.chance import Estimate
from priorflow.report.checks import Check, Status
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import rounded, share

_QUESTION = "Is it better than guessing?"
_SIGNIFICANCE, _CLEAR = 0.05, 0.001
# Gains in nats a row, for an outcome as open as a coin's. The first is about 2% of the variance.
_USEFUL_GAIN, _PLAIN_GAIN, _USEFUL_SHARE = 0.01, 0.05, 0.02
_LARGEST_GAIN = 30.0  # one impossible row must not decide
_TOP_SHARE = 0.2
_AUC_OF_GOOD_DRAWS, _AUC_OF_BAD_DRAWS = 0.7, 0.85
_OPENINGS: dict[Status, str] = {
    "passed": "Yes.",
    "failed": "It puts rows in a useful order, but its numbers are no better than a guess.",
    "useless": "No.",
    "unknown": "These rows are too few to tell.",
}


def skill(evaluation: Evaluation) -> Check:
    """Against a baseline that ignores the features."""
    y, clusters = evaluation.outcomes, evaluation.clusters
    gain = _gain(evaluation, evaluation.baseline.log_prob(y))
    rare = min(evaluation.rare_share, 0.5)
    unit = float(entr([rare, 1 - rare]).sum() / np.log(2))  # the outcome's entropy, in bits
    order = Estimate.of(_agreements(evaluation), clusters)
    # A better shape for the outcomes' spread can gain a little without any help from the columns.
    enough = _USEFUL_GAIN if order.is_above(0, _SIGNIFICANCE) else _PLAIN_GAIN
    is_better = gain.is_above(0, _SIGNIFICANCE) and gain.mean > enough * unit
    if evaluation.has_exact_numbers:
        ours, theirs = (evaluation.prediction.mean - y) ** 2, (evaluation.baseline.mean - y) ** 2
        saved = Estimate.of(theirs - ours, clusters)
        is_better |= saved.is_above(0, _SIGNIFICANCE) and saved.mean > _USEFUL_SHARE * theirs.mean()
    status: Status = "passed"
    if not is_better:
        is_bounded = gain.is_below(_PLAIN_GAIN * unit, _SIGNIFICANCE)
        is_hopeless = is_bounded or (gain.mean <= 0 and len(y) * rare >= 50)
        status = "useless" if is_hopeless else "unknown"
        if order.is_above(0, _CLEAR):
            status = "failed" if gain.mean <= 0 else "unknown" if not is_bounded else status
    return Check(_QUESTION, status, f"{_OPENINGS[status]} {_in_figures(evaluation)}")


def _gain(evaluation: Evaluation, baseline: Floats) -> Estimate:
    gains = np.nan_to_num(evaluation.log_probs - baseline).clip(-_LARGEST_GAIN, _LARGEST_GAIN)
    return Estimate.of(gains, evaluation.clusters)


def _agreements(evaluation: Evaluation) -> Floats:
    """(N,), with a mean of zero if the predictions' order says nothing about the outcomes."""
    dist, baseline, y = evaluation.prediction, evaluation.baseline, evaluation.outcomes
    if evaluation.table.task == "classification":
        predicted, actual = dist.probabilities, 1.0 * (y[:, None] == dist.classes)
    else:
        exposure = evaluation.table.features.get(evaluation.table.roles.get("exposure"), 1.0)
        predicted = np.asarray(dist.mean / exposure)[:, None]
        actual = np.mean(metrics.pit_ranges(baseline, y), 0)[:, None]
    ranks = rankdata(predicted, axis=0)
    return ((ranks - ranks.mean(0)) * (actual - actual.mean(0))).sum(1)


def _in_figures(evaluation: Evaluation) -> str:
    dist, y = evaluation.prediction, evaluation.outcomes
    ours, theirs = evaluation.scores, evaluation.baseline_scores
    if evaluation.table.task == "classification":
        if len(dist.classes) == 2:
            return _caught(evaluation)
        return (
            f"It names the right class in {share(ours['accuracy'])} of the rows. Always naming the "
            f"commonest one gets {share(theirs['accuracy'])}."
        )
    if evaluation.ends is not None:
        if "concordance" not in ours:
            return "No two of these outcomes are in a known order."
        return (
            f"Of two rows, it picks the one that ends first {share(ours['concordance'])} of the "
            "time. A coin gets 50%."
        )
    if y.min() == 0 and y.any() and np.mean(y == 0) > 0.5:
        held, blind = (_share_at_the_top(y, each.mean) for each in (dist, evaluation.baseline))
        return (
            f"The fifth of the rows that it rates highest hold {share(held)} of the total. A guess "
            f"that ignores the columns finds {share(blind)}."
        )
    return (
        f"Its typical error is {rounded(ours['rmse'])}. That of a guess that ignores the columns "
        f"is {rounded(theirs['rmse'])}."
    )


def _share_at_the_top(values: Floats, ratings: Floats) -> float:
    """Rows that tie at the cut count in part."""
    ratings = ratings.astype(np.float32)
    above, up_to = (rankdata(-ratings, method) for method in ("min", "max"))
    parts = (_TOP_SHARE * len(values) - above + 1) / (up_to - above + 1)
    return float(parts.clip(0, 1) @ values / values.sum())


def _caught(evaluation: Evaluation) -> str:
    dist, label = evaluation.prediction, evaluation.prediction.classes[evaluation.rare_class]
    is_actual, is_flagged = evaluation.outcomes == label, dist.decision == label
    caught = (
        f"It catches {(is_actual & is_flagged).sum():,} of the {is_actual.sum():,} rows of "
        f"{quoted(label, 40)}, and flags {(is_flagged & ~is_actual).sum():,} others by mistake."
    )
    if "auc" not in evaluation.scores:
        return caught
    if is_flagged.sum() < is_actual.sum() / 2:
        held = _share_at_the_top(1.0 * is_actual, dist.probabilities[:, evaluation.rare_class])
        caught += f" The fifth of the rows that it rates likeliest hold {share(held)} of them."
    auc = evaluation.scores["auc"]
    return f"{caught} Its AUC is {auc:.2f}, where a coin has 0.5 and the best is 1."


def against_naive_forecasts(backtest: Mapping[str, Any]) -> Check:
    """From the mean absolute errors of a panel's backtest."""
    overall, names = backtest["overall"], {"last_value": "the last value"}
    names["seasonal_naive"] = "the value of one season earlier"
    rivals = {name: overall[key] for key, name in names.items() if overall.get(key) is not None}
    best = min(rivals, key=rivals.__getitem__)
    figures = (
        f"Tried from {len(backtest['rows'])} earlier date{'s' * (len(backtest['rows']) > 1)}, its "
        f"mean error is {rounded(overall['model'])}. That of repeating {best} is "
        f"{rounded(rivals[best])}."
    )
    question, ratio = "Does it beat a naive forecast?", overall["model"] / (rivals[best] or 1e-300)
    if ratio < 1 - _USEFUL_SHARE:
        return Check(question, "passed", f"Yes. {figures}")
    if ratio < 1.1:
        return Check(question, "note", f"It does about as well, and adds ranges. {figures}")
    return Check(question, "failed", f"No. {figures}")


def of_whole_rows(evaluation: Evaluation) -> Iterator[Check]:
    judgement = evaluation.judgement
    status: Status = "unknown"
    gain = _gain(evaluation, judgement.independent_log_probs)
    if gain.is_above(0, _SIGNIFICANCE) and gain.mean > _PLAIN_GAIN:
        status = "passed"
    elif gain.is_below(2 * _PLAIN_GAIN, _SIGNIFICANCE):
        status = "useless"
    yield Check(
        "Has it learned how the columns go together?",
        status,
        f"{_OPENINGS[status]} It finds a typical real row {rounded(np.exp(gain.mean), 2)} times as "
        "likely as a model of independent columns does.",
    )
    if np.isnan(auc := judgement.auc):
        return
    # The standard error of an AUC of two samples that are alike.
    sure = auc - 2 / np.sqrt(6 * len(evaluation.log_probs))
    status, opening = "passed", "Yes, mostly."
    if sure > _AUC_OF_GOOD_DRAWS:
        status, opening = ("failed", "No.") if sure > _AUC_OF_BAD_DRAWS else ("note", "In part.")
    yield Check(
        "Do its synthetic rows pass for real ones?",
        status,
        f"{opening} Shown one of each, a trained detector picks the real row {share(auc)} of the "
        f"time. A coin gets 50%, and with independent columns it gets "
        f"{share(judgement.independent_auc)}.",
    )
