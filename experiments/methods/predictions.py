"""A method's answer, in the form that all tasks share."""

import numpy as np
import pandas as pd

from experiments.methods.base import Method
from priorflow.distributions.answers import ForeignDistribution, Prediction, RowDensities
from priorflow.distributions.classes import ClassPredictive


def prediction_of(method: Method, X: pd.DataFrame) -> Prediction:
    if method.problem.task == "regression":
        return ForeignDistribution(method.predict_dist(X))
    if method.problem.task == "density":
        return RowDensities(method.score_samples(X))
    if hasattr(method, "predict_classes"):
        return method.predict_classes(X)
    return ClassPredictive(method.predict_proba(X), np.array(method.problem.classes))
