"""What MLflow's pages show of the runs: their descriptions, and the saved comparison."""

import json
import time
from urllib.parse import quote, urlencode

from mlflow import MlflowClient

from experiments.study import Cell

NOTE_TAG = "mlflow.note.content"
STUDY_NOTE = (
    "Lower `test_nll` is better, within one data set. A run is one model on all its splits."
)
TRIALS_NOTE = (
    "Lower `validation_nll` is better. Pruned trials have the status Killed, and no score."
)
_VIEW = "comparison"
_SCORES = [f"metrics.`test_{name}`" for name in ("nll", "crps", "rmse", "coverage_90", "accuracy")]
_OF_TRIALS = [
    "metrics.`validation_nll`",
    *(f"params.`{name}`" for name in ("prior_sigma_1", "prior_sigma_2", "prior_pi", "n_blocks")),
]


def run_note(cell: Cell, run_id: str, trials_experiment: str) -> str:
    lines = [
        "Lower `test_nll` is better. Scores are means over the splits; the parameters, curves and "
        "model are **split 0's**, and `splits.json` has every split's. The duration is the CPU "
        "time of all its trials and fits. `python -m experiments run --params params.yaml` "
        "repeats it from the file among its artifacts."
    ]
    if cell.search:
        # MLflow's plots would make up a pruned trial's score, and the parameters of trial 0.
        drawn = "tags.state = 'complete' and params.trial != '0'"
        query = {
            "searchFilter": f"tags.`mlflow.parentRunId` = '{run_id}' and {drawn}",
            "orderByKey": _OF_TRIALS[0],
            "orderByAsc": "true",
        }
        address = f"{_runs_page(trials_experiment)}&{urlencode(query, quote_via=quote)}"
        figure = f"get-artifact?path=search_parameters.png&run_uuid={run_id}"
        lines = [
            f"[Its completed trials]({address})",
            *lines,
            f"![NLL against each parameter]({figure})",
        ]
    return "\n\n".join(lines)


def save_comparison_view(client: MlflowClient, experiment_id: str) -> str:
    """Returns its address. The UI shows no metric unless a view names it."""
    now = int(1000 * time.time())
    view = {"name": "Best first", "createdAt": now, "updatedAt": now, "state": _comparison()}
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))
    return f"{_runs_page(experiment_id)}&viewStateShareKey={_VIEW}"


def opening_page(experiment_id: int, trials_id: int) -> str:
    """HTML that makes the comparison this browser's own view, and goes there.

    The UI drops a shared view on reloading, and keeps only what it finds in the local storage.
    """
    key = 'MLflowLocalStorage-1.1-ExperimentPage-["{}"]-ReactComponentState'.format
    stored = {
        key(trials_id): _view_state(_OF_TRIALS),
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
    return _view_state(_SCORES, groupBy={"aggregateFunction": "min", "groupByKeys": by_dataset})


def _view_state(columns: list[str], **more: object) -> str:
    state = {
        "orderByKey": columns[0],
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
        "columnWidths": {"attributes.`Run Name`": 330} | dict.fromkeys(columns, 130),
    }
    return json.dumps(state | more)
