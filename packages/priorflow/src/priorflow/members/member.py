"""The contract of a member."""

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from priorflow.distributions.components import Components
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.base import Answer, Likelihood, Validated
from priorflow.likelihoods.errors import Errors
from priorflow.likelihoods.examples import Examples
from priorflow.members.gaps import N_GUESSES, answer_of
from priorflow.members.noise_scale import NoiseScale, errors_by_column
from priorflow.members.refit import is_sound
from priorflow.members.task import CrossValidation, Task
from priorflow.plain import Floats, Plain
from priorflow.table.rows import Rows
from priorflow.target.target import Target

_SHARE_FOR_FOLDS = 0.15  # of a budget of time


class Member(BaseEstimator, Plain):
    """One kind of base model in the stack. A subclass writes `learn` and `predict`.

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

    # What it costs. A larger table's first fold is judge enough.
    rows_for_all_folds: ClassVar[int] = 10_000
    # Under a time budget: its share of what is left, and the seconds without which it is skipped.
    time_share: ClassVar[float] = 1.0
    least_seconds: ClassVar[float] = 0.0
    # A slow member goes last, takes the time that is left, and stays in the caller's process.
    is_slow: ClassVar[bool] = False
    # The fallback is weighed against the finished stack, and takes over for unfamiliar rows.
    is_fallback: ClassVar[bool] = False

    cv_folds: int | None = None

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

    def predict(self, state: Any, rows: Rows) -> Answer:
        """Logits, (N, n_classes), or means of `y`, (N,), alone or with their variances."""
        raise NotImplementedError

    def is_default(self, task: Task, preset: str) -> bool:
        """Whether a registered member earns its time in the default stack."""
        return True

    def check(self, likelihood: Likelihood) -> None:
        """Raise ValueError if it cannot learn such outcomes as it was asked to."""

    def variants(self, task: Task, preset: str) -> list[Self]:
        """Copies with every choice made, each to be weighed on its own."""
        is_cheap = len(task.training) <= self.rows_for_all_folds
        return [
            self.with_defaults(cv_folds=len(task.folds) if is_cheap or task.needs_all_folds else 1)
        ]

    def with_defaults(self, **values: Any) -> Self:
        """A copy, in which those of its options that are None have these `values`."""
        chosen = copy.copy(self)
        chosen.__dict__.update(
            {n: value for n, value in values.items() if getattr(self, n) is None}
        )
        return chosen

    def cross_validate(self, task: Task, rng: np.random.Generator) -> CrossValidation:
        """Only a member that shapes its own distributions replaces this and `refit`."""
        examples, scaled = task.examples, self._on_own_scale(task)
        states, tuned = self._learn_folds(_by_exposure(scaled), rng)
        knows_unseen = (examples.rows.codes[task.training] == 0).any(0)
        answers = [
            answer_of(self, state, examples.rows.take(fold.held), knows_unseen, examples.n_classes)
            for state, fold in zip(states, task.folds, strict=False)
        ]
        n_folds, (means, variances) = len(states), map(np.concatenate, zip(*answers, strict=True))
        validated = Validated(means, variances, scaled.held_out(n_folds), task.are_rows_related)
        errors, scale, factors = errors_by_column(validated, scaled.likelihood, task, n_folds)
        first = Fitted(self, states[0], errors, knows_unseen, examples.n_classes, scale)
        return CrossValidation(
            [errors.components(means, variances, factors)], n_folds, (first, tuned)
        )

    def refit(
        self, task: Task, cv: CrossValidation, weights: Floats, rng: np.random.Generator
    ) -> Predictor:
        """The model to keep, given the `weights` that its answers earned."""
        first, tuned = cv.learned
        if not task.needs_refit:
            return first
        state = self._learn_again(_by_exposure(self._on_own_scale(task)), tuned, rng)
        final = replace(first, state=state)
        return final if is_sound(final, cv.answers[0], task) else first

    def contents(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self.contents() == other.contents()

    def __hash__(self) -> int:
        return hash(type(self))

    def _refuse_unused_methods(self) -> None:
        """For a kind of member whose `cross_validate` never calls `learn` or `predict`."""
        if type(self).learn is not Member.learn or type(self).predict is not Member.predict:
            raise TypeError(
                f"{type(self).__name__} has its own learn or predict, which the networks' training "
                "would never call: subclass Member instead"
            )

    def _own_scale(self, target: Target) -> Target:
        """The scale on which it learns a numeric target."""
        return target

    def _learn_folds(self, task: Task, rng: np.random.Generator) -> tuple[list[Any], Any]:
        """The states that the first folds give, and what they tuned for `_learn_again`."""
        budget, states = task.budget.share(_SHARE_FOR_FOLDS), list[Any]()
        for fold in task.folds[: self.cv_folds]:
            if budget.left or not states:
                states.append(self.learn(task.examples.take(fold.training), rng))
        return states, None

    def _learn_again(self, task: Task, tuned: Any, rng: np.random.Generator) -> Any:
        return self.learn(task.examples.take(task.training), rng)

    def _on_own_scale(self, task: Task) -> Task:
        likelihood, observed = task.likelihood.on_scale(self._own_scale, task.examples.observed)
        return replace(
            task, examples=replace(task.examples, likelihood=likelihood, observed=observed)
        )


def _by_exposure(task: Task) -> Task:
    return replace(task, examples=task.examples.by_exposure())


@dataclass(frozen=True)
class Fitted(Predictor, tag="base_model"):
    """A member with its state, and what its out-of-fold errors were like."""

    member: Member
    state: Any
    errors: Errors
    knows_unseen: Any  # (C,): whether training had rows with a column's code 0
    n_classes: int
    noise_scale: NoiseScale | None = None
    n_guesses: int = N_GUESSES

    def components(self, rows: Rows) -> Components:
        answer = answer_of(
            self.member, self.state, rows, self.knows_unseen, self.n_classes, self.n_guesses
        )
        factors: Floats | float = (
            1.0 if self.noise_scale is None else self.noise_scale.factors(rows)
        )
        return self.errors.components(*answer, factors)
