"""The mean of five early-stopped LightGBM fits, with the shape of its out-of-fold errors."""

from typing import Any, ClassVar, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.features import categorical_columns, numbers_and_text
from experiments.methods.normal_mixture import NormalMixture

_N_FOLDS, _N_QUANTILES, _MOST_TREES = 5, 50, 3000
Fold = tuple[np.ndarray, np.ndarray]  # the positions of the rows to learn from, and to hold out


class Part(NamedTuple):
    inputs: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None

    def take(self, positions: np.ndarray) -> "Part":
        weights = None if self.weights is None else self.weights[positions]
        return Part(self.inputs[positions], self.y[positions], weights)


class LightGBM(Method):
    """`params` are LightGBM's. Grouped or ordered rows get one fit, stopped by the given rows."""

    tasks: ClassVar[tuple[str, ...]] = ("regression", "classification")

    def __init__(self, problem: Problem, patience: int = 100, **params: Any) -> None:
        super().__init__(problem)
        defaults = {"num_leaves": 12, "learning_rate": 0.03, "feature_fraction": 0.5}
        self.patience, self.params = patience, defaults | params

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        n_train, rows = len(train.X), train.plus(validation)
        self.fit_folds(rows, [(np.arange(n_train), np.arange(n_train, len(rows.X)))])

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        nll = super().fit_final(train, validation, report)
        if self.problem.exchangeable:
            rows = train.plus(validation)
            sets, names = pd.factorize(
                np.arange(len(rows.X)) if self.copies is None else self.copies
            )
            folds = KFold(min(_N_FOLDS, len(names)), shuffle=True, random_state=self.problem.seed)
            are_held = (np.isin(sets, held) for _, held in folds.split(names))
            self.fit_folds(rows, [(np.flatnonzero(~m), np.flatnonzero(m)) for m in are_held])
        return nll

    def settings(self) -> dict[str, Any]:
        return {"patience": self.patience} | self.params

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        return NormalMixture(self.mean(X) + self.offsets[:, None], self.sds[:, None], self.problem)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        mean = self.mean(X)
        return mean if mean.ndim == 2 else np.stack([1 - mean, mean], 1)

    def mean(self, X: pd.DataFrame) -> np.ndarray:
        """The boosters' mean answer, (N,); or (N, C) for more than two classes."""
        inputs = self._inputs(X)
        return np.mean([booster.predict(inputs, num_threads=1) for booster in self.boosters], 0)

    def fit_folds(
        self, rows: Rows, folds: list[Fold], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Fit a booster for each fold. Returns the held-out errors, of which classes have none."""
        self._learn_levels(rows.X)
        whole = self._part(rows, weights)
        self.boosters = [self._boost(whole.take(old), whole.take(held)) for old, held in folds]
        if self.problem.classes:
            return np.empty(0)
        errors = np.concatenate(
            [
                whole.y[held] - booster.predict(whole.inputs[held], num_threads=1)
                for booster, (_, held) in zip(self.boosters, folds, strict=True)
            ]
        )
        self._shape(errors)
        return errors

    def refit(self, rows: Rows, weights: np.ndarray | None = None) -> None:
        """Replace the folds' boosters by one on all their rows, with their mean number of trees."""
        n_trees = round(np.mean([booster.best_iteration for booster in self.boosters]))
        self.boosters = [self._boost(self._part(rows, weights), None, max_trees=n_trees)]

    def _part(self, rows: Rows, weights: np.ndarray | None) -> Part:
        classes = self.problem.classes
        y = pd.Index(classes).get_indexer(rows.y) if classes else rows.y
        return Part(self._inputs(rows.X), y, weights)

    def _learn_levels(self, X: pd.DataFrame) -> None:
        kinds = self.problem.column_kinds
        table = numbers_and_text(X, kinds)
        self.levels = {name: pd.Index(table[name].unique()) for name in categorical_columns(kinds)}

    def _boost(
        self, old: Part, held: Part | None, score: Any = None, **options: Any
    ) -> lightgbm.Booster:
        """Learn from the `old` rows, until the `held` ones stop gaining."""
        options = (
            {"seed": self.problem.seed, "num_threads": 1, "verbose": -1} | self.params | options
        )
        if n_classes := len(self.problem.classes):
            many = {"objective": "multiclass", "num_class": n_classes}
            options |= many if n_classes > 2 else {"objective": "binary"}
        n_trees = options.pop("max_trees", _MOST_TREES)
        categories = [list(self.problem.column_kinds).index(name) for name in self.levels]
        training = lightgbm.Dataset(
            old.inputs, old.y, weight=old.weights, categorical_feature=categories
        )
        if held is None:
            return lightgbm.train(options, training, n_trees)
        stop = lightgbm.early_stopping(self.patience, verbose=False)
        held_rows = [training.create_valid(held.inputs, held.y, held.weights)]
        return lightgbm.train(options, training, n_trees, held_rows, feval=score, callbacks=[stop])

    def _shape(self, errors: np.ndarray) -> None:
        """A kernel density on the errors' quantiles, with wider kernels where those are sparse."""
        ends = np.quantile(errors, np.linspace(0, 1, _N_QUANTILES + 1))
        self.offsets = np.quantile(errors, (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES)
        self.sds = np.maximum(
            np.diff(ends), 0.6 * np.abs(errors).mean() * len(errors) ** -0.2 + 1e-12
        )

    def _inputs(self, X: pd.DataFrame) -> np.ndarray:
        table = numbers_and_text(X, self.problem.column_kinds)
        for name, levels in self.levels.items():
            table[name] = levels.get_indexer(table[name])
        return table.to_numpy(float)
