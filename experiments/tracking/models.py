"""Trained models as MLflow models, and the registry."""

import functools
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelStatus, Run
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from experiments import sources
from experiments.errors import PipelineError, unknown
from experiments.reporting.scores import collect_results
from experiments.study import Cell, Study
from experiments.tracking.store import KEY_TAG, connect, experiment_id

_SERVED = "experiments.tracking.served_model"


def log_model(client: MlflowClient, run: Run, study: Study, cell: Cell) -> None:
    """Log the cell's model with the code that it runs, so that it outlives later edits."""
    for model in _models_of(client, run):
        if model.status == LoggedModelStatus.READY:
            return
        client.delete_logged_model(model.model_id)
    modules = sources.used_modules(_SERVED, cell.method.partition(":")[0])
    # Created here, since MLflow's own way opens and closes the run, which would look finished.
    model = client.create_logged_model(
        run.info.experiment_id, f"{cell.dataset}-{cell.name}".replace(".", "_"), run.info.run_id
    )
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # An example would copy users' rows into the store, and have MLflow load every model.
        warnings.filterwarnings("ignore", ".*input example was not provided")
        mlflow.pyfunc.save_model(
            Path(folder, "model"),
            python_model=str(sources.source_file(_SERVED)),
            artifacts={"fit": str(study.folder("train", cell).resolve())},
            code_paths=sources.package_paths(modules),
            signature=_signature(cell),
            pip_requirements=sorted(filter(None, map(_pin, sources.libraries(modules)))),
            mlflow_model=mlflow.models.Model(run_id=run.info.run_id, model_id=model.model_id),
        )
        client.log_model_artifacts(model.model_id, str(Path(folder, "model")))
    client.log_outputs(run.info.run_id, [mlflow.entities.LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")


def register_best(study: Study, dataset: str, model_name: str | None = None) -> str:
    """Register a model under the data set's name, with the alias `best`. Test rows have no say."""
    results = {r.cells[0].name: r for r in collect_results(study) if r.cells[0].dataset == dataset}
    if model_name and model_name not in results:
        raise PipelineError(unknown("model", model_name, results))
    model_name = model_name or min(results, key=lambda name: results[name].validation_nll)
    result = results[model_name]
    with connect() as client:
        condition = f"tags.`{KEY_TAG}` = '{result.key}' and status = 'FINISHED'"
        runs = client.search_runs([experiment_id(client, study.name)], condition)
        models = _models_of(client, runs[0]) if runs else []
        if not models:
            raise PipelineError(f"MLflow has no model of {result}: run the report stage first")
        uri = f"models:/{models[0].model_id}"
        versions = client.search_model_versions(f"name = '{dataset}'")
        version = next((each for each in versions if each.source == uri), None)
        version = version or mlflow.register_model(uri, dataset)
        client.set_registered_model_alias(dataset, "best", version.version)
    return (
        f"models:/{dataset}@best is {model_name} "
        f"(version {version.version}, validation NLL {result.validation_nll:.3f})"
    )


def _models_of(client: MlflowClient, run: Run) -> list[LoggedModel]:
    condition = f"source_run_id = '{run.info.run_id}'"
    return client.search_logged_models([run.info.experiment_id], condition)


def _signature(cell: Cell) -> ModelSignature:
    """Whole numbers and dates take any type: MLflow would refuse 28.5 as `long`, 28 as `double`."""
    inputs = []
    for name, kind in cell.table.about["column_kinds"].items():
        values = cell.table.frame[name].dropna()
        is_float = kind == "numeric" and (values % 1).any()
        is_text = kind == "categorical" and not values.str.fullmatch(r"[-\d.]+|True|False").all()
        inputs.append(ColSpec("double" if is_float else "string" if is_text else AnyType(), name))
    if cell.table.task == "classification":
        classes = cell.table.problem(cell.split, cell.seed).classes
        outputs = [ColSpec("string", "prediction")]
        outputs += [ColSpec("double", f"probability_{label}") for label in classes]
    elif cell.table.task == "regression":
        outputs = [ColSpec("double", name) for name in ("mean", "std", "lower", "upper")]
    else:
        outputs = [ColSpec("double", "log_density")]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]))


@functools.cache
def _pin(library: str) -> str | None:
    """MLflow's own inference takes seconds a model, and pins builds that only exist locally."""
    name = "scikit-learn" if library == "sklearn" else library
    try:
        return f"{name}=={metadata.version(name).partition('+')[0]}"
    except metadata.PackageNotFoundError:
        return None
