"""The default stack with one part taken out, to measure what that part is worth."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from experiments.errors import unknown
from experiments.methods.base import Problem, Report, Rows
from experiments.methods.supervised import Supervised
from priorflow.ensemble import fitting, stacking
from priorflow.members.networks import rounds

_MEMBERS = ("networks", "trees", "linear", "forest", "kernel")
_PARTS = (*_MEMBERS, "stacking", "calibration")
_OVERWHELMING_ROWS = 1e7


class Ablated(Supervised):
    """`without` is a kind of member, `stacking` for equal weights, or `calibration`.

    Nobody should want these models, so the estimators have no keywords for them: the parts are
    replaced while the fit runs, which has its process to itself.
    """

    def __init__(self, problem: Problem, without: str | None = None, **params: Any) -> None:
        if without is not None and without not in _PARTS:
            raise ValueError(unknown("part", without, _PARTS))
        super().__init__(problem, **params)
        self.without = without

    def fit(self, train: Rows, validation: Rows | None, report: Report) -> None:
        with ExitStack() as stack:
            for module, name, value in _replacements(self.without):
                stack.enter_context(patch.object(module, name, value))
            super().fit(train, validation, report)


def _replacements(without: str | None) -> list[tuple[Any, str, Any]]:
    if without == "stacking":
        rows = {"rows": _OVERWHELMING_ROWS, "rows_across_tiers": _OVERWHELMING_ROWS}
        return [
            (fitting, name, replace(getattr(fitting, name), smallest_weight=0.0, **rows))
            for name in ("FOR_NUMBERS", "FOR_CLASSES")
        ]
    if without == "calibration":
        return [
            *(
                (each, "fit_pooling", _weights_only(each.fit_pooling))
                for each in (stacking, rounds)
            ),
            (stacking, "base_rate_bias", lambda logits, held_out, shares: np.zeros(len(shares))),
            (rounds, "SECOND_ROUND_SPREAD", 1.0),
            (rounds, "SECOND_ROUND_WIDTH", 1.0),
        ]
    usual = fitting.default_members
    return [
        (fitting, "default_members", lambda task: [m for m in usual(task) if m.name != without])
    ]


def _weights_only(fit_pooling: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **named: replace(fit_pooling(*given, **named), spread=1.0, width=1.0)
