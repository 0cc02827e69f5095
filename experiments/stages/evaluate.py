"""Score each saved model on its split's test rows. No other stage opens them."""

import functools

import pandas as pd

from experiments.engine.cache import Record, digest
from experiments.engine.workers import Call, Workers
from experiments.scoring import run_evaluation
from experiments.study import Cell, Study


def run(study: Study) -> None:
    def call(cell: Cell, fit: Record) -> Call:
        model, table = (study.folder("train", cell) / "model").read_bytes(), cell.table
        about = pd.DataFrame(
            {"row": table.positions(cell.split, "test"), "has_twin": table.twins(cell.split)}
        )
        test, metrics = table.rows(cell.split, "test"), study.metrics_of(cell)
        return study.call(cell, run_evaluation, fit, model, test, about, metrics)

    def finish(cell: Cell, key: str, outcome: tuple[Record, bytes]) -> str:
        record, predictions = outcome
        study.cache.put(key, record, {"predictions.parquet": predictions})
        return f"{cell}: test NLL {record['scores']['nll']:.3f}"

    workers = Workers("evaluate", study.pool)
    keys = {}
    for cell in study.cells:
        if fit := study.record("train", cell):
            key = keys[str(cell)] = digest(fit["key"], study.scoring_key(cell))
            study.cache.adopt(key, study.folder("evaluate", cell))
            if key not in study.cache:
                workers.add(
                    functools.partial(call, cell, fit), functools.partial(finish, cell, key)
                )
    workers.run()
    study.publish("evaluate", keys)
