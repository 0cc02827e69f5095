"""The contract of a member."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from priorflow.distributions.components import Components
from priorflow.distributions.predictor import Predictor
from priorflow.members.gaps import answer_of
from priorflow.members.noise import Dispersion, Errors, Noise, Temperature
from priorflow.members.noise_scale import NoiseScale, errors_by_column
from priorflow.members.refit import is_sound
from priorflow.members.task import Candidate, Examples, Task
from priorflow.outcome.target import Target
from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows

WEIGHT_FOR_A_REFIT = 0.06  # with less of the stack, what a member learned on one fold will do
_SHARE_FOR_FOLDS = 0.15  # of a budget of time


class Member(BaseEstimator, Plain):
    """One kind of model in the stack. A subclass writes `learn` and `predict`.

    The stack cross-validates it, turns its answers into whole distributions by their out-of-fold
    errors, weighs it against the other members, and has it learn once more from all the rows.
    Its options are keywords of `__init__`, kept under their own names, as in scikit-learn.

    >>> from priorflow import Regressor
    >>> class LeastSquares(Member):
    ...     def learn(self, examples, rng):
    ...         return {"slopes": np.linalg.lstsq(examples.rows.dense(), examples.y)[0]}
    ...     def predict(self, state, rows):
    ...         return rows.dense() @ state["slopes"]
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> Regressor(members=[LeastSquares()]).fit(X, X[:, 0] + X[:, 1] ** 2).member_weights_
    {'leastsquares': 1.0}
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {}
    _rows_for_all_folds: ClassVar[int] = 10_000  # a larger table's first fold is judge enough

    @property
    def name(self) -> str:
        """Its key in `member_weights_`."""
        return type(self).__name__.lower()

    def learn(self, examples: Examples, rng: np.random.Generator) -> Any:
        """The fitted state: arrays, numbers and text, in dicts and lists.

        `examples` has `rows`, `weights`, (N,), `n_classes`, and `y`, (N,): the standardised target
        or the class's position, or with `is_rate` a count over its exposure, which is then in the
        weights. `rows.dense()` is an (N, columns) matrix with no gaps.
        """
        raise NotImplementedError

    def predict(self, state: Any, rows: Rows) -> Floats | tuple[Floats, Floats]:
        """Logits, (N, n_classes), or means of `y`, (N,), alone or with their variances."""
        raise NotImplementedError

    def audition(self, task: Task, rng: np.random.Generator) -> list[Candidate]:
        """Cross-validate. Only a member that shapes its own distributions replaces this."""
        return [self._candidate(task, rng)]

    def contents(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def _variants(self, task: Task) -> list[Any]:
        """Copies with every choice made, each to be weighed on its own."""
        return [self]

    def _own_scale(self, target: Target) -> Target:
        """The scale on which it learns a numeric target."""
        return target

    def _cross_fit(
        self, task: Task, rng: np.random.Generator
    ) -> tuple[list[Any], Callable[[], Any]]:
        """The states that the first folds give, and a way to learn the final one."""
        is_cheap = len(task.training) <= self._rows_for_all_folds * (5 if task.is_best else 1)
        folds = task.folds if is_cheap or task.needs_all_folds else task.folds[:1]
        budget = task.budget.share(_SHARE_FOR_FOLDS)
        states: list[Any] = []
        for fold in folds:
            if budget.left or not states:
                states.append(self.learn(task.examples.take(fold.training), rng))
        if not task.needs_refit:
            return states, lambda: states[0]
        return states, lambda: self.learn(task.examples.take(task.training), rng)

    def _candidate(self, task: Task, rng: np.random.Generator) -> Candidate:
        examples, own_task = task.examples, task
        if examples.is_rate:  # a rate, weighted by its exposure, has the Poisson likelihood
            weights = examples.weights * examples.observed.exposure
            own_task = replace(task, examples=replace(examples, weights=weights))
        elif not examples.n_classes:
            target = examples.targets[0]
            own = target if target.end_bins else self._own_scale(target)
            observed = examples.observed.mapped(lambda z: own.to_z(target.to_y(z)))
            own_task = replace(task, examples=replace(examples, observed=observed, targets=[own]))
        states, learn_all = self._cross_fit(own_task, rng)
        learn_all = cache(learn_all)  # a worker finishes twice, and a second fit would draw anew
        codes = examples.rows.codes[task.training]
        knows_unseen = (codes == 0).any(0)
        answers = [
            answer_of(self, state, examples.rows.take(fold.held), knows_unseen, examples.n_classes)
            for state, fold in zip(states, task.folds, strict=False)
        ]
        means, doubts = map(np.concatenate, zip(*answers, strict=True))
        held_out, held = task.held_out(len(states)), examples.rows.take(task.held_rows(len(states)))

        def fit_errors(factors: Floats) -> Errors:
            if examples.n_classes:
                return Temperature.fit(means, held_out, examples.take(task.training).shares)
            if examples.is_rate:
                return Dispersion.fit(means, held_out, factors)
            judge = own_task.held_out(len(states))
            return Noise.fit(means, doubts, judge, own, target, task.needs_all_folds, factors)

        errors, scale, factors = errors_by_column(
            fit_errors, means, doubts, held, held_out, task.credit is not None
        )
        validated = errors.components(means, doubts, factors)

        def finish(weight: float) -> Fitted:
            is_minor = weight < WEIGHT_FOR_A_REFIT and task.credit is None
            first = Fitted(self, states[0], errors, knows_unseen, examples.n_classes, scale)
            if is_minor:
                return first
            final = replace(first, state=learn_all())
            return (
                final if final.state is first.state or is_sound(final, validated, task) else first
            )

        return Candidate(validated, len(states), finish)


@dataclass(frozen=True)
class Fitted(Predictor):
    """A member with its state, and what its out-of-fold errors were like."""

    member: Member
    state: Any
    errors: Errors
    knows_unseen: Any  # (C,): whether training had rows with a column's code 0
    n_classes: int
    noise_scale: NoiseScale | None = None

    def components(self, rows: Rows) -> Components:
        answer = answer_of(self.member, self.state, rows, self.knows_unseen, self.n_classes)
        factors = 1.0 if self.noise_scale is None else self.noise_scale.factors(rows)
        return self.errors.components(*answer, factors)
