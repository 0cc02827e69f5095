"""Editing any field of priorflow's recipe by a dotted path, and reading a fitted one back."""

import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from experiments.errors import unknown
from priorflow.members import Member, Networks
from priorflow.members.networks.plan import Plan
from priorflow.members.task import Task
from priorflow.recipe import Recipe

PREFIX = "recipe."
Edit = tuple[tuple[str, ...], Any]  # a path, and the value at its end


def edited(recipe: Recipe, edits: dict[str, Any]) -> Recipe:
    """A copy with these values. In a path, a member goes by its name and an item by its position.

    >>> recipe = edited(Recipe(), {"recipe.stack.members.trees.num_leaves": 4})
    >>> [member.num_leaves for member in recipe.stack.members if member.name == "trees"]
    [4]
    """
    for name, value in edits.items():
        try:
            recipe = _with(recipe, tuple(name.removeprefix(PREFIX).split(".")), _frozen(value))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return recipe


def with_recipe(estimator: Any, recipe: Recipe) -> None:
    """Give it `recipe`, in place of the keywords that a recipe says too."""
    defaults = type(estimator)().get_params()
    said = {"preset", "members", *(each.name for each in fields(Networks))} & defaults.keys()
    estimator.set_params(**{name: defaults[name] for name in said}, recipe=recipe)


def network_settings(recipe: Recipe) -> dict[str, Any]:
    """What the networks of a fitted recipe got, under the estimators' keywords."""
    plans = (member.plan for member in recipe.stack.members if isinstance(member, Networks))
    if (plan := next(plans, None)) is None:
        return {}
    settings: dict[str, Any] = {
        "model": plan.model,
        "inference": plan.inference,
        "n_hidden": len(plan.hidden_dims),
        "hidden_size": next(iter(plan.hidden_dims), None),
        "max_steps": plan.steps,
        "batch_size": plan.batch_size,
        "learning_rate": plan.learning_rate,
        "patience": plan.patience,
        "n_members": len(plan.settings),
        **dict(zip(("prior_sigma_1", "prior_sigma_2", "prior_pi"), plan.prior, strict=True)),
    }
    for name in ("kl_weight", "dropout"):
        values = list(dict.fromkeys(getattr(each, name) for each in plan.settings))
        settings[name] = values[0] if len(values) == 1 else values
    if plan.head == "mixture":
        settings["head"] = "mixture" if plan.head_size > 1 else "gaussian"
    elif plan.learns == "density":
        settings["n_blocks"] = plan.head_size
    return settings


@dataclass(kw_only=True, eq=False, repr=False)
class _NetworksWithEdits(Networks):
    """The networks' plan is made only when the table is known, so its `edits` wait here."""

    edits: tuple[Edit, ...] = ()

    @property
    def name(self) -> str:
        return "networks"

    def variants(self, task: Task, preset: str) -> list[Any]:
        planned = Networks(**_keywords_of(self)).variants(task, preset)
        for member in planned:
            for path, value in self.edits:
                member.plan = _with(member.plan, path, value)
        return planned


def _keywords_of(networks: Networks) -> dict[str, Any]:
    return {each.name: getattr(networks, each.name) for each in fields(Networks)}


def _with(whole: Any, path: tuple[str, ...], value: Any) -> Any:
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(whole, tuple):
        names = [getattr(item, "name", str(index)) for index, item in enumerate(whole)]
        _require(step, names)
        pairs = zip(names, whole, strict=True)
        return tuple(_with(item, rest, value) if name == step else item for name, item in pairs)
    if isinstance(whole, Networks) and step == "plan" and whole.plan is None and rest:
        _require(rest[0], [each.name for each in fields(Plan)])
        edits = (*getattr(whole, "edits", ()), (rest, value))
        return _NetworksWithEdits(**_keywords_of(whole), edits=edits)
    if isinstance(whole, Member):
        _require(step, list(whole.get_params(deep=False)))
        member = copy.copy(whole)
        setattr(member, step, _with(getattr(whole, step), rest, value))
        member._validate_params()
        return member
    if not is_dataclass(whole) or isinstance(whole, type):
        raise ValueError(f"{whole!r} has no field {step!r}")
    _require(step, [each.name for each in fields(whole)])
    return replace(whole, **{step: _with(getattr(whole, step), rest, value)})


def _require(name: str, known: list[str]) -> None:
    if name not in known:
        raise ValueError(unknown("field", name, known))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
