"""The predictive distribution of a class label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from priorflow import metrics
from priorflow.distributions.answers import class_columns
from priorflow.distributions.checks import row_positions
from priorflow.plain import Floats


class ClassPredictive:
    """N distributions over `classes`, (C,), with the `probabilities`, (N, C)."""

    def __init__(self, probabilities: Floats, classes: NDArray[Any]) -> None:
        self.probabilities, self.classes = probabilities, classes

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Any) -> "ClassPredictive":
        """The distributions of some rows: by slice, mask or positions."""
        return ClassPredictive(self.probabilities[row_positions(len(self), rows)], self.classes)

    @property
    def mode(self) -> NDArray[Any]:
        """The most probable labels, (N,)."""
        return self.classes[self.probabilities.argmax(1)]

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log-probability, (N,), of the labels `y`, (N,): −inf for one that is no class."""
        labels = np.asarray(y)
        if labels.shape != (len(self),):
            raise ValueError(f"expected {len(self)} labels, one a row; got shape {labels.shape}")
        return metrics.class_log_probs(self.probabilities, labels, self.classes)

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> NDArray[Any]:
        """Labels drawn for each row, (n_samples, N).

        >>> ClassPredictive(np.array([[0.0, 1.0]]), np.array(["no", "yes"])).sample(2).tolist()
        [['yes'], ['yes']]
        """
        bounds = self.probabilities.cumsum(axis=1)[:, :-1]
        uniform = np.random.default_rng(random_state).random((n_samples, len(self), 1))
        return self.classes[np.array([(each > bounds).sum(axis=1) for each in uniform], int)]

    def to_frame(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """`prediction`, and `probability_<class>` for each class.

        Classes have no intervals or quantiles: the arguments let a caller treat all tasks alike.

        >>> dist = ClassPredictive(np.array([[0.8, 0.2]]), np.array(["no", "yes"]))
        >>> dist.to_frame().to_dict("records"), dist.scores(["no"])["accuracy"]
        ([{'prediction': 'no', 'probability_no': 0.8, 'probability_yes': 0.2}], 1.0)
        """
        return class_columns(self.probabilities, self.classes)

    def scores(self, y: ArrayLike) -> dict[str, float]:
        """`metrics.classification_scores` against the labels `y`, (N,)."""
        return metrics.classification_scores(self.probabilities, y, self.classes)
