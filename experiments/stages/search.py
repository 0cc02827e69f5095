"""Search each cell's settings on its own validation rows."""

import functools
from typing import Any

from experiments import tuning
from experiments.config import Search
from experiments.engine.cache import Record, digest, read_json, write_json
from experiments.engine.workers import Call, Workers
from experiments.errors import PipelineError
from experiments.fitting import Recipe, describe, run_trial
from experiments.study import Cell, Study
from experiments.tracking.live import LiveLog


def run(study: Study) -> None:
    live = LiveLog(study)
    workers = Workers("search", study.pool, live.write_if_due)
    searched = [(cell, cell.search) for cell in study.cells if cell.search]
    store = tuning.TrialStore() if searched else None
    searches = [_Search(study, *pair, store, workers, live) for pair in searched if store]
    n_missing = sum(search.n_missing for search in searches)
    if n_missing and not study.finished_only:
        n_checks = _check_unsearched_models(study, workers)
        for search in searches:
            search.queue_next_batch()
        workers.run(n_checks + n_missing)
        live.write()
    records = {str(search.cell): search.record() for search in searches if not search.n_missing}
    with study.replacing("search") as folder:
        for place, record in records.items():
            write_json(folder / place / "record.json", record)


def _check_unsearched_models(study: Study, workers: Workers) -> int:
    """Build each of them once, so that a wrong setting is named now and not after the search."""
    cells = {
        (
            cell.name,
            cell.table.task,
            *cell.table.about.get("roles", ()),
            cell.table.is_censored,
        ): cell
        for cell in study.cells
        if not cell.search
    }
    for cell in cells.values():
        workers.add(
            functools.partial(study.call, cell, _check, cell.recipe({})),
            functools.partial("{0} for {1}: settings accepted".format, cell.name, cell.table.task),
        )
    return len(cells)


def _check(recipe: Recipe) -> None:
    recipe.build()


class _Search:
    """One cell's search. When a batch has finished it queues the next, and waits for no other."""

    def __init__(
        self,
        study: Study,
        cell: Cell,
        search: Search,
        store: tuning.TrialStore,
        workers: Workers,
        live: LiveLog,
    ) -> None:
        self.study, self.cell, self.search = study, cell, search
        self.store, self.workers, self.live = store, workers, live
        self.key = study.search_key(cell, search)
        self.name = f"{cell}/{self.key}"
        stored = store.load(self.name)
        for trial in self._trials_in_the_outputs():
            if stored.setdefault(trial["trial"], trial) is trial:
                store.add(self.name, search, trial)
        self.trials = {index: trial for index, trial in stored.items() if index < search.trials}
        self.n_running = 0

    @property
    def n_missing(self) -> int:
        return self.search.trials - len(self.trials)

    def queue_next_batch(self) -> None:
        missing = [index for index in range(self.search.trials) if index not in self.trials]
        if not missing:
            return
        start = missing[0] - missing[0] % self.search.batch
        earlier = [self.trials[index] for index in range(start)]
        for index in missing:
            if index < start + self.search.batch:
                trial = tuning.suggest(self.search, index, earlier, self.cell.seed)
                self.n_running += 1
                self.workers.add(
                    functools.partial(self._call, trial["params"], earlier),
                    functools.partial(self._finish, trial),
                )

    def record(self) -> Record:
        trials = [self.trials[index] for index in range(self.search.trials)]
        complete = [trial for trial in trials if trial["state"] == "complete"]
        if not complete:
            raise PipelineError(f"{self.cell}: every trial failed. {trials[0]['error']}")
        best = min(complete, key=lambda trial: trial["validation_nll"])
        key = digest(self.key, len(trials))
        return {"key": key, "best_trial": best["trial"], "params": best["params"], "trials": trials}

    def _trials_in_the_outputs(self) -> list[Record]:
        """They are all that a fresh clone has, after `dvc pull`."""
        path = self.study.folder("search", self.cell) / "record.json"
        record = read_json(path) if path.is_file() else {"key": None, "trials": []}
        return record["trials"] if record["key"] == digest(self.key, len(record["trials"])) else []

    def _call(self, params: dict[str, Any], earlier: list[Record]) -> Call:
        cell = self.cell
        rows = [
            cell.table.rows(cell.split, part, with_side_columns=True)
            for part in ("train", "validation")
        ]
        recipe = cell.recipe(self.search.params | params)
        return self.study.call(
            cell, run_trial, recipe, *rows, cell.trial_folds, tuning.Pruner(earlier)
        )

    def _finish(self, trial: Record, outcome: Record) -> str:
        record = trial | outcome
        self.store.add(self.name, self.search, record)
        self.trials[record["trial"]] = record
        self.live.add(self.cell, record)
        self.n_running -= 1
        if not self.n_running:
            self.queue_next_batch()
        return f"{self.cell} trial {record['trial']}: {describe(record)}"
