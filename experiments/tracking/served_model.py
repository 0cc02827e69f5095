"""The model that MLflow loads and serves. MLflow copies this file, and runs it."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import PythonModel, PythonModelContext

from experiments.fitting import load_method
from experiments.tracking.answering import answer


class BadRequest(MlflowException, ValueError):
    """MLflow's server passes on the message of its own errors only."""


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["fit"])
        self.method = load_method(
            json.loads((folder / "record.json").read_bytes()), folder / "model"
        )
        self.spellings = json.loads(Path(context.artifacts["spellings"]).read_bytes())

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        try:
            return answer(self.method, model_input, self.spellings, **(params or {}))
        except ValueError as error:
            raise BadRequest(str(error), BAD_REQUEST) from error


set_model(ServedModel())
