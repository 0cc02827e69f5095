"""params.yaml, read and checked."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from experiments.errors import PipelineError, unknown
from priorflow.io.options import ReadingOptions

Task = Literal["regression", "classification", "density"]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=80)]  # names become folders
Count = Annotated[int, Field(ge=1, le=10_000, strict=True)]
Folds = Annotated[int, Field(ge=1, le=20, strict=True)]
Value = bool | int | float | str | None
MethodPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]

_OWN_METHODS = {
    "regression": "experiments.methods.supervised:Supervised",
    "classification": "experiments.methods.supervised:Supervised",
    "density": "experiments.methods.density:Density",
}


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
    params: dict[str, Any] = {}  # for the trials only
    space: dict[str, Range] = Field(min_length=1)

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


class Model(Section):
    """A method with its settings. Without `method`, it is priorflow's estimator for the task."""

    method: MethodPath | None = None
    params: dict[str, Any] = {}
    folds: Annotated[Folds, Field(ge=2)] | None = None
    search: Search | None = None
    max_splits: Count | None = None
    variant_of: Name | None = None
    sweep: dict[str, list[int | float]] = Field(default={}, max_length=1)

    def method_for(self, task: str) -> str:
        return self.method or _OWN_METHODS[task]


class Metric(Section):
    """A function of the test rows' prediction and outcomes, and the tasks that it can score."""

    function: MethodPath
    tasks: list[Task | Literal["censored"]] = ["regression"]

    @model_validator(mode="before")
    @classmethod
    def _text_means_function(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) else given


class Dataset(Section, ReadingOptions):  # type: ignore[misc]  # mypy misses that both are frozen
    """A registered data set, or with `path` a user's file."""

    models: list[Name] = Field(min_length=1)
    splits: Count = 2
    max_trials: Count | None = None
    max_splits: Count | None = None  # for the models that have a `max_splits` of their own
    path: str | None = None
    target: str | None = None
    task: Task | None = None
    drop: list[str] = []
    column_kinds: dict[str, Literal["numeric", "categorical", "date", "text"]] = {}
    skip_missing_target: bool = False
    group_by: str | None = None
    order_by: str | None = None
    exposure: str | None = None
    weight: str | None = None
    event: str | None = None
    upper: str | None = None
    test_fraction: float = Field(default=0.2, gt=0, le=0.5)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for_files = self.model_fields_set - {"models", "splits", "max_trials", "max_splits"}
        if self.path is None and for_files:
            raise ValueError(f"`{min(for_files)}` is for your own file, and needs `path`")
        if self.path and (self.target is None) != (self.task == "density"):
            raise ValueError("needs either `target` or `task: density`")
        return self

    def splits_of(self, model: Model) -> int:
        if model.max_splits is None:
            return self.splits
        return min(self.splits, model.max_splits, self.max_splits or self.splits)


class Study(Section):
    datasets: dict[Name, Dataset] = Field(min_length=1)
    models: dict[Name, Model] = {}
    metrics: dict[Name, Metric] = {}


class _Params(Study):
    seed: int = Field(default=0, ge=0, lt=2**31, strict=True)
    benchmark: Study | None = None


class Config(Study):
    """One study, with its variants resolved and its sweeps spelled out."""

    seed: int

    def narrowed(self, datasets: list[str] | None, models: list[str] | None) -> Self:
        """Only the named data sets and models. A sweep's name stands for all of its values."""

        def entry_of(name: str) -> str:
            values = [value for [value] in self.models[name].sweep.values()]
            return name.removesuffix(f"-{values[0]}") if values else name

        known_models = {*self.models, *map(entry_of, self.models)}
        choices = (("data set", datasets, set(self.datasets)), ("model", models, known_models))
        for kind, names, known in choices:
            if wrong := set(names or ()) - known:
                raise PipelineError(unknown(kind, min(wrong), known))
        kept = {}
        for name, dataset in self.datasets.items():
            chosen = [m for m in dataset.models if not models or {m, entry_of(m)} & set(models)]
            if chosen and (not datasets or name in datasets):
                kept[name] = dataset.model_copy(update={"models": chosen})
        if not kept:
            raise PipelineError("the study runs none of these models on these data sets")
        return self.model_copy(update={"datasets": kept})


def load_config(path: Path, benchmark: bool = False) -> Config:
    """Read the default study, or the `benchmark` section, whose models replace their namesakes."""
    try:
        # YAML 1.2, as DVC reads it: `1e-5` is a number and `no` is text.
        params = _Params.model_validate(YAML(typ="safe", pure=True).load(path))
    except YAMLError as error:
        raise PipelineError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "top level"
        message = first["msg"].removeprefix("Value error, ")
        raise PipelineError(f"{path}, {place}: {message}") from None
    study = params.benchmark if benchmark else params
    if study is None:
        raise PipelineError(f"{path} has no `benchmark` section")

    entries = params.models | study.models
    expanded = {name: _expand(name, entries, path) for name in entries}
    datasets = {}
    for name, dataset in study.datasets.items():
        for model in dataset.models:
            if model not in entries:
                raise PipelineError(f"{path}, datasets.{name}: {unknown('model', model, entries)}")
        names = [each for model in dict.fromkeys(dataset.models) for each in expanded[model]]
        datasets[name] = dataset.model_copy(update={"models": names})
    models = {name: model for group in expanded.values() for name, model in group.items()}
    return Config.model_construct(
        seed=params.seed, datasets=datasets, models=models, metrics=params.metrics | study.metrics
    )


def _expand(name: str, entries: dict[str, Model], path: Path) -> dict[str, Model]:
    """A variant takes its base's method, params and folds. A sweep is a model for each value."""
    model = entries[name]
    if model.variant_of:
        bases = [key for key, entry in entries.items() if not (entry.variant_of or entry.sweep)]
        if model.variant_of not in bases:
            raise PipelineError(
                f"{path}, models.{name}: {unknown('base model', model.variant_of, bases)}"
            )
        base = entries[model.variant_of]
        inherited = {"method": model.method or base.method, "params": base.params | model.params}
        folds = model.folds if "folds" in model.model_fields_set else base.folds
        model = model.model_copy(update=inherited | {"folds": folds})
    if not model.sweep:
        return {name: model}
    [(parameter, values)] = model.sweep.items()
    return {
        f"{name}-{value}": model.model_copy(
            update={"params": model.params | {parameter: value}, "sweep": {parameter: [value]}}
        )
        for value in values
    }
