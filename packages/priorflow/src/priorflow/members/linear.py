"""Bayesian linear and logistic regression, shrunk as far as the evidence asks."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_expit
from sklearn.base import clone
from sklearn.utils._param_validation import StrOptions

from priorflow.distributions.components import LARGEST_LOG_RATE
from priorflow.members.evidence import posterior
from priorflow.members.member import Member
from priorflow.members.task import Examples, Task
from priorflow.outcome.target import Target
from priorflow.plain import Floats, Indices
from priorflow.table.rows import Rows

# How many weights' worth of evidence ties a column's shrinkage to that of its like.
_TIE_OF_RIDGE, _TIE_OF_SPARSE, _TIE_OF_CURVES = 1000.0, 0.3, 1.0
_N_DRAWS = 24
_STEP_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_TERMS = 600
_MOST_WORK = 4e8  # rows · terms² for each class: what a round of logistic regression costs
_MOST_VALUES = 2e7
_FEWEST_ROWS = 3000


class Linear(Member):
    """A linear model whose shrinkage maximises the evidence (MacKay 1992).

    Args:
        style: `ridge` shrinks all columns alike, and `sparse` each on its own. `additive` also
            lets each number's effect curve. None enters all three in the stack.

    >>> from priorflow import Regressor
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = Regressor(members=[Linear()], random_state=0).fit(X, 2 * X[:, 0] + 1)
    >>> model.predict([[1.0, 0.0, 0.0]]).round(2)
    array([3.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "style": [StrOptions({"ridge", "sparse", "additive"}), None]
    }

    def __init__(self, *, style: str | None = None) -> None:
        self.style = style

    def learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Any]:
        n_numbers, n_classes = examples.rows.numbers.shape[1], examples.n_classes
        n_steps = len(_STEP_LEVELS) * (self.style == "additive")
        n_terms = n_numbers * (1 + n_steps) + examples.rows.take([]).flags()[0].shape[1]
        n_rows = _MOST_VALUES / n_terms
        if n_classes or examples.is_rate or examples.is_censored:
            n_rows = min(
                n_rows, _MOST_WORK / min(n_terms, _MOST_TERMS) ** 2 / max(1, n_classes - 1)
            )
        examples = examples.at_most(max(_FEWEST_ROWS, int(n_rows)), rng)
        knots = np.quantile(examples.rows.numbers, _STEP_LEVELS[:n_steps], 0).T
        terms, groups, families = self._terms(examples.rows, knots)
        weights, outcomes = examples.weights, examples.columns[:, int(n_classes == 2) :]
        centres = np.average(terms, 0, weights)
        terms -= centres
        sds = np.sqrt(np.average(terms**2, 0, weights))
        # What a column learned from the targets keeps its scale, which is small if it found little.
        is_bent = np.append(examples.rows.bends[1] > 0, np.zeros(len(sds) - n_numbers, bool))
        scales = np.where(is_bent, np.maximum(sds, 1e-9), 1.0)
        relevance = np.abs((terms.T * weights) @ (outcomes - outcomes.mean(0))).max(1) / (
            sds + 1e-9
        )
        kept = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_TERMS])
        kept = kept[sds[kept] > 1e-9]
        design = np.column_stack([terms[:, kept] / scales[kept], np.ones(len(terms))])
        tie = {"sparse": _TIE_OF_SPARSE, "additive": _TIE_OF_CURVES}.get(
            str(self.style), _TIE_OF_RIDGE
        )
        posteriors = [
            posterior(design, outcome, groups[kept], families, tie, examples)
            for outcome in outcomes.T
        ]
        noise = rng.standard_normal((design.shape[1], _N_DRAWS))
        draws = np.stack([np.column_stack([mean, root @ noise]) for mean, root in posteriors])
        draws[:, :-1] /= scales[kept, None]
        state = {"knots": knots, "kept": kept, "centres": centres[kept], "draws": draws}
        return state | {"n_classes": n_classes, "is_rate": examples.is_rate}

    def predict(self, state: dict[str, Any], rows: Rows) -> Floats | tuple[Floats, Floats]:
        terms = self._terms(rows, state["knots"])[0][:, state["kept"]] - state["centres"]
        outputs = terms @ state["draws"][:, :-1] + state["draws"][:, -1:]
        means, variances = outputs[..., 0].T, (outputs[..., 1:] ** 2).mean(-1).T
        if state["is_rate"]:
            return np.exp(np.minimum(means[:, 0], LARGEST_LOG_RATE))
        if not state["n_classes"]:
            return means[:, 0], variances[:, 0]
        odds = means / np.sqrt(1 + np.pi / 8 * variances)  # the probit approximation of the mean
        return log_expit(np.hstack([-odds, odds]) if state["n_classes"] == 2 else odds)

    def _variants(self, task: Task) -> list["Linear"]:
        if self.style is not None:
            return [self]
        has_room = task.examples.rows.numbers.shape[1] * (1 + len(_STEP_LEVELS)) <= _MOST_TERMS / 2
        styles = ["ridge", "sparse", "additive"] if has_room else ["ridge", "sparse"]
        if task.is_fast:  # one that is straight stays: curves flatten where a column's tail is thin
            styles = styles[1:]
        if task.examples.n_classes > 10:
            styles = styles[-1:]
        return [clone(self).set_params(style=style) for style in styles]

    def _own_scale(self, target: Target) -> Target:
        if self.style == "additive" or target.warp or not target.is_bent:
            return target
        low, centre, high = target.to_y(np.array([-1.0, 0.0, 1.0])).tolist()
        width = (high - low) / 2
        return replace(target, centre=centre, width=width, bend=(0.0, 0.0), shift=0.0, scale=1.0)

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
