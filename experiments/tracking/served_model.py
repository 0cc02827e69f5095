"""The model that MLflow loads and serves. MLflow copies this file, and runs it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from experiments.fitting import load_method
from experiments.methods.columns import conform


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["fit"])
        self.method = load_method(
            json.loads((folder / "record.json").read_bytes()), folder / "model"
        )

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        problem = self.method.problem
        X = conform(model_input, problem.column_kinds)
        if problem.task == "regression":
            dist = self.method.predict_dist(X)
            lower, upper = dist.interval(0.9)
            return pd.DataFrame(
                {"mean": dist.mean, "std": dist.std, "lower": lower, "upper": upper}
            )
        if problem.task == "density":
            return pd.DataFrame({"log_density": self.method.score_samples(X)})
        probabilities = self.method.predict_proba(X)
        answer = pd.DataFrame(probabilities, columns=problem.classes).add_prefix("probability_")
        answer.insert(0, "prediction", np.array(problem.classes)[probabilities.argmax(axis=1)])
        return answer


set_model(ServedModel())
