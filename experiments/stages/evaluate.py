"""Score each saved model on its split's test rows. No other stage opens them."""

import functools

from experiments import sources
from experiments.cache import Record, digest
from experiments.scoring import run_evaluation
from experiments.study import Cell, Study
from experiments.workers import Call, Workers


def run(study: Study) -> None:
    def call(cell: Cell, fit: Record) -> Call:
        model = (study.folder("train", cell) / "model").read_bytes()
        return study.call(cell, run_evaluation, fit, model, cell.table.rows(cell.split, "test"))

    def finish(cell: Cell, key: str, record: Record) -> str:
        study.cache.put(key, record)
        return f"{cell}: test NLL {record['scores']['nll']:.3f}"

    workers = Workers("evaluate", study.pool)
    code = sources.fingerprint("experiments.scoring")
    keys = {}
    for cell in study.cells:
        if fit := study.record("train", cell):
            key = digest(fit["key"], cell.table.about["splits"][cell.split]["test_key"], code)
            keys[str(cell)] = key
            if key not in study.cache:
                workers.add(
                    functools.partial(call, cell, fit), functools.partial(finish, cell, key)
                )
    workers.run()
    study.publish("evaluate", keys)
