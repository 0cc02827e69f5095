"""Whether to trust a model, in one word, and the checks that lead to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from priorflow.report import checks, skill
from priorflow.report.checks import Check
from priorflow.report.evaluation import Evaluation
from priorflow.report.importance import Importances
from priorflow.report.novelty import describe_drift
from priorflow.report.words import sentence

_ROWS_FOR_A_FAULT = 10
_GRAVITY = ("useless", "failed", "unknown", "note", "passed")


class Verdict(NamedTuple):
    """`kind` is `sound`, `doubtful`, `unknown` or `useless`."""

    kind: str
    title: str
    advice: str
    checks: list[Check]


def verdict_of(
    evaluation: Evaluation, importances: Importances, backtest: Mapping[str, Any] | None
) -> Verdict:
    table, objection, found = evaluation.table, evaluation.objection, []
    if evaluation.flattery:
        advice = f"{sentence(evaluation.flattery)} Evaluate it on rows that it has not seen."
        return Verdict("unknown", "Too little new data to tell", advice, [])
    if len(table.features) >= _ROWS_FOR_A_FAULT and table.target is None:
        found = list(skill.of_whole_rows(evaluation))
    elif len(table.features) >= _ROWS_FOR_A_FAULT:
        found = [skill.skill(evaluation), checks.on_average(evaluation), checks.honesty(evaluation)]
        found += checks.leakage(evaluation, importances.rises)
    if objection:  # few rows can show that a model is wrong, though not that it is right
        found = [check for check in found if check.status == "failed"]
    if backtest:
        found.append(skill.against_naive_forecasts(backtest))
    if drift := describe_drift(evaluation.estimator, table.features):
        found.append(Check("Are these rows like those it learned from?", "note", sentence(drift)))
    if easier := ", and ".join(evaluation.advantages):
        found.append(Check("Is this a fair test?", "note", f"It may be too easy: {easier}."))
    found.sort(key=lambda check: _GRAVITY.index(check.status))
    return _conclude(found, objection)


def _conclude(found: list[Check], objection: str | None) -> Verdict:
    statuses = {check.status for check in found}
    # That a guess is right on average, and knows that it is a guess, is no comfort.
    shown = [check for check in found if check.status != "passed"]
    if "useless" in statuses:
        advice = "Do not use this model. On these rows, a plain guess does as well or better."
        return Verdict("useless", "Useless", advice, shown)
    if "failed" in statuses:
        advice = "Do not rely on this model until what is marked below is mended or explained."
        return Verdict("doubtful", "Doubtful", advice, found)
    if objection or not found or "unknown" in statuses:
        reason = objection or "These rows cannot show whether the model is any good"
        advice = f"{reason}. Evaluate it on more rows before you rely on it."
        return Verdict("unknown", "Too little data to tell", advice, shown)
    advice = (
        "This model passed its checks on rows that it had not seen. Use it for rows like these."
    )
    return Verdict("sound", "Sound", advice, found)
