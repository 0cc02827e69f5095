"""Class labels, which may also be the kinds of a number's value, such as zero or not."""

from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.classes import Classes, class_shares
from priorflow.likelihoods.weights import as_evidence
from priorflow.outcomes.balance import Ledger, with_base_rates
from priorflow.plain import Indices
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Sample
from priorflow.target.observed import Observed


def learn_classes(
    learner: Learner, sample: Sample, labels: Indices, n_classes: int, *, of_events: bool = False
) -> Predictor:
    """`labels`, (N,), are the classes' positions."""
    weights = as_evidence(sample.weights[sample.training])
    likelihood = Classes(class_shares(labels[sample.training], weights, n_classes))
    examples = sample.examples(Observed.exactly(labels), likelihood)
    predictor = learner.learn(sample, examples, of_events=of_events)
    return with_base_rates(predictor, Ledger.of(sample, labels), labels)
