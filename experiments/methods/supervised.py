"""priorflow's `Regressor` and `Classifier`."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.methods import recipes
from experiments.methods.base import Problem, Report, Rows
from experiments.methods.estimator import RELATIONS, Estimator
from priorflow import Classifier, Regressor
from priorflow.distributions.classes import ClassPredictive

_BY_LABEL = ("class_weight", "costs")


def _with_text_keys(given: Any) -> Any:
    """Methods get their labels as text, where params.yaml may have numbers."""
    if not isinstance(given, dict):
        return given
    return {str(key): _with_text_keys(each) for key, each in given.items()}


class Supervised(Estimator):
    """A key of `params` such as `recipe.stack.weighing.spread` sets that field of the recipe."""

    tasks = ("regression", "classification")
    takes = ("weight", "group_by", "censoring")

    def __init__(self, problem: Problem, **params: Any) -> None:
        edits = {name: params.pop(name) for name in list(params) if name.startswith(recipes.PREFIX)}
        by_label = {name: _with_text_keys(params[name]) for name in _BY_LABEL if name in params}
        super().__init__(problem, **params | by_label)
        self._keywords = super().settings()
        if edits:
            recipe = recipes.edited(self.estimator.draft_recipe(), edits)
            recipes.with_recipe(self.estimator, recipe)

    def fit(self, train: Rows, validation: Rows | None, report: Report) -> None:
        super().fit(train, validation, report)
        if self.estimator.recipe is not None:  # the draft may hold classes that no model file can
            self.estimator.recipe = self.estimator.recipe_

    def settings(self) -> dict[str, Any]:
        recipe = getattr(self.estimator, "recipe_", None)
        chosen = recipes.network_settings(recipe) if recipe else {}
        return self._keywords | {name: chosen[name] for name in chosen if name in self._keywords}

    def new_estimator(self) -> Any:
        problem = self.problem
        relations = {role: name for role, name in problem.roles.items() if role in RELATIONS}
        if problem.task == "classification":
            return Classifier().set_params(**relations)
        # Amounts over an exposure, and the ends of ranges, do not show the grid as values do.
        is_plain = "exposure" not in relations and not problem.is_censored
        grid, atoms = (
            problem.grid_step if is_plain else "auto",
            "auto" if problem.may_have_atoms else None,
        )
        if problem.series_by is not None:
            relations["series_by"] = problem.series_by
        return Regressor(grid=grid, atoms=atoms).set_params(**relations)

    def facts(self) -> dict[str, Any]:
        is_plain = self._keywords["model"] == "ensemble" and self._keywords.get("head") != "spline"
        atoms = getattr(self.estimator, "atoms_", [])
        return {"atoms": atoms, "libraries_for_fitting": ["torch"] if is_plain else []}

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        """The ensemble cross-validates inside all the rows, if it knows how they relate."""
        is_told = self.problem.exchangeable or self.problem.roles.keys() & {"group_by", "order_by"}
        if self._keywords["model"] != "ensemble" or not is_told:
            return super().fit_final(train, validation, report)
        self.fit(train.plus(validation), None, report)
        return self.estimator.validation_nll_

    def predict_dist(self, X: pd.DataFrame) -> Any:
        return self.estimator.predict_dist(X)

    def predict_classes(self, X: pd.DataFrame) -> ClassPredictive:
        """With its costs and calibrated sets. Without those, over all the problem's classes."""
        own = self.estimator.predict_dist(X)
        if own.costs is not None or own.calibration is not None:
            return own
        probabilities = self.by_class(own.probabilities, own.classes)
        return ClassPredictive(probabilities, np.array(self.problem.classes))

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.by_class(self.estimator.predict_proba(X), self.estimator.classes_)
