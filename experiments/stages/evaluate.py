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
        split, given = cell.split, table.training(cell.split)
        if "acquired" in fit:
            given = table.positions(split, "pool")[fit["acquired"]]
        about = {"row": table.positions(split, "test"), "has_twin": table.twins(split, given)}
        rows = table.rows(split, "test", True), table.rows(split, "train", True, given)
        metrics = study.metrics_of(cell)
        return study.call(cell, run_evaluation, fit, model, *rows, pd.DataFrame(about), metrics)

    def finish(cell: Cell, key: str, outcome: tuple[Record, bytes]) -> str:
        record, predictions = outcome
        study.cache.put(key, record, {"predictions.parquet": predictions})
        return f"{cell}: test NLL {record['scores']['nll']:.3f}"

    workers = Workers("evaluate", study.pool)
    keys: dict[str, str] = {}
    for cell in study.cells:
        if fit := study.record("train", cell):
            key = digest(fit["key"], study.scoring_key(cell))
            study.cache.adopt(key, study.folder("evaluate", cell))
            if not (key in study.cache or key in keys.values()):
                workers.add(
                    functools.partial(call, cell, fit), functools.partial(finish, cell, key)
                )
            keys[str(cell)] = key
    workers.run()
    study.publish("evaluate", keys)
