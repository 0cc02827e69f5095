"""Benchmarks that are no tables, such as those of `flows.inference`, in the same MLflow store."""

import math
import time
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Metric, Param

from experiments.engine import sources
from experiments.engine.cache import digest
from experiments.tracking.provenance import Checkout
from experiments.tracking.store import KEY_TAG, connect, experiment_id

_NOTE = "Lower is better for every metric, within one problem."


def log_measurement(
    experiment: str, params: Mapping[str, Any], values: Mapping[str, float], *modules: str
) -> None:
    """One finished run, however often it is logged. The first of the `modules` is its script.

    Its duration is the value `seconds`, if there is one.
    """
    key = digest(params, values)
    with connect() as client:
        place = experiment_id(client, experiment, _NOTE)
        found = client.search_runs([place], f"tags.`{KEY_TAG}` = '{key}'")
        if found and found[0].info.status == "FINISHED":
            return
        duration = round(1000 * values.get("seconds", 0))
        if found:
            run = found[0]
        else:
            used = filter(None, map(sources.source_file, sources.used_modules(*modules)))
            tags = Checkout().tags(f"{modules[0]}.py", list(used)) | {KEY_TAG: key}
            start, name = int(1000 * time.time()) - duration, "/".join(map(str, params.values()))
            run = client.create_run(place, start, tags, name)
        start = run.info.start_time
        client.log_batch(
            run.info.run_id,
            [Metric(name, float(v), start, 0) for name, v in values.items() if math.isfinite(v)],
            [Param(name, str(value)) for name, value in params.items()],
        )
        client.set_terminated(run.info.run_id, end_time=start + duration)
