"""The default stack with one part taken out, to measure what that part is worth."""

from dataclasses import replace
from typing import Any

from experiments.errors import unknown
from experiments.methods.base import Problem
from experiments.methods.recipes import with_recipe
from experiments.methods.supervised import Supervised
from priorflow.members import MEMBERS
from priorflow.recipe import Stack

_PARTS = (*(kind().name for kind in MEMBERS), "stacking", "calibration")
_OVERWHELMING_ROWS = 1e7


class Ablated(Supervised):
    """`without` is a kind of member, `stacking` for equal weights, or `calibration`."""

    def __init__(self, problem: Problem, without: str | None = None, **params: Any) -> None:
        if without is not None and without not in _PARTS:
            raise ValueError(unknown("part", without, _PARTS))
        super().__init__(problem, **params)
        recipe = self.estimator.draft_recipe()
        with_recipe(self.estimator, replace(recipe, stack=_without(recipe.stack, without)))


def _without(stack: Stack, part: str | None) -> Stack:
    changes: dict[str, Any] = {}
    if part == "stacking":
        changes = dict.fromkeys(("prior_rows", "prior_rows_across_tiers"), _OVERWHELMING_ROWS)
        changes["smallest_weight"] = 0.0
    elif part == "calibration":
        changes = {"calibrates": False}
    members = tuple(member for member in stack.members if member.name != part)
    return replace(stack, members=members, weighing=replace(stack.weighing, **changes))
