"""One run for each configuration of a data set and model, with its trials as children.

A run is tagged with the hash of what it is to compute, so whoever comes next finds it, and it is
marked finished last. So a finished one is skipped, an interrupted one is completed, and a missing
one is made again from the outputs. Trials live in an experiment of their own, where they do not
crowd the comparison.
"""

import functools
import math
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from experiments import settings
from experiments.engine import sources
from experiments.engine.cache import Record, digest
from experiments.reporting.scores import Result, atoms_of
from experiments.reporting.statistics import p_value
from experiments.reporting.summary import paired_differences
from experiments.study import Cell, Study
from experiments.tracking import pages, provenance
from experiments.tracking.models import log_model
from experiments.tracking.reports import log_report
from experiments.tracking.store import KEY_TAG, connect, experiment_id

_PLAN_TAG, _DRIVER_TAG = "priorflow.plan", "priorflow.driver"
_INHERITED_TAGS = ("mlflow.source.", "mlflow.user")
_STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
_CHARTED = [
    ("nll", "nll"),
    ("rmse", "rmse"),
    ("coverage_90", "within_90"),
    ("accuracy", "share_right"),
]
Point = tuple[str, float, int]


def log_progress(study: Study, finished: list[tuple[Cell, Record]]) -> None:
    """Open the runs of these trials and final fits, and log their curves."""
    by_model: dict[tuple[str, str], list[tuple[Cell, Record]]] = {}
    for cell, record in finished:
        by_model.setdefault((cell.dataset, cell.name), []).append((cell, record))
    with connect() as client:
        log = _Log(client, study)
        for place, records in by_model.items():
            run = log.open([cell for cell in study.cells if (cell.dataset, cell.name) == place])
            if run.info.status == "FINISHED":
                continue
            log.trials(run, [(cell, record) for cell, record in records if "trial" in record])
            for cell, record in records:
                if "trial" not in record and cell.split == 0:
                    log.batch(run, {}, _curves(record, "train_loss", "validation_loss"))


def sync(
    study: Study, results: list[Result], scores: pd.DataFrame, wait_for_figures: Callable[[], None]
) -> None:
    with connect() as client:
        log = _Log(client, study)
        done = _search(client, [log.main], "status = 'FINISHED'")
        keys = {run.data.tags.get(KEY_TAG) for run in done}
        begun = []
        for result in (result for result in results if result.key not in keys):
            run = log.open(result.cells, result.key)
            log.result(run, result)
            begun.append((run, result))
            print(f"report  logged {result} to MLflow", flush=True)
        wait_for_figures()
        for run, result in begun:
            client.log_artifacts(
                run.info.run_id, str(study.outputs / "report/figures" / str(result))
            )
            end = run.info.start_time + round(1000 * result.cpu_seconds)
            client.set_terminated(run.info.run_id, end_time=end)
        if study.config.reference:
            log.paired_tests(results, scores)
        log_report(client, study, digest([result.key for result in results]), log.checkout)
        # A run of this checkout that is still open was left by a killed process. Should its
        # process live after all, that opens it again.
        abandoned = f"status = 'RUNNING' and tags.`{_DRIVER_TAG}` = '{log.driver[_DRIVER_TAG]}'"
        for run in list(_search(client, [log.main, log.of_trials], abandoned)):
            client.set_terminated(run.info.run_id, "KILLED")
    print(f"report  MLflow has all {len(results)} runs, {len(begun)} of them new", flush=True)


class _Log:
    def __init__(self, client: MlflowClient, study: Study) -> None:
        self.client, self.study = client, study
        self.main = experiment_id(client, study.name, pages.STUDY_NOTE)
        self.of_trials = experiment_id(client, f"{study.name}-trials", pages.TRIALS_NOTE)
        self.driver = {_DRIVER_TAG: digest(socket.gethostname(), settings.checkout())}

    @functools.cached_property
    def checkout(self) -> provenance.Checkout:
        return provenance.Checkout()

    def open(self, cells: list[Cell], key: str | None = None) -> Run:
        """The run of these splits of one model. `key` is that of their results, once known."""
        client, cell, plan = self.client, cells[0], self.study.plan_key(cells)
        found = _search(client, [self.main], f"tags.`{_PLAN_TAG}` = '{plan}'")
        # On another CPU, the same plan may have ended in other results.
        run = next((r for r in found if key is None or r.data.tags.get(KEY_TAG, key) == key), None)
        if run is None:
            used, about = provenance.used_files(self.study, cell), cell.table.about
            tags = self.checkout.tags(self.study.params_file.name, used) | self.driver
            tags |= {_PLAN_TAG: plan, "data_sha256": about["sha256"]}
            tags |= {"data_credit": about["credit"]} if about["credit"] else {}
            run = client.create_run(self.main, tags=tags, run_name=f"{cell.dataset}/{cell.name}")
        elif run.info.status == "KILLED":
            client.update_run(run.info.run_id, "RUNNING")
        if "dataset" not in run.data.params:
            self._describe(run, cells)
        return run

    def result(self, run: Run, result: Result) -> None:
        """The parameters, the curves and the model are those of the first split."""
        cell, fit, scores = result.cells[0], result.fits[0], result.scores
        searched = zip(result.cells, result.searches, strict=False)
        self.trials(run, [(each, trial) for each, search in searched for trial in search["trials"]])
        params = _listed(fit.get("settings") or fit["params"], self._place(result.cells))
        if atoms := atoms_of(fit):
            params["nll_has_masses_at"] = atoms
        values = {
            **scores.mean().dropna().add_prefix("test_"),
            # The pages sort by name, so these names put the main scores first and the errors last.
            # Charts get a section for what precedes a slash, with only the runs that have it.
            **{f"_{cell.dataset}/{as_}": scores[n].mean() for n, as_ in _CHARTED if n in scores},
            "_test_nll": scores["nll"].mean(),
            **scores.sem().dropna().add_prefix("variation_standard_error_"),
            "validation_nll": result.validation_nll,
            "training_cpu_seconds": sum(each["cpu_seconds"] for each in result.fits)
            / len(result.fits),
        }
        points = [(name, value, 0) for name, value in values.items()]
        points += _curves(fit, "train_loss", "validation_loss")
        self.batch(run, params, points, {KEY_TAG: result.key})
        by_split = {
            f"split-{each.split}": {
                "params": fit["params"],
                "settings": fit.get("settings", {}),
                "test": evaluation["scores"],
            }
            for each, fit, evaluation in zip(
                result.cells, result.fits, result.evaluations, strict=True
            )
        }
        self.client.log_dict(run.info.run_id, by_split, "splits.json")
        log_model(self.client, run, self.study, cell)

    def paired_tests(self, results: list[Result], scores: pd.DataFrame) -> None:
        """Add to each run its difference from the reference, which may be newer than the run."""
        done = _search(self.client, [self.main], "status = 'FINISHED'")
        by_key = {run.data.tags.get(KEY_TAG): run for run in done}
        runs = {str(result): by_key[result.key] for result in results}
        for (dataset, reference, model), gap in paired_differences(scores, "nll").items():
            if (run := runs.get(f"{dataset}/{model}")) is None:
                continue
            values = {"nll_difference": gap.mean, "p_value": p_value(gap)}
            for name, value in values.items():
                key = f"versus_{reference}/{name}"
                if math.isfinite(value) and run.data.metrics.get(key) != value:
                    self.client.log_metric(run.info.run_id, key, value)

    def trials(self, parent: Run, trials: list[tuple[Cell, Record]]) -> None:
        if not trials:
            return
        of_parent = f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
        begun = {c.info.run_name: c for c in _search(self.client, [self.of_trials], of_parent)}
        shared = {k: v for k, v in parent.data.tags.items() if k.startswith(_INHERITED_TAGS)}
        shared |= self.driver | {"mlflow.parentRunId": parent.info.run_id}
        for cell, trial in trials:
            # The number leads, since a narrow column cuts a name's end off.
            name = f"trial-{trial['trial']} split-{cell.split} {cell.dataset}/{cell.name}"
            status = _STATUSES[trial["state"]]
            duration, child = round(1000 * trial["cpu_seconds"]), begun.get(name)
            if child is None:
                tags = shared | {
                    key: trial[key][:1000] for key in ("state", "error") if key in trial
                }
                start = int(1000 * time.time()) - duration
                child = self.client.create_run(self.of_trials, start, tags, name)
            if child.info.status != status or "trial" not in child.data.params:
                self._trial(child, cell, trial)
                self.client.set_terminated(
                    child.info.run_id, status, child.info.start_time + duration
                )

    def batch(
        self,
        run: Run,
        params: dict[str, Any],
        points: list[Point],
        tags: dict[str, str] | None = None,
    ) -> None:
        # With the run's own time stamp, logging a point again changes nothing.
        self.client.log_batch(
            run.info.run_id,
            [Metric(name, value, run.info.start_time, step) for name, value, step in points],
            [Param(name, str(value)) for name, value in params.items()],
            [RunTag(*pair) for pair in (tags or {}).items()],
        )

    def _describe(self, run: Run, cells: list[Cell]) -> None:
        client, study, cell, run_id = self.client, self.study, cells[0], run.info.run_id
        client.log_text(run_id, provenance.resolved_params(study, cell), "params.yaml")
        used = sources.libraries(provenance.used_modules(study, cell))
        client.log_text(run_id, "\n".join(sources.requirements(used)) + "\n", "requirements.txt")
        client.log_inputs(run_id, [provenance.dataset_input(study, cell)])
        note = pages.run_note(client, study, cell, run_id, self.of_trials)
        self.batch(run, self._place(cells), [], {pages.NOTE_TAG: note})

    def _place(self, cells: list[Cell]) -> dict[str, Any]:
        cell = cells[0]
        return {
            "dataset": cell.dataset,
            "model": cell.name,
            "task": cell.table.task,
            "method": cell.method,
            "splits": len(cells),
            "trials": cell.search.trials if cell.search else 0,
            "folds": cell.folds,
            **({"acquire": cell.model.acquire.rule} if cell.model.acquire else {}),
            "seed": cell.seed - cell.split,
        }

    def _trial(self, run: Run, cell: Cell, trial: Record) -> None:
        place = {"dataset": cell.dataset, "model": cell.name, "split": cell.split}
        fixed = cell.model.params | (cell.search.params if cell.search else {})
        settings = trial.get("settings", {}) | fixed | trial["params"]
        params = _listed(settings, place | {"trial": trial["trial"]})
        measured = trial.keys() & {"validation_nll", "cpu_seconds"}
        points: list[Point] = [(key, trial[key], 0) for key in measured]
        if cell.search and trial["state"] == "complete" and "fold_losses" in trial:
            sign = -1 if self.study.goal(cell.search.metric) == "highest" else 1
            points.append((pages.followed(cell.search), sign * trial["fold_losses"][-1], 0))
        points += [(f"by_table/{n}", v, 0) for n, v in trial.get("losses_by_table", {}).items()]
        self.batch(run, params, points + _curves(trial, "validation_loss"))


def _listed(settings: dict[str, Any], place: dict[str, Any]) -> dict[str, Any]:
    """A run's parameters. A keyword such as `model` makes way for the cell's own."""
    own = {f"params.{name}" if name in place else name: each for name, each in settings.items()}
    return own | place


def _curves(fit: Record, *names: str) -> list[Point]:
    points = ((name, check[name], check["step"]) for check in fit["history"] for name in names)
    return [point for point in points if math.isfinite(point[1])]


def _search(client: MlflowClient, experiments: list[str], condition: str = "") -> Iterator[Run]:
    page = client.search_runs(experiments, condition)
    yield from page
    while page.token:
        page = client.search_runs(experiments, condition, page_token=page.token)
        yield from page
