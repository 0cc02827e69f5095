"""Bayesian linear and logistic regression, shrunk as far as the evidence asks."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from priorflow.constraints import StrOptions
from priorflow.likelihoods.examples import Examples
from priorflow.members.evidence import posterior
from priorflow.members.member import Member
from priorflow.members.task import Task
from priorflow.plain import Floats, Indices
from priorflow.table.rows import Rows
from priorflow.target.target import Target

# How many weights' worth of evidence ties a column's shrinkage to that of its like.
_TIES = {"ridge": 1000.0, "sparse": 0.3, "additive": 1.0}
_MOST_WORK = 4e8  # rows · terms² for each score: what a round of logistic regression costs
_MOST_VALUES, _FEWEST_ROWS = 2e7, 3000
_SCORES_FOR_ALL_STYLES, _MOST_SCORES = 10, 50


@dataclass(kw_only=True, eq=False)
class Linear(Member, tag="member.linear"):
    """A linear model whose shrinkage maximises the evidence (MacKay 1992).

    Args:
        style: `ridge` shrinks all columns alike, and `sparse` each on its own. `additive` also
            lets each number's effect curve. None enters all three in the stack.
        tie: how many weights' worth of evidence ties a column's shrinkage to the others'.
        step_levels: the quantiles at which an additive model's smooth steps lie.
        most_terms: only so many terms are kept, the ones most correlated with the outcome.
        n_draws: the draws of the weights that give each answer's variance.

    >>> from priorflow import Regressor
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = Regressor(members=[Linear()], random_state=0).fit(X, 2 * X[:, 0] + 1)
    >>> model.predict([[1.0, 0.0, 0.0]]).round(2)
    array([3.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "style": [StrOptions({"ridge", "sparse", "additive"}), None]
    }

    style: str | None = None
    tie: float | None = None
    step_levels: tuple[float, ...] = (0.1, 0.3, 0.5, 0.7, 0.9)
    most_terms: int = 600
    n_draws: int = 24
    cv_folds: int | None = None

    def is_default(self, task: Task, preset: str) -> bool:
        return task.likelihood.n_scores <= _MOST_SCORES

    def variants(self, task: Task, preset: str) -> list[Self]:
        n_terms = task.examples.rows.numbers.shape[1] * (1 + len(self.step_levels))
        styles = ["ridge", "sparse", "additive"][: 3 if n_terms <= self.most_terms / 2 else 2]
        if preset == "fast":  # one that is straight stays: curves flatten where a tail is thin
            styles = styles[1:]
        if task.likelihood.n_scores > _SCORES_FOR_ALL_STYLES:
            styles = styles[-1:]
        (sized,), styles = super().variants(task, preset), [self.style] if self.style else styles
        return [sized.with_defaults(style=style, tie=_TIES[style]) for style in styles]

    def learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Any]:
        n_numbers, likelihood = examples.rows.numbers.shape[1], examples.likelihood
        levels = self.step_levels if self.style == "additive" else ()
        n_terms = n_numbers * (1 + len(levels)) + examples.rows.take([]).flags()[0].shape[1]
        n_rows = _MOST_VALUES / n_terms
        if likelihood.is_weak:  # each round then passes over all rows again
            work_a_row = min(n_terms, self.most_terms) ** 2 * max(1, likelihood.n_scores - 1)
            n_rows = min(n_rows, _MOST_WORK / work_a_row)
        examples = examples.at_most(max(_FEWEST_ROWS, int(n_rows)), rng)
        knots = np.quantile(examples.rows.numbers, levels, 0).T
        terms, groups, families = self._terms(examples.rows, knots)
        weights, outcomes = examples.weights, examples.columns
        # The terms are the largest array of a large table's fit, so they are copied only once.
        centres = weights @ terms / weights.sum()
        terms -= centres
        sds = np.sqrt(np.einsum("n,np,np->p", weights, terms, terms) / weights.sum())
        # What a column learned from the targets keeps its scale, which is small if it found little.
        is_transformed = np.append(
            examples.rows.transforms[1] > 0, np.zeros(len(sds) - n_numbers, bool)
        )
        scales = np.where(is_transformed, np.maximum(sds, 1e-9), 1.0)
        covariances = terms.T @ (weights[:, None] * (outcomes - outcomes.mean(0)))
        relevance = np.abs(covariances).max(1) / (sds + 1e-9)
        kept = np.sort(np.argsort(-relevance, kind="stable")[: self.most_terms])
        kept = kept[sds[kept] > 1e-9]
        design = terms.take(np.append(kept, 0), axis=1)
        del terms
        design[:, :-1] /= scales[kept]
        design[:, -1] = 1.0
        tie = self.tie or _TIES[self.style or "ridge"]
        posteriors = [
            posterior(design, outcome, groups[kept], families, tie, examples)
            for outcome in outcomes.T
        ]
        noise = rng.standard_normal((design.shape[1], self.n_draws))
        draws = np.stack([np.column_stack([mean, root @ noise]) for mean, root in posteriors])
        draws[:, :-1] /= scales[kept, None]
        state = {"knots": knots, "kept": kept, "centres": centres[kept], "draws": draws}
        return state | {"likelihood": likelihood}

    def predict(self, state: dict[str, Any], rows: Rows) -> Floats | tuple[Floats, Floats]:
        terms = self._terms(rows, state["knots"])[0][:, state["kept"]] - state["centres"]
        outputs = terms @ state["draws"][:, :-1] + state["draws"][:, -1:]
        means, variances = outputs[..., 0].T, (outputs[..., 1:] ** 2).mean(-1).T
        return state["likelihood"].from_normal_scores(means, variances)

    def _own_scale(self, target: Target) -> Target:
        if self.style == "additive" or target.warp or target.is_linear or not target.is_transformed:
            return target
        low, centre, high = target.to_y(np.array([-1.0, 0.0, 1.0])).tolist()
        width = (high - low) / 2
        return replace(
            target, centre=centre, width=width, asinh_range=(0.0, 0.0), shift=0.0, scale=1.0
        )

    def _terms(self, rows: Rows, knots: Any) -> tuple[Floats, Indices, Indices]:
        """The terms, (N, P), each one's group, and each group's family: slope, level or curve."""
        n_numbers, n_steps = knots.shape
        flags, flag_columns = rows.flags()
        numbers = rows.numbers if self.style == "additive" else rows.straight()
        steps = np.tanh(2 * (rows.numbers[..., None] - knots)).reshape(len(rows), knots.size) / 2
        sizes = [n_numbers, len(rows.n_levels), n_numbers]
        curves = sizes[0] + sizes[1] + np.repeat(np.arange(n_numbers), n_steps)
        groups = np.concatenate([np.arange(n_numbers), n_numbers + flag_columns, curves])
        return np.hstack([numbers, flags, steps]), groups, np.repeat(np.arange(3), sizes)
