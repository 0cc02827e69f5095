"""Seeded tables of known truth, as untidy as the ones that users bring."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from priorflow import censored
from priorflow.plain import Floats

N_FRESH_ROWS = 3000
_SITE_SHARES, _SITE_EFFECTS = [0.4, 0.4, 0.2], np.array([-0.3, 0.3, 0.0])
_SHARE_WITH_AN_EVENT = 0.2


class Truth(NamedTuple):
    """What decides each row's outcome: a `signal` of about unit size, and the columns."""

    signal: Floats
    is_noisy_site: Floats
    exposure: Floats


class ZeroInflated:
    """Zero, or with the probability `chance` one of the `amounts`."""

    def __init__(self, chance: Floats, amounts: Any) -> None:
        self.chance, self.amounts = chance, amounts

    def mean(self) -> Floats:
        return self.chance * self.amounts.mean()

    def rvs(self, random_state: np.random.Generator) -> Floats:
        is_some = random_state.random(len(self.chance)) < self.chance
        return is_some * self.amounts.rvs(random_state=random_state)


# Each row's true distribution.
OUTCOMES: dict[str, Callable[[Truth], Any]] = {
    "normal": lambda t: stats.norm(t.signal, 0.7),
    "heavy_tails": lambda t: stats.t(3, t.signal, 0.5),
    "noisy_site": lambda t: stats.norm(t.signal, 0.3 + 1.2 * t.is_noisy_site),
    "lognormal": lambda t: stats.lognorm(0.6, scale=np.exp(0.7 * t.signal)),
    "gamma": lambda t: stats.gamma(1.5, scale=np.exp(0.5 * t.signal)),
    "share": lambda t: stats.beta(5 * expit(t.signal - 1), 5 * expit(1 - t.signal)),
    "zero_one": lambda t: stats.bernoulli(expit(t.signal - 1.7)),
    "small_counts": lambda t: stats.poisson(0.17 * np.exp(0.6 * t.signal)),
    "ratings": lambda t: stats.binom(4, expit(t.signal + 1), loc=1),
    "zeros": lambda t: ZeroInflated(
        expit(t.signal - 0.5), stats.gamma(2, scale=np.exp(0.3 * t.signal))
    ),
    "events": lambda t: stats.poisson(0.1 * t.exposure * np.exp(0.5 * t.signal)),
    "trials": lambda t: stats.binom(t.exposure.astype(int), expit(0.5 * t.signal + 1.7)),
    "early_end": lambda t: stats.expon(scale=np.exp(0.4 * t.signal)),
    "classes": lambda t: stats.bernoulli(expit(t.signal - 1.2)),
}
_WITH_EXPOSURE = ("events", "trials")
FLAWS = ("none", "repeats", "resampled", "gaps", "one_gap", "weights", "heavy_weights")


class Rows(NamedTuple):
    X: pd.DataFrame
    y: Any
    means: Floats


@dataclass(frozen=True)
class Scenario:
    """One of the `OUTCOMES`, with `n_rows` independent training rows and one of the `FLAWS`."""

    outcome: str
    n_rows: int
    flaw: str = "none"
    seed: int = 0

    @property
    def keywords(self) -> dict[str, Any]:
        """What a user would tell the estimator."""
        if self.outcome == "early_end":
            return {"support": (0, None)}
        return {"exposure": "booked"} if self.outcome in _WITH_EXPOSURE else {}

    def draw(self) -> tuple[Rows, Floats | None, Rows]:
        """The training rows, their weights, and fresh rows."""
        names = [list(OUTCOMES).index(self.outcome), FLAWS.index(self.flaw)]
        rng = np.random.default_rng([self.seed, self.n_rows, *names])
        (X, y, means), fresh = self._rows(self.n_rows, rng), self._rows(N_FRESH_ROWS, rng)
        if self.outcome == "early_end":
            end = np.quantile(y, _SHARE_WITH_AN_EVENT)
            y = censored(np.minimum(y, end), np.where(y <= end, y, np.inf))
        if self.flaw in ("gaps", "one_gap"):
            n_gaps = 1 if self.flaw == "one_gap" else self.n_rows // 5
            X.loc[: n_gaps - 1, "x0"] = np.nan
            fresh.X.loc[: N_FRESH_ROWS // 5 - 1, "x0"] = np.nan
        order = self._order(rng)
        training = Rows(X.iloc[order].reset_index(drop=True), y[order], means[order])
        return training, self._weights(rng), fresh

    def _rows(self, n_rows: int, rng: np.random.Generator) -> Rows:
        X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["x0", "x1", "x2"])
        site, exposure = rng.choice(3, n_rows, p=_SITE_SHARES), rng.integers(2, 40, n_rows)
        signal = (0.8 * X["x0"] + 0.6 * np.sin(1.5 * X["x1"])).to_numpy() + _SITE_EFFECTS[site]
        X["site"] = np.array(["a", "b", "c"])[site]
        if self.outcome in _WITH_EXPOSURE:
            X["booked"] = exposure
        truth = OUTCOMES[self.outcome](Truth(signal, (site == 2) * 1.0, exposure.astype(float)))
        return Rows(X, truth.rvs(random_state=rng), truth.mean())

    def _order(self, rng: np.random.Generator) -> Any:
        if self.flaw == "repeats":
            return rng.permutation(np.arange(self.n_rows).repeat(rng.integers(4, 6, self.n_rows)))
        if self.flaw == "resampled":
            return rng.integers(self.n_rows, size=3 * self.n_rows)
        return np.arange(self.n_rows)

    def _weights(self, rng: np.random.Generator) -> Floats | None:
        if self.flaw == "heavy_weights":
            return np.where(np.arange(self.n_rows) < self.n_rows // 100, 300.0, 1.0)
        return rng.lognormal(0, 1, self.n_rows) if self.flaw == "weights" else None
