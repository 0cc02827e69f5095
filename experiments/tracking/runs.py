"""One run for each configuration of a data set and model, with its trials as children.

A run is tagged with the hash of its results and marked finished last. So a finished one is
skipped, an interrupted one is completed, and a missing one is made again from the outputs.
Trials live in an experiment of their own, where they do not crowd the comparison.
"""

import math
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from experiments import settings
from experiments.cache import Record, digest
from experiments.reporting.scores import Result, atoms_of
from experiments.study import Cell, Study
from experiments.tracking.models import log_model
from experiments.tracking.store import KEY_TAG, connect, experiment_id

_DRIVER_TAG = "priorflow.driver"
_STATUSES = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


def sync(study: Study, results: list[Result], wait_for_figures: Callable[[], None]) -> None:
    driver = {_DRIVER_TAG: digest(socket.gethostname(), settings.checkout())}
    with connect() as client:
        main, trials = (experiment_id(client, study.name + end) for end in ("", "-trials"))
        runs = {run.data.tags.get(KEY_TAG): run for run in _search(client, [main])}
        begun = []
        for result in results:
            run = runs.get(result.key)
            if run and run.info.status == "FINISHED":
                continue
            tags = _tags(result) | driver
            run = run or client.create_run(main, tags=tags, run_name=str(result))
            _log_trials(client, trials, run, result, driver)
            _log_result(client, run, study, result)
            begun.append((run.info.run_id, result))
            print(f"report  logged {result} to MLflow", flush=True)
        wait_for_figures()
        for run_id, result in begun:
            client.log_artifacts(run_id, str(study.outputs / "report/figures" / str(result)))
            client.set_terminated(run_id)
        # Under the lock, a run of this checkout that is still open was left by a killed process.
        abandoned = f"status = 'RUNNING' and tags.`{_DRIVER_TAG}` = '{driver[_DRIVER_TAG]}'"
        for run in list(_search(client, [main, trials], abandoned)):
            client.set_terminated(run.info.run_id, "KILLED")
    print(f"report  MLflow has all {len(results)} runs, {len(begun)} of them new", flush=True)


def _log_result(client: MlflowClient, run: Run, study: Study, result: Result) -> None:
    """The parameters, the curves and the model are those of the first split."""
    cell, fit, scores = result.cells[0], result.fits[0], result.scores
    params = fit["params"] | {
        "dataset": cell.dataset,
        "model": cell.name,
        "task": cell.table.task,
        "method": cell.method,
        "splits": len(result.cells),
        "trials": cell.search.trials if cell.search else 0,
        "seed": study.config.seed,
    }
    if atoms := atoms_of(fit):
        params["nll_has_masses_at"] = atoms
    values = {
        **scores.mean().add_prefix("test_"),
        **scores.sem().dropna().add_prefix("standard_error/"),
        "validation_nll": result.validation_nll,
        "fit_cpu_seconds": sum(each["cpu_seconds"] for each in result.fits) / len(result.fits),
    }
    points = [(name, value, 0) for name, value in values.items()]
    splits = zip(result.cells, scores["nll"], strict=True)
    points += [("by_split/nll", nll, each.split) for each, nll in splits]
    _log_batch(client, run, params, points + _curves(fit, "train_loss", "validation_loss"))
    by_split = {
        f"split-{each.split}": {"params": fit["params"], "test": evaluation["scores"]}
        for each, fit, evaluation in zip(result.cells, result.fits, result.evaluations, strict=True)
    }
    client.log_dict(run.info.run_id, by_split, "splits.json")
    log_model(client, run, study, cell)


def _log_trials(
    client: MlflowClient, experiment: str, parent: Run, result: Result, tags: dict[str, str]
) -> None:
    if not result.searches:
        return
    tags = tags | {"mlflow.parentRunId": parent.info.run_id}
    children = _search(client, [experiment], f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'")
    begun = {child.info.run_name: child for child in children}
    for cell, search in zip(result.cells, result.searches, strict=True):
        for trial in search["trials"]:
            name = f"{cell}/trial-{trial['trial']}"
            status = _STATUSES[trial["state"]]
            child = begun.get(name)
            if child is None:
                outcome = {key: trial[key][:1000] for key in ("state", "error") if key in trial}
                child = client.create_run(experiment, tags=tags | outcome, run_name=name)
            if child.info.status != status:
                _log_trial(client, child, cell, trial)
                client.set_terminated(child.info.run_id, status)


def _log_trial(client: MlflowClient, run: Run, cell: Cell, trial: Record) -> None:
    place = {"dataset": cell.dataset, "model": cell.name, "split": cell.split}
    fixed = cell.model.params | (cell.search.params if cell.search else {})
    params = fixed | trial["params"] | place | {"trial": trial["trial"]}
    points = [(key, trial[key], 0) for key in ("validation_nll", "cpu_seconds") if key in trial]
    _log_batch(client, run, params, points + _curves(trial, "validation_loss"))


def _curves(fit: Record, *names: str) -> list[tuple[str, float, int]]:
    points = ((name, check[name], check["step"]) for check in fit["history"] for name in names)
    return [point for point in points if math.isfinite(point[1])]


def _log_batch(
    client: MlflowClient, run: Run, params: dict[str, Any], points: list[tuple[str, float, int]]
) -> None:
    # With the run's own time stamp, logging a point again changes nothing.
    metrics = [Metric(name, value, run.info.start_time, step) for name, value, step in points]
    client.log_batch(run.info.run_id, metrics, [Param(k, str(v)) for k, v in params.items()])


def _tags(result: Result) -> dict[str, str]:
    about = result.cells[0].table.about
    tags = {
        KEY_TAG: result.key,
        "data_sha256": about["sha256"],
        "data_credit": about["credit"],
        "mlflow.source.git.commit": _git("rev-parse", "HEAD"),
        "git_has_changes": _git("status", "--porcelain", "-uno", "--", ":!dvc.lock") and "true",
        "dvc_experiment": os.environ.get("DVC_EXP_NAME", ""),
    }
    return {name: value for name, value in tags.items() if value}


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""


def _search(client: MlflowClient, experiments: list[str], condition: str = "") -> Iterator[Run]:
    page = client.search_runs(experiments, condition)
    yield from page
    while page.token:
        page = client.search_runs(experiments, condition, page_token=page.token)
        yield from page
