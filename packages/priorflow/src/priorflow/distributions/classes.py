"""The predictive distribution of a class label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from priorflow import metrics
from priorflow.distributions.answers import class_columns
from priorflow.distributions.checks import checked_generator, checked_levels, row_positions
from priorflow.distributions.conformal import conformal_tail
from priorflow.plain import Floats


class ClassPredictive:
    """N distributions over `classes`, (C,), with the `probabilities`, (N, C).

    `costs`, (actual, decided), steer the `decision`. `calibration` holds, for each class, the
    probabilities that it got in its own calibration rows, which give `sets` their guarantee.
    """

    def __init__(
        self,
        probabilities: Floats,
        classes: NDArray[Any],
        costs: Floats | None = None,
        calibration: Sequence[Floats] | None = None,
    ) -> None:
        self.probabilities, self.classes = probabilities, classes
        self.costs, self.calibration = costs, calibration

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Any) -> "ClassPredictive":
        """The distributions of some rows: by slice, mask or positions."""
        picked = self.probabilities[row_positions(len(self), rows)]
        return ClassPredictive(picked, self.classes, self.costs, self.calibration)

    @property
    def mode(self) -> NDArray[Any]:
        """The most probable labels, (N,)."""
        return self.classes[self.probabilities.argmax(1)]

    @property
    def decision(self) -> NDArray[Any]:
        """The labels of least expected cost, (N,). Without `costs` they are the most probable."""
        if self.costs is None:
            return self.mode
        return self.classes[(self.probabilities @ self.costs).argmin(1)]

    def sets(self, level: float = 0.9, *, per_class: bool = False) -> NDArray[np.bool_]:
        """(N, C): classes that hold the true one in at least `level` of the rows.

        With a `calibration` that is a guarantee (Sadinle et al. 2019), which `per_class` gives for
        the rows of each class. Without one, a set is the fewest classes whose probabilities add up
        to `level`. No set is empty: each holds its row's most probable class.

        >>> ClassPredictive(np.array([[0.7, 0.05, 0.25]]), np.arange(3)).sets(0.9).tolist()
        [[True, False, True]]
        """
        level, probabilities = float(checked_levels(level)), self.probabilities
        if self.calibration is not None:
            groups = self.calibration if per_class else [np.concatenate(self.calibration)]
            # A hair less, so that a row like the calibration row at the very edge is covered.
            least = np.array([conformal_tail(own, level) for own in groups]) * (1 - 1e-9)
            return probabilities >= np.minimum(least, probabilities.max(1, keepdims=True))
        if per_class:
            raise ValueError("sets for each class need rows to calibrate on: conformalize first")
        order = np.argsort(-probabilities, kind="stable")
        ranked = np.take_along_axis(probabilities, order, 1)
        is_needed = ranked.cumsum(1) - ranked < max(level * (1 - 1e-12), 1e-12)
        return np.take_along_axis(is_needed | (level == 1), order.argsort(), 1)

    def row_costs(self, y: ArrayLike) -> Floats:
        """What the `decision` costs, (N,), if the classes are `y`. By default an error costs 1."""
        costs = 1 - np.eye(len(self.classes)) if self.costs is None else self.costs
        position_of = pd.Index(self.classes).get_indexer
        actual, decided = position_of(self._labels(y)), position_of(self.decision)
        return np.where(actual < 0, costs.max(), costs[actual, decided])

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log-probability, (N,), of the labels `y`, (N,): −inf for one that is no class."""
        return metrics.class_log_probs(self.probabilities, self._labels(y), self.classes)

    def _labels(self, y: ArrayLike) -> NDArray[Any]:
        labels = np.asarray(y)
        if labels.shape != (len(self),):
            raise ValueError(f"expected {len(self)} labels, one a row; got shape {labels.shape}")
        return labels

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> NDArray[Any]:
        """Labels drawn for each row, (n_samples, N).

        >>> ClassPredictive(np.array([[0.0, 1.0]]), np.array(["no", "yes"])).sample(2).tolist()
        [['yes'], ['yes']]
        """
        bounds = self.probabilities.cumsum(axis=1)[:, :-1]
        uniform = checked_generator(n_samples, random_state).random((n_samples, len(self), 1))
        positions = np.array([(each > bounds).sum(axis=1) for each in uniform], int)
        return self.classes[positions.reshape(n_samples, len(self))]

    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """`prediction`, which is the `decision`, and `probability_<class>` for each class.

        A calibrated model adds `in_set_<class>`, for its `sets` of that `level`. Classes have no
        quantiles: the argument lets a caller treat all tasks alike.

        >>> dist = ClassPredictive(np.array([[0.8, 0.2]]), np.array(["no", "yes"]))
        >>> dist.to_frame().to_dict("records"), dist.scores(["no"])["accuracy"]
        ([{'prediction': 'no', 'probability_no': 0.8, 'probability_yes': 0.2}], 1.0)
        """
        frame = class_columns(self.probabilities, self.classes).assign(prediction=self.decision)
        return frame if self.calibration is None else frame.join(self.set_columns(level))

    def set_columns(self, level: float = 0.9, *, per_class: bool = False) -> pd.DataFrame:
        """The `sets`, as a column `in_set_<class>` for each class."""
        names = [f"in_set_{label}" for label in self.classes]
        return pd.DataFrame(self.sets(level, per_class=per_class), columns=names)

    def scores(self, y: ArrayLike) -> dict[str, float]:
        """`metrics.classification_scores` against the labels `y`, (N,).

        `costs` add the mean `cost`, and a `calibration` the 90% sets' coverage and mean size.
        """
        scores = metrics.classification_scores(self.probabilities, y, self.classes)
        if self.costs is not None:
            scores["cost"] = float(self.row_costs(y).mean())
        if self.calibration is not None:
            sets = self.sets(0.9)
            is_covered = metrics.class_log_probs(sets, y, self.classes) == 0
            scores |= {"set_coverage_90": float(is_covered.mean())}
            scores |= {"set_size_90": float(sets.sum(1).mean())}
        return scores
