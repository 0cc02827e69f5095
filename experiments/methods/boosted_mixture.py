"""Boosted trees for every parameter of a mixture of normals, as in LightGBMLSS (März 2023)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from experiments.methods.base import Problem, Report, Rows
from experiments.methods.lightgbm_trees import LightGBM, Part
from experiments.methods.normal_mixture import NormalMixture

_SMALLEST_SD = 1e-3  # of the target's
_LARGEST_STEP = 1.0


class BoostedMixture(LightGBM):
    """Each round is a step of Fisher scoring. The sds learn at `sd_rate` of the means' rate."""

    tasks = ("regression",)

    def __init__(
        self,
        problem: Problem,
        components: int = 2,
        sd_rate: float = 0.5,
        patience: int = 20,
        **params: Any,
    ) -> None:
        defaults = {"learning_rate": 0.08, "max_trees": 500, "max_delta_step": _LARGEST_STEP}
        super().__init__(problem, patience, **defaults | params)
        self.components, self.sd_rate = components, sd_rate

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        self._learn_levels(train.X)
        self.shift, self.scale = train.y.mean(), train.y.std() or 1.0
        y, held_y = ((rows.y - self.shift) / self.scale for rows in (train, validation))
        ranks = np.arange(self.components)
        # Components that started alike would stay alike.
        means = 0.3 * np.quantile(y, (ranks + 0.5) / self.components)
        self.start = np.concatenate([0.0 * ranks, means, 0.4 * (ranks - ranks.mean())])

        def nll(outputs: np.ndarray, _: Any) -> tuple[str, float, bool]:
            return "nll", -special.logsumexp(self._log_joint(outputs, held_y), axis=0).mean(), False

        booster = self._boost(
            Part(self._inputs(train.X), y),
            Part(self._inputs(validation.X), held_y),
            score=nll,
            objective=lambda outputs, _: self.slopes_and_information(outputs, y),
            num_class=len(self.start),
            metric="None",
        )
        booster.params.pop("objective", None)  # a function, which cannot be saved
        self.boosters = [booster]

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        self.fit(train, validation, report)
        return self.nll(validation)

    def predict_dist(self, X: pd.DataFrame) -> NormalMixture:
        outputs = self.boosters[0].predict(self._inputs(X), raw_score=True, num_threads=1)
        log_shares, means, sds = self._parameters(np.asarray(outputs))
        return NormalMixture(
            self.shift + self.scale * means, self.scale * sds, self.problem, np.exp(log_shares)
        )

    def slopes_and_information(
        self, outputs: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The NLL's slope in each output, and what a step divides it by: (N, 3 · components)."""
        log_shares, means, sds = self._parameters(outputs)
        shares, z = np.exp(log_shares), (y - means) / sds
        owned = special.softmax(self._log_joint(outputs, y), axis=0)
        slopes = [shares - owned, -owned * z / sds, owned * (1 - z**2)]
        information = [
            2 * shares * (1 - shares) / self.sd_rate,
            owned / sds**2,
            2 * owned / self.sd_rate,
        ]
        return np.vstack(slopes).T, np.vstack(information).T + 1e-6

    def _parameters(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Log-shares, means and sds, each (components, N)."""
        logits, means, log_sds = np.split(np.ascontiguousarray((outputs + self.start).T), 3)
        return special.log_softmax(logits, axis=0), means, np.maximum(np.exp(log_sds), _SMALLEST_SD)

    def _log_joint(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        log_shares, means, sds = self._parameters(outputs)
        return log_shares - ((y - means) / sds) ** 2 / 2 - np.log(sds)
