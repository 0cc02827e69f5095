"""Trained models as MLflow models, and the registry."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelStatus, Run
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from experiments.engine import sources
from experiments.engine.cache import write_json
from experiments.errors import PipelineError, unknown
from experiments.methods.normal_mixture import NormalMixture
from experiments.reporting.scores import Result, atoms_of, collect_results
from experiments.study import Cell, Study
from experiments.tracking import pages
from experiments.tracking.requests import Spellings, needs_text, spellings_of
from experiments.tracking.store import KEY_TAG, connect, follow_move, has_store
from priorflow.distributions.answers import ForeignDistribution, RowDensities, class_columns

_SERVED = "experiments.tracking.served_model"
_LISTED_COLUMNS = 40
# What a request may ask for beside its rows.
_PARAMETERS = [
    ParamSpec("level", "double", 0.9),
    ParamSpec("explain", "long", 0),
    ParamSpec("explain_output", "string", ""),
    ParamSpec("total", "boolean", False),
    ParamSpec("by", "string", ""),
    ParamSpec("explain_only", "string", ""),
    *(ParamSpec(name, "boolean", False) for name in ("sets", "per_class", "drift")),
]


def log_model(client: MlflowClient, run: Run, study: Study, cell: Cell) -> None:
    """Log the cell's model with the code that it runs, so that it outlives later edits."""
    for model in _models_of(client, run):
        if model.status == LoggedModelStatus.READY:
            return
        client.delete_logged_model(model.model_id)
    modules = sources.used_modules(_SERVED, cell.method.partition(":")[0])
    fit = study.record("train", cell) or {}
    libraries = sources.libraries(modules) - set(fit.get("libraries_for_fitting", ()))
    # Created here, since MLflow's own way opens and closes the run, which would look finished.
    model = client.create_logged_model(
        run.info.experiment_id, f"{cell.dataset}-{cell.name}".replace(".", "_"), run.info.run_id
    )
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # An example would copy users' rows into the store, and have MLflow load every model.
        warnings.filterwarnings("ignore", ".*input example was not provided")
        training = [cell.table.rows(cell.split, part).X for part in ("train", "validation")]
        column_kinds = cell.table.about["column_kinds"]
        spellings = spellings_of(pd.concat(training), column_kinds)
        write_json(Path(folder, "spellings.json"), spellings)
        mlflow.pyfunc.save_model(
            Path(folder, "model"),
            python_model=str(sources.source_file(_SERVED)),
            artifacts={
                "fit": str(study.folder("train", cell).resolve()),
                "spellings": str(Path(folder, "spellings.json")),
            },
            code_paths=sources.package_paths(modules),
            signature=_signature(cell, spellings),
            metadata={"column_kinds": column_kinds},
            # MLflow's own inference takes seconds a model, and pins builds that exist only here.
            pip_requirements=sources.requirements(libraries),
            mlflow_model=mlflow.models.Model(run_id=run.info.run_id, model_id=model.model_id),
        )
        client.log_model_artifacts(model.model_id, str(Path(folder, "model")))
    client.log_outputs(run.info.run_id, [mlflow.entities.LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")


def register_best(study: Study, dataset: str, model_name: str | None = None) -> str:
    """Register a model under the data set's name, with the alias `best`. Test rows have no say."""
    results = {r.cells[0].name: r for r in collect_results(study, dataset)}
    if model_name and model_name not in results:
        raise PipelineError(unknown("model", model_name, results))
    if not model_name and len({atoms_of(r.fits[0]) for r in results.values()}) > 1:
        raise PipelineError(
            f"only some models of {dataset} give values a probability of their own, so their NLLs "
            "do not compare: name one with --model"
        )
    model_name = model_name or min(results, key=lambda name: results[name].validation_nll)
    result = results[model_name]
    missing = PipelineError(f"MLflow has no model of {result}: run the report stage first")
    if not has_store():
        raise missing
    with connect() as client:
        experiment = client.get_experiment_by_name(study.name)
        condition = f"tags.`{KEY_TAG}` = '{result.key}' and status = 'FINISHED'"
        runs: Any = client.search_runs([experiment.experiment_id], condition) if experiment else []
        models = _models_of(client, runs[0]) if runs else []
        if not models:
            raise missing
        follow_move(client)
        uri = f"models:/{models[0].model_id}"
        versions = client.search_model_versions(f"name = '{dataset}'")
        version = next((each for each in versions if each.source == uri), None)
        version = version or mlflow.register_model(uri, dataset)
        if not version.description:
            client.update_model_version(dataset, version.version, _description(result))
        client.set_registered_model_alias(dataset, "best", version.version)
    return (
        f"models:/{dataset}@best is {model_name} "
        f"(version {version.version}, validation NLL {result.validation_nll:.3f})"
    )


def _description(result: Result) -> str:
    """It lists the input columns, which the signature does only where it must type them."""
    settings = ", ".join(f"{name}={value}" for name, value in result.fits[0]["params"].items())
    kinds = list(result.cells[0].table.about["column_kinds"].items())
    columns = ", ".join(f"{pages.as_code(name)} ({kind})" for name, kind in kinds[:_LISTED_COLUMNS])
    if len(kinds) > _LISTED_COLUMNS:
        columns += f", and {len(kinds) - _LISTED_COLUMNS} more, which the model's metadata lists"
    return (
        f"{result.cells[0].name}, with validation NLL {result.validation_nll:.3f} (lower is "
        f"better), fitted on split 0's training rows. Settings: "
        f"{pages.as_code(settings) if settings else 'the defaults'}."
        f"\n\n**Input columns:** {columns}."
    )


def _models_of(client: MlflowClient, run: Run) -> list[LoggedModel]:
    condition = f"source_run_id = '{run.info.run_id}'"
    return client.search_logged_models([run.info.experiment_id], condition)


def _signature(cell: Cell, spellings: Spellings) -> ModelSignature:
    """The model reads its own input, since no typed input takes every request.

    MLflow refuses 28 as a double in Python, and reads no CSV by the type "any". Inputs are typed
    only where its untyped reading of a CSV would merge two levels, such as 007 and 7.
    """
    inputs = [
        ColSpec("double" if kind == "numeric" else "string", name, required=False)
        for name, kind in cell.table.about["column_kinds"].items()
    ]
    if group := cell.table.about.get("roles", {}).get("group_by"):
        inputs.append(ColSpec("string", group, required=False))
    outputs = [
        ColSpec("double" if column.dtype.kind == "f" else "string", name)
        for name, column in _example_answer(cell).items()
    ]
    outputs.append(ColSpec("boolean", "unfamiliar", required=False))
    typed = Schema([*inputs]) if needs_text(spellings) else None
    return ModelSignature(typed, Schema([*outputs]), ParamSchema(_PARAMETERS))


def _example_answer(cell: Cell) -> pd.DataFrame:
    problem = cell.table.problem(cell.split, cell.seed)
    if problem.task == "classification":
        return class_columns(np.ones((1, len(problem.classes))), np.array(problem.classes))
    if problem.task == "regression":
        return ForeignDistribution(NormalMixture([0.0], [1.0], problem)).to_frame()
    return RowDensities(np.zeros(1)).to_frame()
