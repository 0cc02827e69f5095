"""Honest predictive distributions for tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from priorflow.optional import needing_torch

if TYPE_CHECKING:
    from priorflow.estimators.classifier import Classifier
    from priorflow.estimators.density import DensityEstimator
    from priorflow.estimators.regressor import Regressor
    from priorflow.storage.model_file import load
    from priorflow.target.censoring import censored

__all__ = ["Classifier", "DensityEstimator", "Regressor", "censored", "load"]

# Imported on first use: torch takes seconds to load, and `priorflow --help` should not.
_HOMES = {
    "Classifier": "priorflow.estimators.classifier",
    "DensityEstimator": "priorflow.estimators.density",
    "Regressor": "priorflow.estimators.regressor",
    "censored": "priorflow.target.censoring",
    "load": "priorflow.storage.model_file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'priorflow' has no attribute {name!r}")
    with needing_torch(name):
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
