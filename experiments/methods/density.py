"""priorflow's `DensityEstimator`."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.methods.estimator import Estimator
from priorflow import DensityEstimator


class Density(Estimator):
    tasks = ("density",)

    def new_estimator(self) -> Any:
        return DensityEstimator()

    def score_samples(self, X: pd.DataFrame) -> np.ndarray:
        return self.estimator.score_samples(X)
