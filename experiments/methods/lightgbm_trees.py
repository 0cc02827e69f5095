"""The mean of five early-stopped LightGBM fits, with the shape of its out-of-fold errors."""

from typing import Any, ClassVar

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.features import categorical_columns, numbers_and_text
from experiments.methods.normal_mixture import NormalMixture

_N_FOLDS, _N_QUANTILES, _MOST_TREES = 5, 50, 3000
Pair = tuple[np.ndarray, np.ndarray]


class LightGBM(Method):
    """`params` are LightGBM's. Grouped or ordered rows get one fit, stopped by the given rows."""

    tasks: ClassVar[tuple[str, ...]] = ("regression", "classification")

    def __init__(self, problem: Problem, patience: int = 100, **params: Any) -> None:
        super().__init__(problem)
        defaults = {"num_leaves": 12, "learning_rate": 0.03, "feature_fraction": 0.5}
        self.patience, self.params = patience, defaults | params

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        n_train, rows = len(train.X), train.plus(validation)
        self._fit_folds(rows, [(np.arange(n_train), np.arange(n_train, len(rows.X)))])

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        nll = super().fit_final(train, validation, report)
        if self.problem.exchangeable:
            rows = train.plus(validation)
            folds = KFold(min(_N_FOLDS, len(rows.X)), shuffle=True, random_state=self.problem.seed)
            self._fit_folds(rows, list(folds.split(rows.X)))
        return nll

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        return NormalMixture(self._mean(X) + self.offsets[:, None], self.sds[:, None], self.problem)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        mean = self._mean(X)
        return mean if mean.ndim == 2 else np.stack([1 - mean, mean], 1)

    def _fit_folds(self, rows: Rows, folds: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self._learn_levels(rows.X)
        classes, inputs, y = self.problem.classes, self._inputs(rows.X), rows.y
        options: dict[str, Any] = {}
        if classes:
            y = pd.Index(classes).get_indexer(y)
            many = {"objective": "multiclass", "num_class": len(classes)}
            options = many if len(classes) > 2 else {"objective": "binary"}
        self.boosters = [
            self._boost((inputs[old], y[old]), (inputs[held], y[held]), **options)
            for old, held in folds
        ]
        if not classes:
            pairs = zip(self.boosters, folds, strict=True)
            self._shape(
                np.concatenate([y[held] - b.predict(inputs[held]) for b, (_, held) in pairs])
            )

    def _learn_levels(self, X: pd.DataFrame) -> None:
        kinds = self.problem.column_kinds
        table = numbers_and_text(X, kinds)
        self.levels = {name: pd.Index(table[name].unique()) for name in categorical_columns(kinds)}

    def _boost(self, old: Pair, held: Pair, score: Any = None, **options: Any) -> lightgbm.Booster:
        """Learn from the `old` inputs and targets, until the `held` ones stop gaining."""
        options = (
            {"seed": self.problem.seed, "num_threads": 1, "verbose": -1} | self.params | options
        )
        n_trees = options.pop("max_trees", _MOST_TREES)
        categories = [list(self.problem.column_kinds).index(name) for name in self.levels]
        training = lightgbm.Dataset(*old, categorical_feature=categories)
        stop = lightgbm.early_stopping(self.patience, verbose=False)
        held_rows = [training.create_valid(*held)]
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

    def _mean(self, X: pd.DataFrame) -> np.ndarray:
        inputs = self._inputs(X)
        return np.mean([booster.predict(inputs, num_threads=1) for booster in self.boosters], 0)
