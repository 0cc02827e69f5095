"""From a prior and a model to a checked posterior."""

from flows.inference.diagnostics import InferenceWarning
from flows.inference.likelihood import infer
from flows.inference.posterior import Posterior

__all__ = ["InferenceWarning", "Posterior", "infer"]
