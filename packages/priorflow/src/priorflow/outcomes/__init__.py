"""The kinds of outcome: from what was observed of a target to its forecast, part by part."""

from priorflow.outcomes.accrued import AccruedAmounts
from priorflow.outcomes.amounts import PlainAmounts
from priorflow.outcomes.atoms import AmountsWithAtoms
from priorflow.outcomes.base import Observations, Outcome
from priorflow.outcomes.counts import CountsOverExposure

# A regressor of one target takes the first that suits its rows, unless its recipe names one.
OUTCOMES: list[Outcome] = [
    CountsOverExposure(),
    AccruedAmounts(),
    AmountsWithAtoms(),
    PlainAmounts(),
]

__all__ = ["OUTCOMES", "Observations", "Outcome", "outcome_for"]


def outcome_for(seen: Observations, name: str | None) -> Outcome:
    """The kind of that `name` if it suits the rows, or else the first that does."""
    names = [outcome.name for outcome in OUTCOMES]
    if name is not None and name not in names:
        raise ValueError(f"the recipe's kind of outcome is {name!r}, and not one of {names}")
    in_turn = sorted(OUTCOMES, key=lambda outcome: outcome.name != name)
    return next(outcome for outcome in in_turn if outcome.suits(seen))
