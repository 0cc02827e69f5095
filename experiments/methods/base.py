"""What a method must offer to join the comparison.

Nothing here imports priorflow, so that an edit there leaves the peers' cached fits alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd

Report = Callable[[int, float, float], None]  # step, training loss, validation NLL
SMALLEST_PROBABILITY = 1e-15  # that of a class which a model never saw


class Rows(NamedTuple):
    X: pd.DataFrame
    y: Any  # (N,) floats or text labels, or `censored`; None for density estimation

    def plus(self, other: "Rows") -> "Rows":
        y = None if self.y is None else np.concatenate([self.y, other.y])
        return Rows(pd.concat([self.X, other.X], ignore_index=True), y)

    def take(self, positions: np.ndarray) -> "Rows":
        y = None if self.y is None else self.y[positions]
        return Rows(self.X.iloc[positions].reset_index(drop=True), y)


@dataclass(frozen=True)
class Problem:
    """What every method is told about the table. Nothing here was learned from test rows."""

    task: str
    column_kinds: dict[str, str]
    seed: int
    grid_step: float | None = None
    grid_origin: float = 0.0  # any one value of the grid
    classes: tuple[str, ...] = ()
    exchangeable: bool = True  # false for grouped and time-ordered rows
    text_columns: tuple[str, ...] = ()  # the categorical columns that hold free text
    roles: dict[str, str] = field(default_factory=dict)  # group_by, order_by, exposure, weight
    is_censored: bool = False
    may_have_atoms: bool = False  # false for the public sets, whose published NLLs are of densities
    zones: dict[str, str] = field(default_factory=dict)  # of date columns, which all come in UTC
    series_by: Any = None  # as `Regressor` takes it


def side_kinds(roles: dict[str, str]) -> dict[str, str]:
    """The kinds of the columns that are no features."""
    kinds = {"group_by": "categorical", "weight": "numeric"}
    return {roles[role]: kind for role, kind in kinds.items() if role in roles}


class Method:
    """Define `fit`, and the prediction for each of `tasks`.

    Regression needs `predict_dist(X)`, a `priorflow.metrics.Distribution`.
    Classification needs `predict_proba(X)`, (N, C) in the order of `problem.classes`.
    Density estimation needs `score_samples(X)`, (N,) log-densities in X's units.
    With `is_unfamiliar(X)`, (N,) booleans, a served model answers with that column too.
    The entry's `params`, and the searched values, are the keywords of `__init__`.

    A method is refused on a table with a `weight` column or with `censoring` unless it `takes`
    that. If it takes `weight` or `group_by`, X also has the column that `problem.roles` names.
    """

    tasks: ClassVar[tuple[str, ...]] = ()
    takes: ClassVar[tuple[str, ...]] = ()
    predict_dist: Callable[..., Any]
    predict_proba: Callable[..., np.ndarray]
    score_samples: Callable[..., np.ndarray]
    # During a fit: a number for each training row and then each validation row, which it shares
    # with its copies alone. A method that cuts folds of its own keeps copies together.
    copies: np.ndarray | None = None

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        """Learn from `train`. Calling `report` draws the learning curve and allows pruning."""
        raise NotImplementedError

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        """Fit the model that will be tested, and return its validation NLL.

        A method may override this to learn from the validation rows too, once they have served.
        """
        self.fit(train, validation, report)
        return self.nll(validation)

    def settings(self) -> dict[str, Any]:
        """What it chose itself, by keyword. Runs and trials list these over the keywords given."""
        return {}

    def facts(self) -> dict[str, Any]:
        """For the fit's record: its `atoms`, and the `libraries_for_fitting` it is done with."""
        return {}

    def own(self, rows: Rows) -> Rows:
        """`rows`, less the side columns that this method does not take."""
        refused = {
            role: name for role, name in self.problem.roles.items() if role not in self.takes
        }
        return rows._replace(X=rows.X.drop(columns=list(side_kinds(refused)), errors="ignore"))

    def nll(self, rows: Rows) -> float:
        if self.problem.task == "regression":
            return -float(np.mean(self.predict_dist(rows.X).log_prob(rows.y)))
        if self.problem.task == "density":
            return -float(np.mean(self.score_samples(rows.X)))
        is_label = np.asarray(rows.y)[:, None] == np.array(self.problem.classes, object)
        of_labels = (self.predict_proba(rows.X) * is_label).sum(axis=1)
        return -float(np.log(np.maximum(of_labels, SMALLEST_PROBABILITY)).mean())

    def by_class(self, probabilities: np.ndarray, classes: Any) -> np.ndarray:
        """Order a model's columns as `problem.classes`, with 0 for a class that it never saw."""
        frame = pd.DataFrame(probabilities, columns=[str(label) for label in classes])
        return frame.reindex(columns=list(self.problem.classes), fill_value=0.0).to_numpy()

    def save(self, path: Path) -> None:
        joblib.dump(self, path, compress=3)

    @classmethod
    def load(cls, path: Path, problem: Problem) -> Self:
        """Open what `save` wrote. This unpickles, so it is for the pipeline's own outputs only."""
        return joblib.load(path)
