"""Each model's losses over many tables, as ratios to one model's."""

import numpy as np
import pandas as pd

from experiments.reporting.scores import finished


def ratios(scores: pd.DataFrame, reference: str) -> pd.DataFrame:
    """A row for each model, with geometric means over the tables of its ratios to `reference`.

    Classes are judged by their log-loss, and numbers by their pinball loss. `worst` is the largest
    ratio of one table, and `coverage` the mean share of outcomes inside the 90% ranges.
    """
    cells = finished(scores)
    is_regression = cells["task"] == "regression"
    cells = cells.assign(loss=cells["pinball"].where(is_regression, cells["nll"]))
    theirs = cells[cells["model"] == reference].set_index(["dataset", "split"])[["loss"]]
    logs = np.log(cells.set_index(["model", "task", "dataset", "split"])[["loss"]] / theirs)
    by_table = logs.groupby(["model", "task", "dataset"], sort=False).mean()
    by_task = by_table.pivot_table("loss", "model", "task")
    by_model = by_table.groupby("model", sort=False)
    summary = {
        "log_loss": np.exp(by_task["classification"]),
        "pinball": np.exp(by_task["regression"]),
        "worst": np.exp(by_model["loss"].max()),
        "coverage": cells[is_regression].groupby("model")["pit_coverage_90"].mean(),
        "tables": by_model.size(),
    }
    return pd.DataFrame(summary).loc[cells["model"].unique()].rename_axis("model").reset_index()
