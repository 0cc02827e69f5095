"""Several numbers at once, whose dependence a conditional flow learns."""

from collections.abc import Sequence

import numpy as np

from priorflow.distributions.joint import FlowForecast, JointForecast
from priorflow.likelihoods.amounts import JointAmounts
from priorflow.outcomes.balance import with_joint_totals
from priorflow.outcomes.base import Observations
from priorflow.stack.learner import Learner
from priorflow.target.observed import Observed
from priorflow.target.target import Target


def learn_jointly(
    learner: Learner, each: Sequence[Observations], names: Sequence[str] | None = None
) -> JointForecast:
    """`each` target's observations are exact, and of one sample."""
    sample, y = each[0].sample, np.column_stack([seen.low for seen in each])
    pairs = zip(each, y[sample.training].T, strict=True)
    targets = [Target.fit(own, seen.step_of(own), seen.support) for seen, own in pairs]
    examples = sample.examples(Observed.jointly(targets, y), JointAmounts(targets))
    predictor = with_joint_totals(learner.learn(sample, examples), targets, sample, y)
    return FlowForecast(predictor, targets)
