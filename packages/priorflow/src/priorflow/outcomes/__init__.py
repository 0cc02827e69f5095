"""The kinds of outcome: from what was observed of a target to its forecast, part by part."""

from priorflow.outcomes.accrued import AccruedAmounts
from priorflow.outcomes.amounts import PlainAmounts
from priorflow.outcomes.atoms import AmountsWithAtoms
from priorflow.outcomes.base import Observations, Outcome
from priorflow.outcomes.counts import CountsOverExposure

# A regressor of one target takes the first that suits its rows.
OUTCOMES: list[Outcome] = [
    CountsOverExposure(),
    AccruedAmounts(),
    AmountsWithAtoms(),
    PlainAmounts(),
]

__all__ = ["OUTCOMES", "Observations", "Outcome", "outcome_for"]


def outcome_for(seen: Observations) -> Outcome:
    return next(outcome for outcome in OUTCOMES if outcome.suits(seen))
