"""The Bayesian networks' face."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval

from priorflow.members.member import Member
from priorflow.members.task import Candidate, Task
from priorflow.optional import needing_torch

COUNT = [Interval(Integral, 1, None, closed="left"), None]
POSITIVE = Interval(Real, 0, None, closed="neither")


class Networks(Member):
    """An ensemble of variational networks, from nearly free to strongly held back.

    The keywords mean what they do for `Regressor`. One that is None takes the estimator's value.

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

    def __init__(
        self,
        *,
        n_members: int | None = None,
        hidden_size: int | None = None,
        n_hidden: int | None = None,
        dropout: float | None = None,
        kl_weight: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        max_steps: int | None = None,
    ) -> None:
        self.n_members = n_members
        self.hidden_size = hidden_size
        self.n_hidden = n_hidden
        self.dropout = dropout
        self.kl_weight = kl_weight
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_steps = max_steps

    def audition(self, task: Task, rng: np.random.Generator) -> list[Candidate]:
        if type(self).learn is not Member.learn or type(self).predict is not Member.predict:
            raise TypeError(
                f"{type(self).__name__} has its own learn or predict, which the networks' training "
                "would never call: subclass Member instead of Networks"
            )
        with needing_torch("training networks"):
            from priorflow.members.networks.rounds import audition

        own = {name: value for name, value in self.get_params().items() if value is not None}
        return [audition(task, {**task.options, **own}, rng)]
