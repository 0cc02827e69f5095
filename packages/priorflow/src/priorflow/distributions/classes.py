"""The predictive distribution of a class label."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from priorflow.plain import Floats


class ClassPredictive:
    """N distributions over `classes`, (C,), with the `probabilities`, (N, C)."""

    def __init__(self, probabilities: Floats, classes: NDArray[Any]) -> None:
        self.probabilities, self.classes = probabilities, classes

    def __len__(self) -> int:
        return len(self.probabilities)

    @property
    def mode(self) -> NDArray[Any]:
        """The most probable labels, (N,)."""
        return self.classes[self.probabilities.argmax(1)]

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log-probability, (N,), of the labels `y`, (N,): −inf for one that is no class."""
        labels = np.asarray(y)
        if labels.shape != (len(self),):
            raise ValueError(f"expected {len(self)} labels, one a row; got shape {labels.shape}")
        positions = pd.Index(self.classes).get_indexer(labels)
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities[np.arange(len(self)), positions] * (positions >= 0))
