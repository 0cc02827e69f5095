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
_SHOWN = ("nll", "crps", "rmse", "coverage_90", "accuracy")


def run_note(cell: Cell, run_id: str, trials_experiment: str) -> str:
    lines = [
        "Lower `test_nll` is better. Scores are means over the splits; the parameters, curves and "
        "model are **split 0's**, and `splits.json` has every split's. The duration is the CPU "
        "time of all its trials and fits. `python -m experiments run --params params.yaml` "
        "repeats it from the file among its artifacts."
    ]
    if cell.search:
        query = {
            "searchFilter": f"tags.`mlflow.parentRunId` = '{run_id}' and tags.state = 'complete'",
            "orderByKey": "metrics.`validation_nll`",
            "orderByAsc": "true",
            "workflowType": "machine_learning",
        }
        address = f"#/experiments/{trials_experiment}/runs?{urlencode(query, quote_via=quote)}"
        figure = f"get-artifact?path=search_parameters.png&run_uuid={run_id}"
        lines = [
            f"[Its completed trials]({address})",
            *lines,
            f"![NLL against each parameter]({figure})",
        ]
    return "\n\n".join(lines)


def save_comparison_view(client: MlflowClient, experiment_id: str) -> str:
    """Returns its address's query. The UI shows no metric unless a saved view names it."""
    columns = [f"metrics.`test_{name}`" for name in _SHOWN]
    order = {"orderByKey": columns[0], "orderByAsc": True}
    by_dataset = [{"mode": "param", "groupByData": "dataset"}]
    state = order | {
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
        "columnWidths": {"attributes.`Run Name`": 330} | dict.fromkeys(columns, 130),
        "groupBy": {"aggregateFunction": "min", "groupByKeys": by_dataset},
    }
    now = int(1000 * time.time())
    view = {"name": "Best first", "createdAt": now, "updatedAt": now, "state": json.dumps(state)}
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))
    return f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
