"""Any scikit-learn estimator, as a member of the stack."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from priorflow.likelihoods.base import Answer, Likelihood
from priorflow.likelihoods.examples import Examples
from priorflow.members.member import Member
from priorflow.plain import Floats
from priorflow.table.rows import Rows

_SMALLEST_CHANCE = 1e-3  # a hard vote of 0 would leave no temperature that could soften it


@dataclass(eq=False, repr=False)
class Foreign(Member, tag="member.foreign"):
    """Fits copies of an `estimator` to `rows.dense()`. A model that holds one cannot be saved.

    A regressor also serves where a part of the model needs classes, such as whether an amount is
    zero: it is then fitted to each class's flag.

    >>> from sklearn.svm import SVR
    >>> from priorflow import Regressor
    >>> X = np.random.default_rng(0).normal(size=(100, 1))
    >>> model = Regressor(members=["linear", SVR()], random_state=0).fit(X, np.sin(3 * X[:, 0]))
    >>> model.member_weights_["svr"] > 0.1
    True
    """

    estimator: Any
    cv_folds: int | None = None

    rows_for_all_folds: ClassVar[int] = 2000

    @property
    def name(self) -> str:
        return type(self.estimator).__name__.lower()

    def check(self, likelihood: Likelihood) -> None:
        if is_classifier(self.estimator) and not likelihood.n_classes:
            raise ValueError(f"the member {self.estimator!r} is a classifier, but y holds numbers")

    def learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Any]:
        if not is_classifier(self.estimator):
            outcomes = list(examples.columns.T)
        else:  # a fold may lack all classes but one, which classifiers refuse
            outcomes = [examples.y] if np.ptp(examples.y) else []
        fitted = [self._fitted(examples, y, rng) for y in outcomes]
        return {"estimators": fitted, "n_classes": examples.n_classes}

    def predict(self, state: dict[str, Any], rows: Rows) -> Answer:
        inputs, estimators, n_classes = rows.dense(), state["estimators"], state["n_classes"]
        if is_classifier(self.estimator):
            chances = np.zeros((len(rows), n_classes))
            for each in estimators:
                chances[:, each.classes_] = _chances(each, inputs)
        else:
            means = np.column_stack([each.predict(inputs) for each in estimators])
            if not n_classes:
                return means[:, 0]
            chances = np.hstack([1 - means, means]) if n_classes == 2 else means
        return np.log(chances.clip(0, 1) + _SMALLEST_CHANCE)

    def _fitted(self, examples: Examples, y: Floats, rng: np.random.Generator) -> Any:
        estimator, inputs, weights = clone(self.estimator), examples.rows.dense(), examples.weights
        for name, value in estimator.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                estimator.set_params(**{name: int(rng.integers(2**31))})
        if not np.ptp(weights):
            return estimator.fit(inputs, y)
        if has_fit_parameter(estimator, "sample_weight"):
            return estimator.fit(inputs, y, sample_weight=weights)
        # Systematic resampling, so that nearly equal weights leave nearly every row as it is.
        levels = (np.arange(len(y)) + rng.random()) / len(y) * weights.sum()
        drawn = np.searchsorted(weights.cumsum()[:-1], levels)
        return estimator.fit(inputs[drawn], y[drawn])


def _chances(classifier: Any, inputs: Floats) -> Floats:
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(inputs)
    if not hasattr(classifier, "decision_function"):
        return classifier.predict(inputs)[:, None] == classifier.classes_
    scores = classifier.decision_function(inputs)
    return softmax(np.stack([-scores, scores], 1) if scores.ndim == 1 else scores, 1)
