"""What MLflow's pages show of the runs: their descriptions, and the saved comparison."""

import json
import re
import time

from mlflow import MlflowClient

from experiments.config import Search
from experiments.study import Cell, Study

NOTE_TAG = "mlflow.note.content"
STUDY_NOTE = (
    "Lower `test_nll` is better, within one data set. A run is one model on all its splits."
)
TRIALS_NOTE = (
    "Lower `validation_nll` is better. Pruned trials have the status Killed, and no score."
)
_VIEW = "comparison"
_SCORES = [f"test_{name}" for name in ("nll", "coverage_90", "crps", "rmse", "accuracy")]
_FIGURES = ("effects.png", "sample_sizes.png", "regret.png", "comparison.png")
_LINK = "[The latest findings and figures]"
_LONGEST_NOTE = 4000  # some stores keep no more than 5,000 characters of a tag


def as_code(text: str) -> str:
    """Markdown that shows a user's text as it is.

    >>> as_code("a *b* `c`")
    "`a *b* 'c'`"
    """
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def followed(search: Search) -> str:
    """The trials' metric that the search follows."""
    return f"validation_{search.metric}" + "_error" * ("coverage_90" in search.metric)


def report_note(reports: str, run_id: str, findings: str, figures: list[str]) -> str:
    """It links to the figures, since MLflow would widen the page to fit them."""
    if len(findings) > _LONGEST_NOTE:
        findings = findings[:_LONGEST_NOTE].rpartition("\n")[0] + "\n\n`findings.md` has the rest."
    page = f"#/experiments/{reports}/runs/{run_id}/artifacts"
    shown = ", ".join(f"[{name}]({page}/{name})" for name in _FIGURES if name in figures)
    rest = "Among its artifacts, `summary.md` has every score, and `tables` has them as LaTeX."
    return f"The figures: {shown}. {rest}\n\n{findings}".strip()


def link_report(client: MlflowClient, experiment: str, reports: str, run_id: str) -> None:
    """Start the experiment's description with a link to the report. The rest may be a user's."""
    note = client.get_experiment(experiment).tags.get(NOTE_TAG, "")
    rest = re.sub(rf"^{re.escape(_LINK)}\(.*?\)\. ", "", note)
    linked = f"{_LINK}(#/experiments/{reports}/runs/{run_id}). {rest}"
    if linked != note:
        client.set_experiment_tag(experiment, NOTE_TAG, linked)


def run_note(
    client: MlflowClient, study: Study, cell: Cell, run_id: str, trials_experiment: str
) -> str:
    """A searched run's description links to a view of its trials, which this saves."""
    lines = [
        "Lower `test_nll` is better. Scores are means over the splits; the parameters, curves and "
        "model are **split 0's**, and `splits.json` has every split's. The duration is the CPU "
        "time of all its trials and fits. `python -m experiments run --params params.yaml` "
        "repeats it from the file among its artifacts."
    ]
    if cell.search:
        # MLflow's plots would make up a pruned trial's score, and the parameters of trial 0.
        drawn = "tags.state = 'complete' and params.trial != '0'"
        axes = [f"params.`{name}`" for name in cell.search.space]
        columns = [f"metrics.`{followed(cell.search)}`", *axes]
        is_ascending = study.goal(cell.search.metric) != "highest"
        condition = f"tags.`mlflow.parentRunId` = '{run_id}' and {drawn}"
        state = _view_state(columns, searchFilter=condition, orderByAsc=is_ascending)
        name = f"Trials of {cell.dataset}/{cell.name}"
        # The filter is in the view, since the UI ignores a view whose address has one.
        address = _save_view(client, trials_experiment, run_id, name, state)
        figure = f"get-artifact?path=search_parameters.png&run_uuid={run_id}"
        lines = [
            f"[Its completed trials]({address})",
            *lines,
            f"![The loss against each parameter]({figure})",
        ]
    return "\n\n".join(lines)


def save_comparison_view(client: MlflowClient, experiment_id: str) -> str:
    """Returns its address. The UI shows no metric unless a view names it."""
    return _save_view(client, experiment_id, _VIEW, "Best first", _comparison())


def _save_view(client: MlflowClient, experiment_id: str, key: str, name: str, state: str) -> str:
    now = int(1000 * time.time())
    view = {"name": name, "createdAt": now, "updatedAt": now, "state": state}
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    return f"{_runs_page(experiment_id)}&viewStateShareKey={key}"


def opening_page(experiment_id: int, trials_id: int) -> str:
    """HTML that makes the comparison this browser's own view, and goes there.

    The UI drops a shared view on reloading, and keeps only what it finds in the local storage.
    """
    key = 'MLflowLocalStorage-1.1-ExperimentPage-["{}"]-ReactComponentState'.format
    stored = {
        key(trials_id): _view_state(["metrics.`validation_nll`"]),
        key(experiment_id): _comparison(),  # last: a store without trials gives one id twice
        "mlflow.workflowType_v1": '"machine_learning"',
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": "true",  # it would cover the scores
    }
    return (
        f"<!doctype html><script>Object.assign(localStorage, {json.dumps(stored)});"
        f'location.replace("../{_runs_page(str(experiment_id))}")</script>'
    )


def _runs_page(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def _comparison() -> str:
    by_dataset = [{"mode": "param", "groupByData": "dataset"}]
    return _view_state(
        [f"metrics.`{name}`" for name in _SCORES],
        groupBy={"aggregateFunction": "min", "groupByKeys": by_dataset},
        useGroupedValuesInCharts=False,
        runsHiddenMode="SHOW_ALL",
    )


def _view_state(columns: list[str], **more: object) -> str:
    state = {
        "orderByKey": columns[0],
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
        "columnWidths": {"attributes.`Run Name`": 330} | dict.fromkeys(columns, 130),
    }
    return json.dumps(state | more)
