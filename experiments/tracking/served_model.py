"""The model that MLflow loads and serves. MLflow copies this file, and runs it."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from experiments.fitting import load_method
from experiments.tracking.requests import read_request
from priorflow.distributions.answers import with_unfamiliar


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["fit"])
        self.method = load_method(
            json.loads((folder / "record.json").read_bytes()), folder / "model"
        )
        self.spellings = json.loads(Path(context.artifacts["spellings"]).read_bytes())

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        X = read_request(model_input, self.method.problem.column_kinds, self.spellings)
        answer = self.method.prediction(X).to_frame()
        if hasattr(self.method, "is_unfamiliar"):
            return with_unfamiliar(answer, self.method.is_unfamiliar(X))
        return answer


set_model(ServedModel())
