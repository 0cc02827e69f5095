"""A study is a grid of cells: (data set, model, split). This names them, and their work."""

import functools
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from experiments import settings
from experiments.config import Config, Model, Search
from experiments.datasets.prepared import Prepared
from experiments.engine import sources
from experiments.engine.cache import Cache, Record, digest, read_json
from experiments.engine.imports import long_lived
from experiments.errors import PipelineError
from experiments.fitting import Recipe, method_class

_ROWS_OF_A_SMALL_TABLE, _FOLDS_OF_A_SMALL_TABLE = 3000, 3


@dataclass(frozen=True)
class Cell:
    dataset: str
    name: str
    split: int
    model: Model
    search: Search | None
    table: Prepared
    seed: int

    def __str__(self) -> str:
        return f"{self.dataset}/{self.name}/split-{self.split}"

    @property
    def method(self) -> str:
        return self.model.method_for(self.table.task)

    def recipe(self, searched: dict[str, Any]) -> Recipe:
        problem = self.table.problem(self.split, self.seed)
        label = f"models.{self.name} on {self.dataset}"
        return Recipe(label, self.method, self.model.params | searched, problem, self.folds)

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
        is_small = self.table.about["n_rows"] < _ROWS_OF_A_SMALL_TABLE
        n_folds = self.search.folds or (_FOLDS_OF_A_SMALL_TABLE if is_small else 1)
        return min(n_folds, self.folds or n_folds)


@dataclass
class Study:
    """With `finished_only`, nothing is fitted: the outputs hold the cells that are cached."""

    config: Config
    outputs: Path
    name: str = "priorflow"
    params_file: Path = Path("params.yaml")
    only_splits: range | None = None
    finished_only: bool = False
    tracked: bool = True
    pool: Executor | None = None
    cache: Cache = field(default_factory=lambda: Cache(settings.cache_folder() / "cells"))

    @functools.cached_property
    def tables(self) -> dict[str, Prepared]:
        return {name: Prepared(self._prepared / name) for name in self.config.datasets}

    @functools.cached_property
    def cells(self) -> list[Cell]:
        cells = []
        for dataset, entry in self.config.datasets.items():
            for name in entry.models:
                model = self.config.models[name]
                search = model.search and model.search.for_task(self.tables[dataset].task)
                if search and entry.max_trials:
                    trials = min(search.trials, entry.max_trials)
                    search = search.model_copy(update={"trials": trials})
                cells += [
                    Cell(dataset, name, split, model, search, self.tables[dataset], seed)
                    for split in range(entry.splits_of(model))
                    if self.only_splits is None or split in self.only_splits
                    for seed in [self.config.seed + split]
                ]
        return cells

    def fit_key(self, cell: Cell, searched: dict[str, Any]) -> str:
        """The training rows, the settings, the seed and the code that this method runs."""
        recipe = cell.recipe(searched)
        rows = cell.table.about["splits"][cell.split]["train_key"]
        code = self._code[cell.method]
        return digest(
            rows, recipe.method, recipe.params, asdict(recipe.problem), recipe.folds, code
        )

    def search_key(self, cell: Cell, search: Search) -> str:
        """Not the number of trials: a larger budget goes on from the trials of a smaller one."""
        axes = [(name, axis.model_dump(exclude={"tasks"})) for name, axis in search.space.items()]
        fit, sampler = self.fit_key(cell, search.params), sources.requirements({"optuna"})
        return digest(fit, axes, search.batch, cell.trial_folds, sampler)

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
            search = cell.search
            return (
                (self.search_key(cell, search), search.trials) if search else self.fit_key(cell, {})
            )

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
