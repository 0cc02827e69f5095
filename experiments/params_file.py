"""Reading a params file into a `Config`: one entry may spell many data sets or models."""

import itertools
import math
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from experiments.config import Config, Dataset, Model, Params, Study
from experiments.errors import PipelineError, unknown

_MOST_POINTS, _LONGEST_NAME = 1000, 80
_SEEDS = ("seed", "random_state", "recipe.seed")
_ACQUIRE = "acquire."


def load_config(path: Path, benchmark: bool = False) -> Config:
    """Read the default study, or the `benchmark` section, whose models replace their namesakes."""
    try:
        # YAML 1.2, as DVC reads it: `1e-5` is a number and `no` is text.
        params = Params.model_validate(YAML(typ="safe", pure=True).load(path))
        study = params.benchmark if benchmark else params
        if study is None:
            raise PipelineError("top level: there is no `benchmark` section")
        return _expanded(params, study)
    except YAMLError as error:
        raise PipelineError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        raise PipelineError(f"{path}, {_first_mistake(error)}") from None
    except PipelineError as error:
        raise PipelineError(f"{path}, {error}") from None


def _first_mistake(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"])) or "top level"
    return f"{place}: {first['msg'].removeprefix('Value error, ')}"


def _expanded(params: Params, study: Study) -> Config:
    entries = params.models | study.models
    grids = {name: _grid(name, _resolved(name, entries)) for name in entries}
    curves = {name: _sizes(name, study.datasets, grids) for name in study.datasets}
    models, model_entries = _merged("models", grids)
    datasets, dataset_entries = _merged("datasets", curves)
    config = Config.model_construct(
        seed=params.seed,
        experiment=params.experiment if study is params else f"{params.experiment}-benchmark",
        datasets=datasets,
        models=models,
        metrics=params.metrics | study.metrics,
        reference=study.reference,
        compare_with=study.compare_with,
        dataset_entries=dataset_entries,
        model_entries=model_entries,
    )
    for name in datasets:
        _check_models_on(name, config)
    return config


def _merged(section: str, groups: dict[str, dict[str, Any]]) -> tuple[Any, dict[str, str]]:
    """All that the entries spell, by name, and the entry that each came from."""
    entries: dict[str, str] = {}
    for entry, group in groups.items():
        for name in group:
            if entries.setdefault(name, entry) != entry:
                raise PipelineError(f"{section}: {entries[name]} and {entry} both give {name!r}")
    return {name: groups[entry][name] for name, entry in entries.items()}, entries


def _resolved(name: str, entries: dict[str, Model]) -> Model:
    """A variant takes what it does not change from its base, the searched settings included.

    One that changes nothing is its base without the search.
    """
    model = entries[name]
    if not model.variant_of:
        return model
    bases = [key for key, entry in entries.items() if not (entry.variant_of or entry.sweep)]
    if model.variant_of not in bases:
        raise PipelineError(f"models.{name}: {unknown('base model', model.variant_of, bases)}")
    base, given = entries[model.variant_of], model.model_fields_set
    searched = list(base.search.space) if base.search else []
    if wrong := set(model.inherit or ()) - set(searched):
        raise PipelineError(f"models.{name}: {unknown('searched setting', min(wrong), searched)}")
    taken: dict[str, Any] = {
        key: getattr(base, key) for key in ("folds", "seed", "acquire") if key not in given
    }
    taken |= {"method": model.method or base.method, "params": base.params | model.params}
    is_changed = model.params or model.sweep or given & {"method", "folds", "seed"}
    if is_changed and not given & {"inherit", "search", "acquire"}:
        inherited = [key for key in searched if key not in model.params]
    else:
        inherited = model.inherit or []
    taken["inherit"] = [key for key in inherited if key not in model.sweep] or None
    return model.model_copy(update=taken)


def _grid(name: str, model: Model) -> dict[str, Model]:
    """A sweep is a model for each combination of its values."""
    if not model.sweep:
        return {name: model}
    if (size := math.prod(map(len, model.sweep.values()))) > _MOST_POINTS:
        raise PipelineError(
            f"models.{name}.sweep has {size:,} points; the most is {_MOST_POINTS:,}"
        )
    if both := model.sweep.keys() & (model.search.space if model.search else ()):
        raise PipelineError(f"models.{name}: {min(both)} is both swept and searched")
    grid: dict[str, Model] = {}
    for values in itertools.product(*model.sweep.values()):
        label = "-".join([name, *map(_label, values)])
        point = dict(zip(model.sweep, values, strict=True))
        if len(label) > _LONGEST_NAME or (label in grid and grid[label].point != point):
            raise PipelineError(f"models.{name}.sweep: the name {label!r} is too long, or taken")
        try:
            grid[label] = _at(model, point)
        except ValidationError as error:
            raise PipelineError(f"models.{name}.sweep.{_first_mistake(error)}") from None
    return grid


def _label(value: Any) -> str:
    """
    >>> [_label(value) for value in (1e-05, -2, "laplace", ["trees", "linear"])]
    ['1e-05', '-2', 'laplace', 'trees_linear']
    """
    return re.sub(r"[^\w.-]+", "_", str(value)).strip("_")


def _at(model: Model, point: dict[str, Any]) -> Model:
    keys = model.model_dump(exclude_defaults=True)
    for name, value in point.items():
        if name in _SEEDS:
            keys["seed"] = value
        elif name.startswith(_ACQUIRE):
            keys.setdefault("acquire", {})[name.removeprefix(_ACQUIRE)] = value
        else:
            keys.setdefault("params", {})[name] = value
    return Model.model_validate(keys | {"sweep": {name: [point[name]] for name in point}})


def _sizes(
    name: str, entries: dict[str, Dataset], grids: dict[str, dict[str, Model]]
) -> dict[str, Dataset]:
    """A data set for each of `train_rows`. Without a path, its `base` is a registered table."""
    dataset = entries[name]
    for model in dataset.models:
        if model not in grids:
            raise PipelineError(f"datasets.{name}: {unknown('model', model, grids)}")
    keys: dict[str, Any] = {
        "models": [each for model in dict.fromkeys(dataset.models) for each in grids[model]]
    }
    visited = [name]
    while (base := entries[visited[-1]].base) in entries and base != visited[-1]:
        if base in visited:
            raise PipelineError(f"datasets.{name}: its `base` leads back to {base}")
        visited.append(str(base))
    owner = entries[visited[-1]]
    keys |= owner.of_the_file | {"base": owner.base or visited[-1]}
    dataset = dataset.model_copy(update=keys)
    if dataset.split_function and (dataset.group_by or dataset.order_by):
        raise PipelineError(
            f"datasets.{name}: `group_by` and `order_by` decide the splits, so leave `split` out"
        )
    if len(sizes := list(dict.fromkeys(dataset.train_rows))) < 2:
        return {name: dataset}
    return {f"{name}-{n}": dataset.model_copy(update={"train_rows": [n]}) for n in sizes}


def _check_models_on(name: str, config: Config) -> None:
    dataset, place = config.datasets[name], f"datasets.{config.dataset_entries[name]}"
    for label in dataset.models:
        model = config.models[label]
        if model.acquire and (not dataset.train_rows or dataset.group_by or dataset.order_by):
            raise PipelineError(
                f"{place}: {label} acquires rows, which needs `train_rows`, and rows that are "
                "neither grouped nor ordered"
            )
        search = config.search_of(label)
        for judge in search.judged_on if search else ():
            if judge not in config.datasets:
                problem = unknown("data set", judge, config.datasets)
                raise PipelineError(f"models.{label}.search.judged_on: {problem}")
            own = config.datasets[judge]
            if own.group_by or own.order_by:
                raise PipelineError(f"datasets.{judge}: related rows cannot judge a shared search")
            if own.base == dataset.base and (judge != name or dataset.splits_of(model) > 1):
                raise PipelineError(
                    f"{place}: {judge} judges the search of {label} on rows that other splits of "
                    "that table test on. Keep to that one entry, with `splits: 1`"
                )
