"""The sections of a params file, and what each may hold."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from experiments.errors import PipelineError, unknown
from priorflow.io.options import ReadingOptions

Task = Literal["regression", "classification", "density"]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=80)]  # names become folders
Count = Annotated[int, Field(ge=1, le=10_000, strict=True)]
Folds = Annotated[int, Field(ge=1, le=20, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**31, strict=True)]
RowCount = Annotated[int, Field(ge=5, strict=True)]
Value = bool | int | float | str | None
MethodPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]

SPLITS = {name: f"experiments.datasets.shifts:{name}" for name in ("gap", "tail", "cluster")}
RULES = {
    name: f"experiments.acquisition:{name}"
    for name in ("random", "uncertainty", "epistemic", "greedy", "thompson")
}
_FOR_ANY_TABLE = {
    *("models", "splits", "max_trials", "max_splits"),
    *("base", "split", "split_params", "train_rows"),
}
_OWN_METHODS = {
    "regression": "experiments.methods.supervised:Supervised",
    "classification": "experiments.methods.supervised:Supervised",
    "density": "experiments.methods.density:Density",
}


def _named_or_own(kind: str, given: str, known: list[str]) -> str:
    if given not in known and not re.fullmatch(r"\w+(\.\w+)*:\w+", given):
        raise ValueError(f"{unknown(kind, given, known)} (one of your own is module:function)")
    return given


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _name_wrong_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(key), cls.model_fields))
        return given


class Range(Section):
    """One axis of a search: `low` to `high`, or `choices`. `times` makes it a multiple."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False
    times: str | None = None
    choices: list[Value] = []
    tasks: list[Task] = []  # those whose estimator has this keyword, if not all

    @model_validator(mode="before")
    @classmethod
    def _list_means_choices(cls, given: Any) -> Any:
        return {"choices": given} if isinstance(given, list) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices:
            return self
        if self.low is None or self.high is None or not self.low <= self.high:
            raise ValueError("needs a list of choices, or `low` and `high` with low <= high")
        if self.log and self.low <= 0:
            raise ValueError("`log` needs `low` above 0")
        return self


class Search(Section):
    trials: Count
    batch: Count = 4
    folds: Folds | None = None
    metric: Name = "nll"
    judged_on: list[Name] = []  # data sets that judge one search, whose choice then holds for all
    params: dict[str, Any] = {}  # for the trials only
    space: dict[str, Range] = Field(min_length=1)

    @field_validator("space")
    @classmethod
    def _by_name(cls, space: dict[str, Range]) -> dict[str, Range]:
        """The sampler draws axis by axis, so the file's order would change the trials."""
        return dict(sorted(space.items()))

    @model_validator(mode="after")
    def _check(self) -> Self:
        plain = [name for name, axis in self.space.items() if not axis.times]
        for axis in self.space.values():
            if axis.times and axis.times not in plain:
                raise ValueError(unknown("parameter after `times`", axis.times, plain))
        return self

    def for_task(self, task: str) -> Self | None:
        space = {
            name: axis for name, axis in self.space.items() if not axis.tasks or task in axis.tasks
        }
        return self.model_copy(update={"space": space}) if space else None


class Acquisition(Section):
    """The model chooses its own training rows: `start` at random, then `batch` after each fit."""

    rule: str
    start: RowCount = 20
    batch: Count = 10

    @field_validator("rule")
    @classmethod
    def _check(cls, rule: str) -> str:
        return _named_or_own("rule", rule, list(RULES))

    @property
    def function(self) -> str:
        return RULES.get(self.rule, self.rule)


class Model(Section):
    """A method with its settings. Without `method`, it is priorflow's estimator for the task."""

    method: MethodPath | None = None
    params: dict[str, Any] = {}
    folds: Annotated[Folds, Field(ge=2)] | None = None
    search: Search | None = None
    max_splits: Count | None = None
    variant_of: Name | None = None
    inherit: list[str] | None = None  # of the settings that the base's search chose
    seed: Seed | None = None
    acquire: Acquisition | None = None
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.inherit is not None and (self.search or not self.variant_of):
            raise ValueError("`inherit` is for a `variant_of`, with no search of its own")
        if self.acquire and self.search:
            raise ValueError("a search would read outcomes that `acquire` has not asked for")
        return self

    @property
    def point(self) -> dict[str, Any]:
        """Its place in its sweep's grid, once that is spelled out."""
        return {name: value for name, [value] in self.sweep.items()}

    def method_for(self, task: str) -> str:
        return self.method or _OWN_METHODS[task]


class Metric(Section):
    """A function of the test rows' prediction and outcomes, and the tasks that it can score."""

    function: MethodPath
    tasks: list[Task | Literal["censored"]] = ["regression"]
    higher_is_better: bool | None = None  # for a search that follows it

    @model_validator(mode="before")
    @classmethod
    def _text_means_function(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) else given


class Dataset(Section, ReadingOptions):  # type: ignore[misc]  # mypy misses that both are frozen
    """A registered table, or with `path` a user's file, and how its rows are split."""

    models: list[Name] = Field(min_length=1)
    splits: Count = 2
    max_trials: Count | None = None
    max_splits: Count | None = None  # for the models that have a `max_splits` of their own
    base: Name | None = None
    split: str = "random"
    split_params: dict[str, Any] = {}
    train_rows: list[RowCount] = []
    path: str | None = None
    target: str | None = None
    task: Task | None = None
    drop: list[str] = []
    column_kinds: dict[str, Literal["numeric", "categorical", "date", "text"]] = {}
    skip_missing_target: bool = False
    group_by: str | None = None
    order_by: str | None = None
    series_by: str | list[str] | Literal[False] | None = None
    exposure: str | None = None
    weight: str | None = None
    event: str | None = None
    upper: str | None = None
    test_fraction: float = Field(default=0.2, gt=0, le=0.5)

    _one_size_is_a_list = field_validator("train_rows", mode="before")(_as_list)

    @field_validator("split")
    @classmethod
    def _check_split(cls, split: str) -> str:
        return _named_or_own("split", split, ["random", *SPLITS])

    @model_validator(mode="after")
    def _check(self) -> Self:
        for_files = self.of_the_file.keys()
        if self.base and self.path:
            raise ValueError("takes either `base` or `path`")
        if self.series_by and not self.order_by:
            raise ValueError("`series_by` needs `order_by`")
        if self.split_params and self.split == "random":
            raise ValueError("`split_params` needs a `split` that is not random")
        if self.path is None and for_files:
            raise ValueError(f"`{min(for_files)}` is for your own file, and needs `path`")
        if self.path and (self.target is None) != (self.task == "density"):
            raise ValueError("needs either `target` or `task: density`")
        return self

    @property
    def of_the_file(self) -> dict[str, Any]:
        """The given keys that describe a user's file."""
        return {name: getattr(self, name) for name in self.model_fields_set - _FOR_ANY_TABLE}

    @property
    def split_function(self) -> str | None:
        return None if self.split == "random" else SPLITS.get(self.split, self.split)

    def splits_of(self, model: Model) -> int:
        if model.max_splits is None:
            return self.splits
        return min(self.splits, model.max_splits, self.max_splits or self.splits)


class Study(Section):
    datasets: dict[Name, Dataset] = Field(min_length=1)
    models: dict[Name, Model] = {}
    metrics: dict[Name, Metric] = {}
    reference: str | None = None
    compare_with: list[str] = []

    _one_file_is_a_list = field_validator("compare_with", mode="before")(_as_list)


class Params(Study):
    seed: Seed = 0
    experiment: Name = "priorflow"
    benchmark: Study | None = None


class Config(Study):
    """One study, with its bases and variants resolved, and its sweeps and sizes spelled out."""

    seed: int
    experiment: str = "priorflow"
    # For each data set and model, the entry of the file that it came from.
    dataset_entries: dict[str, str] = {}
    model_entries: dict[str, str] = {}

    def searcher_of(self, name: str) -> str:
        """The model whose search, if it has one, chooses this one's settings."""
        model = self.models[name]
        return str(model.variant_of) if model.inherit else name

    def search_of(self, name: str) -> Search | None:
        return self.models[self.searcher_of(name)].search

    def fitted_on(self, dataset: str) -> list[str]:
        """The models that are run on a data set, and those whose trials are."""
        own = self.datasets[dataset].models
        run = (name for each in self.datasets.values() for name in each.models)
        judged = (n for n in run if (search := self.search_of(n)) and dataset in search.judged_on)
        return list(dict.fromkeys([*own, *map(self.searcher_of, [*own, *judged])]))

    def narrowed(self, datasets: list[str] | None, models: list[str] | None) -> Self:
        """Only the named data sets and models. An entry's name stands for all that it spells."""

        def chosen(kind: str, names: list[str] | None, entries: dict[str, str]) -> set[str]:
            known = {*entries, *entries.values()}
            if wrong := set(names or ()) - known:
                raise PipelineError(unknown(kind, min(wrong), known))
            return {name for name, entry in entries.items() if {name, entry} & set(names or known)}

        of_datasets = chosen("data set", datasets, self.dataset_entries)
        of_models = chosen("model", models, self.model_entries)
        run = {
            name: [model for model in dataset.models if model in of_models and name in of_datasets]
            for name, dataset in self.datasets.items()
        }
        if not any(run.values()):
            raise PipelineError("the study runs none of these models on these data sets")
        searches = (self.search_of(name) for names in run.values() for name in names)
        judges = {name for search in searches if search for name in search.judged_on}
        kept = {
            name: dataset.model_copy(update={"models": run[name]})
            for name, dataset in self.datasets.items()
            if run[name] or name in judges
        }
        return self.model_copy(update={"datasets": kept})
