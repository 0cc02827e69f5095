"""From a prior and a model to a checked posterior.

`infer` takes a likelihood, `calibrate` a slow simulator with Gaussian noise, and `amortize`
simulations alone. All work on the CPU, and give float64 draws.
"""

from flows.inference.amortized import AmortizedPosterior, amortize
from flows.inference.calibration import calibrate
from flows.inference.diagnostics import InferenceWarning
from flows.inference.families import Flat, Ordered, Truncated
from flows.inference.likelihood import infer
from flows.inference.posterior import Posterior

__all__ = [
    "AmortizedPosterior",
    "Flat",
    "InferenceWarning",
    "Ordered",
    "Posterior",
    "Truncated",
    "amortize",
    "calibrate",
    "infer",
]
