"""LightGBM's quantile regression, conformalised (Romano, Patterson and Candès 2019)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import interpolate, special

from experiments.methods.base import Problem, Report, Rows
from experiments.methods.lightgbm_trees import LightGBM
from experiments.methods.normal_mixture import NormalMixture

_LEVELS = np.array([0.05, 0.2, 0.5, 0.8, 0.95])
_N_KERNELS = 20
_NARROWEST = 0.08  # of the usual half-width, where boosters for different levels meet or cross


class LightGBMQuantiles(LightGBM):
    """A booster for each of five levels, shifted until the validation rows meet that level.

    For a density, the quantiles are joined on the normal scale and smoothed by kernels.
    """

    tasks = ("regression",)

    def __init__(self, problem: Problem, patience: int = 30, **params: Any) -> None:
        super().__init__(problem, patience, **{"learning_rate": 0.08, "max_trees": 800} | params)

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        self._learn_levels(train.X)
        old, held = (self._part(rows, None) for rows in (train, validation))
        self.boosters = [
            self._boost(old, held, objective="quantile", alpha=level) for level in _LEVELS
        ]
        errors = validation.y - self._quantiles(validation.X)
        self.shifts = np.array(
            [np.quantile(*pair, method="weibull") for pair in zip(errors, _LEVELS, strict=True)]
        )
        self.smallest_sd = _NARROWEST * np.abs(errors[len(_LEVELS) // 2]).mean() + 1e-12

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        self.fit(train, validation, report)
        return self.nll(validation)

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        quantiles = np.sort(self._quantiles(X) + self.shifts[:, None], axis=0)
        at = interpolate.make_interp_spline(special.ndtri(_LEVELS), quantiles, k=1)
        middles = at(special.ndtri((np.arange(_N_KERNELS) + 0.5) / _N_KERNELS))
        # Kernels as wide as the gaps alone would follow every error of the five separate fits.
        gaps = np.gradient(middles, axis=0)
        usual = (quantiles[-2] - quantiles[1]) / 6
        sds = np.sqrt(gaps**2 + usual**2 + self.smallest_sd**2)
        return NormalMixture(middles, sds, self.problem)

    def _quantiles(self, X: pd.DataFrame) -> np.ndarray:
        inputs = self._inputs(X)
        return np.stack([booster.predict(inputs, num_threads=1) for booster in self.boosters])
