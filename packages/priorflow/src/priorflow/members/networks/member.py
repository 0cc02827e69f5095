"""The Bayesian networks' face."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from priorflow.constraints import COUNT, POSITIVE, Interval
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.base import Likelihood
from priorflow.members.member import Member
from priorflow.members.networks.defaults import Choices, make_plan
from priorflow.members.networks.outputs import FLOW_MODELS
from priorflow.members.networks.plan import Plan
from priorflow.members.task import CrossValidation, Task
from priorflow.optional import needing_torch
from priorflow.plain import Floats


@dataclass(kw_only=True, eq=False, repr=False)
class Networks(Member, Choices, tag="member.networks"):
    """An ensemble of variational networks, from nearly free to strongly held back.

    The keywords mean what they do for `Regressor`. One that is None takes the estimator's value.
    In a fitted model's recipe they have all been turned into the `plan`.

    >>> from priorflow import Regressor
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> Regressor(members=[Networks(max_steps=20)]).fit(X, X[:, 0]).member_weights_
    {'networks': 1.0}
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_members": COUNT,
        "hidden_size": COUNT,
        "n_hidden": [Interval(Integral, 0, None, closed="left"), None],
        "dropout": [Interval(Real, 0, 1, closed="left"), None],
        "kl_weight": [Interval(Real, 0, None, closed="left"), None],
        "learning_rate": [POSITIVE, None],
        "batch_size": COUNT,
        "max_steps": COUNT,
    }

    plan: Plan | None = None

    is_slow: ClassVar[bool] = True
    least_seconds: ClassVar[float] = 2.0  # with less, they would hardly have started

    def is_default(self, task: Task, preset: str) -> bool:
        return task.likelihood.bounds_scores(task.examples.observed)  # or else they run away

    def check(self, likelihood: Likelihood) -> None:
        self._refuse_unused_methods()
        shaped = {"model": self.model in FLOW_MODELS, "head": self.head not in (None, "auto")}
        for name in (name for name in shaped if shaped[name] and likelihood.head != "density"):
            raise ValueError(
                f"{name}={getattr(self, name)!r} gives a density, but the targets are counts over "
                f"an exposure: leave {name} out, or pass grid=None to treat them as amounts"
            )
        if self.plan is not None and self.plan.learns != likelihood.head:
            raise ValueError("the recipe's networks were planned for another kind of outcome")

    def variants(self, task: Task, preset: str) -> list[Self]:
        given = [each.name for each in fields(Choices) if getattr(self, each.name) is not None]
        if self.plan is not None and given:
            raise ValueError(f"these networks have a plan: edit that, in place of {given[0]}")
        planned = self.with_defaults(plan=self.plan or make_plan(self, task, preset))
        planned.__dict__.update(dict.fromkeys(given))
        return [planned]

    def cross_validate(self, task: Task, rng: np.random.Generator) -> CrossValidation:
        with needing_torch("training networks"):
            from priorflow.members.networks.rounds import cross_validate

        assert self.plan is not None
        return cross_validate(task, self.plan, rng)

    def refit(
        self, task: Task, cv: CrossValidation, weights: Floats, rng: np.random.Generator
    ) -> Predictor:
        return cv.learned.refit(task, weights)
