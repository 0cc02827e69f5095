"""The estimator for class labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from priorflow.distributions.classes import ClassPredictive
from priorflow.distributions.costs import cost_matrix, threshold
from priorflow.estimators.parameters import ClassifierParameters
from priorflow.estimators.supervised import SupervisedEstimator
from priorflow.outcomes.classes import learn_classes
from priorflow.outcomes.monotone import monotone_classes
from priorflow.plain import Floats
from priorflow.progress import Progress
from priorflow.stack.sample import Sample
from priorflow.table.rows import Rows

MAX_CLASSES = 1000
_MOST_SIGNALS = 20


class Classifier(ClassifierMixin, SupervisedEstimator, ClassifierParameters):
    """Calibrated class probabilities for each row of a table.

    `model` is `ensemble`, `bayesian_mlp` or `wide`. The other parameters and the attributes are
    `Regressor`'s, with `classes_` and their shares of the training rows, `class_prior_`.
    `class_weight` multiplies the rows' weights, as in scikit-learn: `balanced`, or a dict by label.
    The probabilities are then those of the weighted rows, and no longer the real rates.

    `costs` leaves the probabilities alone, and makes `predict` choose the class of least expected
    cost. It gives each class the cost of getting one of its rows wrong, which is 1 by default, or a
    dict of that by the class decided on. It can be set after the fit. `monotonic` constrains the
    probability of the second of two classes, and `conformal` gives `predict_set` a guarantee.

    >>> X = pd.DataFrame({"size": np.arange(40.0)})
    >>> labels = np.where(X["size"] < 20, "small", "large")
    >>> model = Classifier(preset="fast", max_steps=100, random_state=0).fit(X, labels)
    >>> model.predict(pd.DataFrame({"size": [3, 35]})).tolist()
    ['small', 'large']
    """

    _saved: ClassVar[tuple[str, ...]] = (*SupervisedEstimator._saved, "_predictor", "class_prior_")
    _target_kind = "categorical"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation_data: tuple[Any, Any] | None = None,
        callback: Callable[[Progress], None] | None = None,
    ) -> "Classifier":
        """Learn from `X` and the labels `y`, (N,). The rest is as in `Regressor.fit`."""
        budget = self._begin()
        table = given = self._read_training_set(X, y, sample_weight)
        self.classes_, codes = np.unique(table.y, return_inverse=True)
        if len(self.classes_) > MAX_CLASSES:
            raise ValueError(f"y has {len(self.classes_)} classes, and the limit is {MAX_CLASSES}")
        if (directions := self._directions()) and len(self.classes_) != 2:
            raise ValueError(
                f"monotonic needs two classes, and y has {len(self.classes_)}: of more, no one "
                "probability is the one to rise or fall. Model one class against the rest"
            )
        self._cost_matrix()  # a fault in it is refused before the work starts
        factors = self._class_weights(codes, given.weights)
        if self.recipe_.shape.class_weight is not None:
            weights = self._read_weights(given.weights * factors[codes], len(codes))
            table = replace(given, weights=weights)
        self.class_prior_ = np.bincount(codes, table.weights) / table.weights.sum()
        run = self._plan(table, groups, validation_data, callback, budget)
        if (held := run.validation) is not None:
            held = replace(held, weights=factors[self._positions(held.y)])
        run = replace(run, splitter=replace(run.splitter, strata=codes), validation=held)
        run.learner.is_baseline = len(self.classes_) == 1

        def learn(sample: Sample, labels: NDArray[Any]) -> None:
            positions = self._positions(labels)
            predictor = learn_classes(run.learner, sample, positions, len(self.classes_))
            self._predictor = monotone_classes(predictor, sample, self._encoder, directions)

        self._learn_and_calibrate(learn, table, table.y, run)
        self._conclude(given, run)
        return self

    def predict_dist(self, X: Any) -> ClassPredictive:
        """Each row's distribution over `classes_`."""
        probabilities, costs = self._outputs(self._encode(X)), self._cost_matrix()
        return ClassPredictive(probabilities, self.classes_, costs, self._conformal_tails)

    def predict_set(
        self, X: Any, level: float = 0.9, *, per_class: bool = False
    ) -> NDArray[np.bool_]:
        """(N, classes): the classes that cannot be ruled out, in the order of `classes_`.

        After `conformalize`, the sets hold the true class in at least `level` of new rows, or with
        `per_class` of each class's rows. Before it, they rest on the model's own probabilities.

        >>> X, noise = np.random.default_rng(0).normal(size=(2, 600, 1))
        >>> y = (2 * X + noise > 0)[:, 0]
        >>> model = Classifier(members=["linear"], random_state=0).fit(X[:300], y[:300])
        >>> model.conformalize(X[300:], y[300:]).predict_set([[-2], [0], [2]], 0.95).tolist()
        [[True, False], [True, True], [False, True]]
        """
        return self.predict_dist(X).sets(level, per_class=per_class)

    def conformalize(self, X: Any, y: Any) -> "Classifier":
        """Calibrate `predict_set` on rows that the fit has not seen, with no refit. Returns `self`.

        The probabilities stay as they are. Training rows would make the sets too small, and are
        refused.
        """
        check_is_fitted(self)
        if not len(frame := self._read_table(X)):
            raise ValueError("conformalize needs at least one row")
        self._conformalize(self._labelled(frame, y))
        return self

    @property
    def threshold_(self) -> float:
        """The probability of the second of two classes above which `predict` chooses it."""
        if len(self.classes_) != 2:
            raise AttributeError("only a model of two classes has a threshold")
        costs = self._cost_matrix()
        return 0.5 if costs is None else threshold(costs)

    def explain(self, X: Any, output: Any = None) -> pd.DataFrame:
        """What each column of `X` adds to the probability of the class `output`: (N, 1 + columns).

        Of two classes it is the second by default. See `Regressor.explain`.
        """
        check_is_fitted(self)
        names = self.classes_.tolist()
        if output is None and len(names) <= 2:
            output = names[-1]
        if output not in names:
            raise ValueError(f"output must be one of the classes {names[:20]}, got {output!r}")
        return self._explain(X, names.index(output))

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities, (N, classes), in the order of `classes_`."""
        return self.predict_dist(X).probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable labels, (N,), or with `costs` those of least expected cost."""
        return self.predict_dist(X).decision

    def _cost_matrix(self) -> Floats | None:
        return None if self.costs is None else cost_matrix(self.costs, self.classes_)

    def _tails(self, rows: Rows, y: NDArray[Any]) -> Floats:
        return self._outputs(rows)[np.arange(len(y)), self._positions(y)]

    def _calibrate(self, tails: Floats, y: NDArray[Any]) -> None:
        positions, n_classes = self._positions(y), len(self.classes_)
        self._conformal_tails = [np.sort(tails[positions == at]) for at in range(n_classes)]

    def _read_target(self, y: Any) -> NDArray[Any]:
        labels = np.asarray(y)
        if labels.dtype.kind == "f" and np.isinf(labels).any():
            raise ValueError("the target holds an infinite value")
        is_missing = pd.isna(labels)
        if is_missing.any():
            position = np.argwhere(is_missing)[0, 0]
            row = y.index[position] if isinstance(y, pd.Series | pd.DataFrame) else position
            raise ValueError(f"the target is missing (NaN) in row {row}")
        labels = column_or_1d(labels, warn=True)
        if labels.dtype == object:  # such as booleans or whole numbers that once had gaps
            labels = pd.Series(labels, dtype=object).infer_objects().to_numpy()
        if labels.dtype == object and not all(isinstance(label, str) for label in labels):
            raise ValueError("Unknown label type: labels must be all text or all whole numbers")
        check_classification_targets(labels)
        return labels

    def _outputs(self, rows: Rows) -> Floats:
        probabilities = np.empty((len(rows), len(self.classes_)))
        for block, logits in self._predictor.blocks(rows):
            probabilities[block] = np.exp(logits.log_probabilities())
        return probabilities.clip(0, 1, out=probabilities)

    def _class_weights(self, codes: NDArray[np.intp], weights: Floats) -> Floats:
        if isinstance(given := self.recipe_.shape.class_weight, str):
            totals = np.bincount(codes, weights)
            return weights.sum() / len(totals) / np.where(totals > 0, totals, 1)
        names, by_label = self.classes_.tolist(), dict(given or ())
        strangers = [label for label in by_label if label not in names]
        if strangers and not all(name in by_label for name in names):
            raise ValueError(f"class_weight names {strangers[0]!r}, which is not among y's labels")
        return np.array([by_label.get(name, 1.0) for name in names], np.float64)

    def _signal(self, y: NDArray[Any], exposure: Floats | None) -> Floats:
        commonest = np.argsort(-self.class_prior_, kind="stable")
        commonest = commonest[: min(_MOST_SIGNALS, len(commonest) - (len(commonest) == 2))]
        return (self._positions(y)[:, None] == commonest).astype(np.float64)

    def _positions(self, y: NDArray[Any]) -> NDArray[np.intp]:
        positions = pd.Index(self.classes_).get_indexer(y)
        if (positions < 0).any():
            raise ValueError(f"the label {y[positions.argmin()]!r} is not among the training ones")
        return positions

    def _state(self) -> dict[str, Any]:
        classes = {"classes": self.classes_.tolist(), "classes_dtype": self.classes_.dtype.str}
        return super()._state() | classes

    def _restore(self, state: dict[str, Any]) -> None:
        self.classes_ = np.array(state["classes"], dtype=state["classes_dtype"])
        super()._restore(state)
