"""A study is a grid of cells: (data set, model, split). This names them, and their work."""

import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from experiments import settings
from experiments.config import Config, Model, Search
from experiments.datasets.prepared import Prepared
from experiments.engine import sources
from experiments.engine.cache import Cache, Record, digest, read_json
from experiments.engine.imports import long_lived
from experiments.errors import PipelineError
from experiments.fitting import Judge, Recipe, method_class
from experiments.methods.base import Rows

_ROWS_OF_A_SMALL_TABLE, _FOLDS_OF_A_SMALL_TABLE = 3000, 3
_HIGHER_IS_BETTER = {"accuracy", "auc", "concordance", "log_likelihood", "shift_auc"}
_COVERAGES = {"coverage_90", "pit_coverage_90", "set_coverage_90"}


@dataclass(frozen=True)
class Cell:
    dataset: str
    name: str
    split: int
    model: Model
    search: Search | None
    table: Prepared
    seed: int
    n_train: int | None = None  # where `train_rows` sets it

    def __str__(self) -> str:
        return f"{self.dataset}/{self.name}/split-{self.split}"

    @property
    def method(self) -> str:
        return self.model.method_for(self.table.task)

    def recipe(self, searched: dict[str, Any]) -> Recipe:
        problem = self.table.problem(self.split, self.seed)
        label = f"models.{self.name} on {self.dataset}"
        return Recipe(label, self.method, self.model.params | searched, problem, self.folds)

    def inputs(self, searched: dict[str, Any]) -> tuple[Recipe, Rows, Rows]:
        """What a worker needs for a fit: the recipe, and the training and validation rows."""
        table, split = self.table, self.split
        recipe = replace(self.recipe(searched), copies=table.copies(split, table.training(split)))
        return recipe, table.rows(split, "train", True), table.rows(split, "validation", True)

    @property
    def folds(self) -> int:
        """How many fits the model pools; 0 for one plain fit."""
        if not self.model.folds or not self.table.has_plain_outcomes:
            return 0
        return self.model.folds if self.table.is_exchangeable else 1

    @property
    def trial_folds(self) -> int:
        """How many folds a trial validates on. One fifth of a small table is too noisy a judge."""
        if not (self.search and self.table.is_exchangeable):
            return 1
        n_rows = self.n_train or self.table.about["n_rows"]
        is_small = n_rows < _ROWS_OF_A_SMALL_TABLE
        n_folds = self.search.folds or (_FOLDS_OF_A_SMALL_TABLE if is_small else 1)
        return min(n_folds, self.folds or n_folds)


@dataclass
class Study:
    """With `finished_only`, nothing is fitted: the outputs hold the cells that are cached."""

    config: Config
    outputs: Path
    params_file: Path = Path("params.yaml")
    only_splits: range | None = None
    finished_only: bool = False
    tracked: bool = True
    pool: Executor | None = None
    cache: Cache = field(default_factory=lambda: Cache(settings.cache_folder() / "cells"))

    @property
    def name(self) -> str:
        """That of its experiment in MLflow."""
        return self.config.experiment

    @functools.cached_property
    def tables(self) -> dict[str, Prepared]:
        return {name: Prepared(self._prepared / name) for name in self.config.datasets}

    @functools.cached_property
    def cells(self) -> list[Cell]:
        return [
            self._cell(dataset, name, split)
            for dataset, entry in self.config.datasets.items()
            for name in entry.models
            for split in range(entry.splits_of(self.config.models[name]))
            if self.only_splits is None or split in self.only_splits
        ]

    def _cell(self, dataset: str, name: str, split: int) -> Cell:
        entry, model = self.config.datasets[dataset], self.config.models[name]
        search, table = model.search, self.tables[dataset]
        if search and search.judged_on:  # the first of its judges holds it
            search = search if (dataset, split) == (search.judged_on[0], 0) else None
        elif search and (search := search.for_task(table.task)) and entry.max_trials:
            search = search.model_copy(update={"trials": min(search.trials, entry.max_trials)})
        seed = (self.config.seed if model.seed is None else model.seed) + split
        return Cell(dataset, name, split, model, search, table, seed, *entry.train_rows)

    def searcher(self, cell: Cell) -> Cell | None:
        """The cell whose search chooses this one's settings, which need not be one of `cells`."""
        name = self.config.searcher_of(cell.name)
        search = self.config.models[name].search
        dataset, split = (search.judged_on[0], 0) if search and search.judged_on else (None, None)
        found = self._cell(dataset or cell.dataset, name, cell.split if split is None else split)
        return found if found.search else None

    def judges(self, cell: Cell) -> list[Cell]:
        """The cells on whose validation rows this one's shared search is judged."""
        names = cell.search.judged_on if cell.search else []
        return [self._cell(dataset, cell.name, 0) for dataset in names]

    def chosen(self, cell: Cell) -> dict[str, Any] | None:
        """The settings that a search chose for the cell; None if that search is unfinished."""
        if (searcher := self.searcher(cell)) is None:
            return {}
        record = self.record("search", searcher)
        return record and self.suited(cell, record["params"])

    def suited(self, cell: Cell, searched: dict[str, Any]) -> dict[str, Any]:
        """Those of a search's settings that the cell inherits, and that its task has."""
        search = self.config.search_of(cell.name)
        own = search and search.for_task(cell.table.task)
        names = set(own.space if own else ()).intersection(cell.model.inherit or searched)
        return {name: value for name, value in searched.items() if name in names}

    def fit_key(self, cell: Cell, searched: dict[str, Any]) -> str:
        """The training rows, the settings, the seed and the code that this method runs."""
        recipe, facts = cell.recipe(searched), cell.table.about["splits"][cell.split]
        parts = [facts["train_key"], recipe.method, recipe.params, asdict(recipe.problem)]
        parts += [recipe.folds, self._code[cell.method]]
        if acquire := cell.model.acquire:
            code = code_of(acquire.function), code_of("experiments.acquisition")
            parts += [facts["pool_key"], acquire.model_dump(), code]
        return digest(*parts)

    def search_key(self, cell: Cell, search: Search) -> str:
        """Not the number of trials: a larger budget goes on from the trials of a smaller one."""
        axes = [(name, axis.model_dump(exclude={"tasks"})) for name, axis in search.space.items()]
        fits = [self.fit_key(each, search.params) for each in self.judges(cell) or [cell]]
        if search.judged_on:
            fits.append(digest([axis.tasks for axis in search.space.values()]))
        sampler, judge = sources.requirements({"optuna"}), self.judge_key(search)
        return digest(fits, axes, search.batch, cell.trial_folds, sampler, judge)

    def goal(self, metric: str) -> str:
        """Which value of a metric is best: the "lowest", the "highest", or that "near 0.9"."""
        own = self.config.metrics.get(metric)
        if own and own.higher_is_better is not None:
            return "highest" if own.higher_is_better else "lowest"
        if metric in _COVERAGES:
            return "near 0.9"
        return "highest" if metric in _HIGHER_IS_BETTER else "lowest"

    def judge(self, search: Search) -> Judge | None:
        """What scores its trials, unless the NLL does."""
        if search.metric == "nll":
            return None
        from experiments.scoring import loss_by

        own = self.config.metrics.get(search.metric)
        function = own.function if own else None
        return functools.partial(loss_by, search.metric, function, self.goal(search.metric))

    def judge_key(self, search: Search) -> Any:
        if search.metric == "nll":
            return None
        functions = [own.function] if (own := self.config.metrics.get(search.metric)) else []
        return search.metric, self.goal(search.metric), functions, scoring_code_of(functions)

    def metrics_of(self, cell: Cell) -> dict[str, str]:
        """The functions of the extra metrics for the cell's task, by name."""
        chosen = self.config.metrics.items()
        return {name: each.function for name, each in chosen if cell.table.kind in each.tasks}

    def scoring_key(self, cell: Cell) -> str:
        """The test rows, and the code that scores them."""
        metrics = self.metrics_of(cell)
        code = scoring_code_of(metrics.values())
        return digest(cell.table.about["splits"][cell.split]["test_key"], metrics, code)

    def plan_key(self, cells: list[Cell]) -> str:
        """All that decides the results of one model's `cells`, known before any is computed."""

        def fitting(cell: Cell) -> Any:
            searcher = self.searcher(cell)
            if searcher is None or searcher.search is None:
                return self.fit_key(cell, {})
            search = self.search_key(searcher, searcher.search), searcher.search.trials
            return self.fit_key(cell, {}), cell.model.inherit, search

        return digest([(str(cell), fitting(cell), self.scoring_key(cell)) for cell in cells])

    def call(self, cell: Cell, function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
        """`function(*args)`, for a worker, which first checks that it has the same code."""
        return functools.partial(_checked, cell.method, self._code[cell.method], function, *args)

    def folder(self, stage: str, cell: Cell) -> Path:
        return self.outputs / stage / str(cell)

    def record(self, stage: str, cell: Cell) -> Record | None:
        path = self.folder(stage, cell) / "record.json"
        if path.is_file():
            return read_json(path)
        if self.finished_only:
            return None
        raise PipelineError(f"{path} is missing: run the {stage} stage first")

    @contextmanager
    def replacing(self, stage: str) -> Iterator[Path]:
        """A new folder that takes the place of the stage's outputs, once the block succeeds."""
        new, old = (self.outputs / f".{stage}-{age}" for age in ("new", "old"))
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        new.mkdir(parents=True)
        try:
            yield new
            if (self.outputs / stage).exists():
                (self.outputs / stage).rename(old)
            new.rename(self.outputs / stage)
        finally:
            for leftover in (new, old):
                shutil.rmtree(leftover, ignore_errors=True)

    def publish(self, stage: str, keys: dict[str, str]) -> None:
        """Make the stage's outputs of the cached entries; `keys` maps folders to their keys."""
        with self.replacing(stage) as folder:
            for place, key in keys.items():
                if key in self.cache:
                    self.cache.export(key, folder / place)

    @property
    def _prepared(self) -> Path:
        if not (self.outputs / "prepare").is_dir():
            raise PipelineError(f"{self.outputs}/prepare is missing: run the prepare stage first")
        return self.outputs / "prepare"

    @functools.cached_property
    def _code(self) -> dict[str, str]:
        return read_json(self._prepared / "code.json")


def outputs_of(params: Path) -> Path:
    """outputs/ is params.yaml's, or where there is none, that of the first file to be run.

    Any other file gets a folder of its own, so that it replaces nobody's results.
    """
    outputs, owner = Path("outputs"), Path("params.yaml")
    if not owner.exists():
        note = outputs / "prepare/study.json"
        owner = Path(read_json(note)["file"]) if note.is_file() else params
    if owner.resolve() == params.resolve():
        return outputs
    is_shipped = params.resolve().parent == Path(__file__).resolve().with_name("studies")
    place = digest(os.path.relpath(params.resolve()))[:6]
    return outputs / "studies" / (params.stem if is_shipped else f"{params.stem}-{place}")


def code_of(method: str) -> str:
    return sources.fingerprint(method.partition(":")[0], "experiments.fitting")


def scoring_code_of(metric_functions: Iterable[str]) -> str:
    modules = sorted({function.partition(":")[0] for function in metric_functions})
    return sources.fingerprint("experiments.scoring", *modules)


def _checked(method: str, expected: str, function: Callable[..., Any], *args: Any) -> Any:
    if code_of(method) != expected:
        raise PipelineError(
            f"the code of {method} on a worker is not the code that the prepare stage saw, or a "
            "library's version differs. After an edit or upgrade, run `make experiment` again; on "
            "a cluster, update and restart the workers"
        )
    _import_once(method)
    return function(*args)


@functools.cache
def _import_once(method: str) -> None:
    with long_lived():
        method_class(method)
