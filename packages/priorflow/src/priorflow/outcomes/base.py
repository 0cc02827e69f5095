"""The contract of a kind of numeric outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from priorflow.distributions.forecasts import Forecast
from priorflow.plain import Floats
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Sample
from priorflow.target.target import detect_grid_step


@dataclass(frozen=True)
class Observations:
    """The `sample`'s outcomes: each row's range from `low` to `high`, (N,), in the target's units.

    The rest is what the user said of them. `grid` and `atoms` may be `auto`.
    """

    sample: Sample
    low: Floats
    high: Floats
    support: tuple[float, float]
    grid: str | float | None
    atoms: str | Sequence[float] | None

    @property
    def is_censored(self) -> bool:
        return bool((self.low < self.high).any())

    def only(self, is_kept: Any) -> "Observations":
        return replace(
            self, sample=self.sample.only(is_kept), low=self.low[is_kept], high=self.high[is_kept]
        )

    def step_of(self, values: Floats) -> float | None:
        return detect_grid_step(values) if isinstance(self.grid, str) else self.grid


class Outcome:
    """Builds a forecast in the target's units from one or more stacks, each with a likelihood."""

    name: ClassVar[str]

    def suits(self, seen: Observations) -> bool:
        raise NotImplementedError

    def learn(self, learner: Learner, seen: Observations) -> Forecast:
        raise NotImplementedError

    def baseline(self, learner: Learner, seen: Observations) -> Forecast:
        """The forecast that ignores the features."""
        return self.learn(replace(learner, is_baseline=True, fits=[]), seen)
