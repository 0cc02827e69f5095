"""Search each cell's settings on its own validation rows."""

import functools
from typing import Any

from experiments import tuning
from experiments.config import Search
from experiments.engine.cache import Record, digest, read_json, write_json
from experiments.engine.workers import Call, Workers
from experiments.errors import PipelineError
from experiments.fitting import Recipe, describe, run_nested_trial, run_trial
from experiments.study import Cell, Study
from experiments.tracking.live import LiveLog


def run(study: Study) -> None:
    live = LiveLog(study)
    workers = Workers("search", study.pool, live.write_if_due)
    # Several cells may take their settings from one search.
    searchers = {str(each): each for each in map(study.searcher, study.cells) if each}
    store = tuning.TrialStore() if searchers else None
    searches = [
        (_SharedSearch if cell.search.judged_on else _Search)(
            study, cell, cell.search, store, workers, live
        )
        for cell in searchers.values()
        if cell.search and store
    ]
    n_tasks = sum(search.n_missing * search.tasks_in_a_trial for search in searches)
    if n_tasks and not study.finished_only:
        n_checks = _check_unsearched_models(study, workers)
        for search in searches:
            search.queue_next_batch()
        workers.run(n_checks + n_tasks)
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

    tasks_in_a_trial = 1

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
        self.trials = store.load(self.name)
        for trial in self._trials_in_the_outputs():
            if trial["trial"] not in self.trials:
                self._keep(trial)
        self.trials = {index: t for index, t in self.trials.items() if index < search.trials}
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
        # Trial 0 goes alone, since the others are stored on axes that take in its defaults.
        end = start + self.search.batch if 0 in self.trials else 1
        for index in missing:
            if index < end:
                self.n_running += 1
                self._queue(tuning.suggest(self.search, index, earlier, self.cell.seed), earlier)

    def record(self) -> Record:
        trials = [self.trials[index] for index in range(self.search.trials)]
        complete = [trial for trial in trials if trial["state"] == "complete"]
        if not complete:
            raise PipelineError(f"{self.cell}: every trial failed. {trials[0]['error']}")
        best = min(complete, key=tuning.loss_of)
        key = digest(self.key, len(trials))
        return {"key": key, "best_trial": best["trial"], "params": best["params"], "trials": trials}

    def _trials_in_the_outputs(self) -> list[Record]:
        """They are all that a fresh clone has, after `dvc pull`."""
        path = self.study.folder("search", self.cell) / "record.json"
        record = read_json(path) if path.is_file() else {"key": None, "trials": []}
        return record["trials"] if record["key"] == digest(self.key, len(record["trials"])) else []

    def _queue(self, trial: Record, earlier: list[Record]) -> None:
        def call() -> Call:
            cell, judge = self.cell, self.study.judge(self.search)
            inputs = cell.inputs(self.search.params | trial["params"])
            judging = (cell.trial_folds, tuning.Pruner(earlier), judge)
            return self.study.call(cell, run_trial, *inputs, *judging)

        self.workers.add(call, functools.partial(self._finish, trial))

    def _keep(self, record: Record) -> None:
        self.trials[record["trial"]] = record
        is_maximised = self.study.goal(self.search.metric) == "highest"
        self.store.add(self.name, self.search, record, self.trials[0], is_maximised)

    def _finish(self, trial: Record, outcome: Record) -> str:
        record = trial | outcome
        self._keep(record)
        self.live.add(self.cell, record)
        self.n_running -= 1
        if not self.n_running:
            self.queue_next_batch()
        return f"{self.cell} trial {record['trial']}: {describe(record)}"


class _SharedSearch(_Search):
    """One search for several tables. A trial is a fit on each, which is cached as it ends."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.judges = self.study.judges(self.cell)
        self.tasks_in_a_trial = len(self.judges)

    def _queue(self, trial: Record, earlier: list[Record]) -> None:
        study, search = self.study, self.search
        parts: dict[str, Record] = {}

        def call(cell: Cell, params: dict[str, Any], key: str) -> Call:
            if key in study.cache:
                return functools.partial(dict, study.cache.get(key))
            return study.call(cell, run_nested_trial, *cell.inputs(params), study.judge(search))

        def finish(cell: Cell, key: str, outcome: Record) -> str:
            study.cache.put(key, outcome)
            parts[cell.dataset] = outcome
            if len(parts) < len(self.judges):
                return f"{cell} trial {trial['trial']}: {describe(outcome)}"
            in_order = {name: parts[name] for name in search.judged_on}
            is_scale = search.metric != "nll" and study.goal(search.metric) == "lowest"
            return f"all tables of {self._finish(trial, tuning.across_tables(in_order, is_scale))}"

        for cell in self.judges:
            params = search.params | study.suited(cell, trial["params"])
            key = digest("nested", study.fit_key(cell, params), study.judge_key(search))
            self.workers.add(
                functools.partial(call, cell, params, key), functools.partial(finish, cell, key)
            )
