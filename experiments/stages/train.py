"""Fit each cell's model, with the settings that its search chose."""

import functools
from dataclasses import replace
from typing import Any

from experiments.acquisition import run_acquisition
from experiments.engine.cache import Record
from experiments.engine.workers import Call, Workers
from experiments.errors import PipelineError
from experiments.fitting import describe, run_final
from experiments.study import Cell, Study
from experiments.tracking.live import LiveLog


def run(study: Study) -> None:
    failures, live = [], LiveLog(study)

    def call(cell: Cell, searched: dict[str, Any]) -> Call:
        if (acquire := cell.model.acquire) is None:
            return study.call(cell, run_final, *cell.inputs(searched))
        positions = cell.table.positions(cell.split, "pool")
        recipe = replace(cell.recipe(searched), copies=cell.table.copies(cell.split, positions))
        pool = cell.table.rows(cell.split, "train", True, positions)
        plan = (acquire.function, acquire.start, acquire.batch, cell.n_train)
        return study.call(cell, run_acquisition, recipe, pool, *plan)

    def finish(cell: Cell, key: str, outcome: tuple[Record, bytes]) -> str:
        record, model = outcome
        if record["state"] == "complete":
            study.cache.put(key, record, {"model": model})
            live.add(cell, record)
        else:
            failures.append(f"{cell} could not be fitted. {record['error']}")
        return f"{cell}: {describe(record)}"

    workers = Workers("train", study.pool, live.write_if_due)
    keys: dict[str, str] = {}
    for cell in study.cells:
        if (searched := study.chosen(cell)) is None:
            continue
        key = study.fit_key(cell, searched)
        study.cache.adopt(key, study.folder("train", cell))
        if not (key in study.cache or key in keys.values() or study.finished_only):
            workers.add(
                functools.partial(call, cell, searched),
                functools.partial(finish, cell, key),
            )
        keys[str(cell)] = key
    workers.run()
    live.write()
    if failures:
        others = f" {len(failures) - 1} more failed." if len(failures) > 1 else ""
        raise PipelineError(f"{failures[0]}.{others} Finished fits are kept")
    study.publish("train", keys)
