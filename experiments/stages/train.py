"""Fit each cell's model, with the settings that its search chose."""

import functools
from typing import Any

from experiments.engine.cache import Record
from experiments.engine.workers import Call, Workers
from experiments.errors import PipelineError
from experiments.fitting import describe, run_final
from experiments.study import Cell, Study
from experiments.tracking.live import LiveLog


def run(study: Study) -> None:
    failures, live = [], LiveLog(study)

    def call(cell: Cell, searched: dict[str, Any]) -> Call:
        rows = [
            cell.table.rows(cell.split, part, with_side_columns=True)
            for part in ("train", "validation")
        ]
        return study.call(cell, run_final, cell.recipe(searched), *rows)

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
        search = study.record("search", cell) if cell.search else {"params": {}}
        if search is None:
            continue
        key = study.fit_key(cell, search["params"])
        study.cache.adopt(key, study.folder("train", cell))
        if not (key in study.cache or key in keys.values() or study.finished_only):
            workers.add(
                functools.partial(call, cell, search["params"]),
                functools.partial(finish, cell, key),
            )
        keys[str(cell)] = key
    workers.run()
    live.write()
    if failures:
        others = f" {len(failures) - 1} more failed." if len(failures) > 1 else ""
        raise PipelineError(f"{failures[0]}.{others} Finished fits are kept")
    study.publish("train", keys)
