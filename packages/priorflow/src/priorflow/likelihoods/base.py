"""The contract of a likelihood. Members and the stack ask it, and never what the task is."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import HeldOut
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.errors import Errors, NoisePrior
from priorflow.plain import Floats, Indices, Plain
from priorflow.target.observed import Observed
from priorflow.target.target import Target

Answer = Floats | tuple[Floats, Floats]  # logits, or means alone or with their variances


class Validated(NamedTuple):
    """A member's out-of-fold `means` or logits, and their epistemic `variances`, (N, 2)."""

    means: Floats
    variances: Floats
    held_out: HeldOut
    are_related: bool  # whether the held rows were of other groups, or later


class Likelihood(Plain):
    """How outcomes depend on a row's scores. The defaults suit one real number.

    A member learns scores, such as a mean, logits or a log-rate. The likelihood gives it their
    loss and derivatives, and turns its out-of-fold errors into whole distributions.
    """

    head: ClassVar[str]  # of the networks: `density`, `classes` or `rates`
    is_weak: ClassVar[bool] = False  # whether a row says much less than an exact number would
    is_censored: ClassVar[bool] = False
    is_rate: ClassVar[bool] = False
    can_drift: ClassVar[bool] = False  # whether its scores may follow a trend in time
    has_noise: ClassVar[bool] = True  # whether a linear model must find a variance as well

    @property
    def n_classes(self) -> int:
        return 0

    @property
    def n_scores(self) -> int:
        """How many scores a row needs."""
        return 1

    @property
    def scale(self) -> Target | None:
        """The map to the scores' scale, if the outcome is one number."""
        return None

    def labels(self, observed: Observed) -> Any:
        """(N,): one value to stand for each outcome."""
        return observed.middle

    def columns(self, observed: Observed) -> Floats:
        """(N, K): the outcomes as something to regress on. The last `n_scores` say it all."""
        return observed.middle[:, None]

    def marginal(self, observed: Observed, weights: Floats) -> Predictor:
        """The model that ignores the features."""
        raise NotImplementedError

    def on_scale(
        self, choose: Callable[[Target], Target], observed: Observed
    ) -> tuple[Self, Observed]:
        """For a member that would `choose` another scale to learn on."""
        return self, observed

    # For splitting rows

    def strata(self, observed: Observed) -> Indices | None:
        """(N,): what every fold should have its share of."""
        return None

    def event_share(self, observed: Observed, weights: Floats) -> float:
        """What a held row is worth. It is under 1 where most rows show no event."""
        return 1.0

    def bounds_scores(self, observed: Observed) -> bool:
        """Whether these outcomes can tell a high score from one that is far too high."""
        return True

    # For linear models and trees

    def start(self, y: Floats, weights: Floats) -> tuple[float, float]:
        """The score of a linear model that ignores the features, and its noise's variance."""
        raise NotImplementedError

    def derivatives(
        self, scores: Floats, y: Floats, noise: float, observed: Observed
    ) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient in the `scores`, and minus its curvature, times `noise`."""
        raise NotImplementedError

    def losses(self, scores: Floats, y: Floats) -> Floats | None:
        """Each row's NLL, but for a constant, if Newton's steps need it for a line search."""
        return None

    def largest_step(self, moves: Floats) -> float:
        """The share of a Newton step to take, which would move the rows' scores so."""
        return 1 / max(1.0, np.sqrt(np.mean(moves**2)) / 2) if self.is_weak else 1.0

    def from_normal_scores(self, means: Floats, variances: Floats) -> Answer:
        """A member's answer, from scores that are normal: (N, n_scores) each."""
        raise NotImplementedError

    def tree_options(self) -> dict[str, Any]:
        """LightGBM's objective, and what goes with it. With `none`, trees follow `derivatives`."""
        return {"objective": "none"}

    def tree_start(self, observed: Observed, weights: Floats) -> tuple[Floats, Floats]:
        """What boosting starts from: as `from_boosted` takes it, and as LightGBM's scores."""
        raise NotImplementedError

    def from_boosted(self, start: Floats, scores: Floats) -> Floats:
        return start + scores

    def deviances(self, answers: Floats, observed: Observed) -> Floats:
        """(N,): the losses of means or logits, by which boosting stops."""
        raise NotImplementedError

    # For the stack

    def fit_errors(self, validated: Validated, factors: Floats, prior: NoisePrior) -> Errors:
        """What makes distributions of a member's answers. `factors`, (N,), scale the noise."""
        raise NotImplementedError

    def bias(self, pooled: Components, held_out: HeldOut) -> Floats | None:
        """What to add to the pooled scores, if anything."""
        return None

    def usual_variance(self, answers: Components) -> float:
        """How far a score may be off on a kind of day that training never showed."""
        raise NotImplementedError

    # For rows in time order

    def detrended(self, observed: Observed, trend: Floats) -> Observed:
        """The outcomes less a `trend` in their scores, (N,)."""
        raise NotImplementedError

    def to_scores(self, answer: Answer) -> Floats:
        return answer[0] if isinstance(answer, tuple) else answer

    def drift_unit(self, residuals: Floats) -> float:
        """The variance of the scores against which a drift is measured."""
        return float((residuals**2).mean())
