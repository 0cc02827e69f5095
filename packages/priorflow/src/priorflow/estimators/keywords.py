"""The door: an estimator's keywords are checked and translated into a draft of a `Recipe`."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

from priorflow.members import MEMBERS, Member, Networks, Sampled
from priorflow.members.foreign import Foreign
from priorflow.members.networks.outputs import FLOW_MODELS
from priorflow.members.networks.plan import INFERENCE_AT_MODES
from priorflow.recipe import Recipe, Stack, Weighing

_OF_THE_PRIOR = ("prior_sigma_1", "prior_sigma_2", "prior_pi", "kl_weight")
_OF_NETWORKS = tuple(each.name for each in fields(Networks) if each.name != "plan")
_CHECKS_OF_THE_ENSEMBLE, _REPEATS_OF_THE_BEST = 5, 5
IDLE_FRACTION = ("validation_fraction",), "fit was given validation_data"
# The keywords that describe the table or the run, each with its place in a recipe.
_PLACES = {
    "column_kinds": ("columns", "kinds"),
    "crossed_columns": ("columns", "crossed"),
    "monotonic": ("columns", "monotonic"),
    "validation_fraction": ("validation", "fraction"),
    "conformal": ("validation", "conformal"),
    **{name: ("columns", name) for name in ("group_by", "order_by", "series_by", "exposure")},
    **{name: ("shape", name) for name in ("support", "grid", "atoms", "class_weight")},
}


def described(estimator: Any, seed: int) -> Recipe:
    """The estimator's recipe or a new one, with what its keywords say of the table and the run."""
    given, recipe = (
        _given(estimator),
        estimator.recipe or Recipe(seed=seed, preset=estimator.preset),
    )
    for name in given.keys() & _PLACES.keys():
        part, place = _PLACES[name]
        recipe = replace(
            recipe, **{part: replace(getattr(recipe, part), **{place: _frozen(given[name])})}
        )
    if isinstance(estimator.cv, Integral):
        recipe = replace(recipe, validation=replace(recipe.validation, n_splits=int(estimator.cv)))
    return replace(
        recipe,
        seed=seed if "random_state" in given else recipe.seed,
        time_budget=given.get("time_budget", recipe.time_budget),
    )


def with_members(estimator: Any, recipe: Recipe) -> Recipe:
    """`recipe`, with the stack that the estimator's keywords ask for."""
    if estimator.recipe is not None:
        if tuned := sorted(_given(estimator).keys() & {"preset", "members", *_OF_NETWORKS}):
            raise ValueError(
                f"{tuned[0]} cannot go with a recipe: edit a copy of the recipe instead"
            )
        return recipe
    options = estimator.get_params(deep=False)
    if estimator.members is not None:
        options["members"] = _read_members(estimator.members)
    _refuse_conflicts(options)
    warn_of_idle(estimator, _idle_keywords(options))
    chosen = options["members"] or ([Networks()] if _networks_only(options) else None)
    members = tuple(
        _with_keywords(member, options)
        for member in chosen or Stack.usual().members
        if chosen or options["weight_uncertainty"] or not isinstance(member, Sampled)
    )
    is_single = estimator.model != "ensemble"
    weighing = Weighing(calibrates=not is_single)
    if estimator.inference in INFERENCE_AT_MODES:  # a mode says little about new rows' noise
        weighing = Weighing(spread=1.0, spread_sd=0.3, width_sd=1.0, squared_error=0.0)
    is_one_network = any(getattr(each, "model", None) not in (None, "ensemble") for each in members)
    n_repeats = _REPEATS_OF_THE_BEST if recipe.preset == "best" and not is_one_network else 1
    stack = Stack(members=members, are_optional=not chosen, n_repeats=n_repeats, weighing=weighing)
    return replace(
        recipe, stack=stack, validation=replace(recipe.validation, sets_rows_aside=is_single)
    )


def _with_keywords(member: Member, options: Mapping[str, Any]) -> Member:
    if isinstance(member, Networks) and not member.plan:
        return member.with_defaults(**{name: options.get(name) for name in _OF_NETWORKS})
    if isinstance(member, Sampled):
        return member.with_defaults(steps=options["max_steps"])
    return member


def warn_of_idle(estimator: Any, reasons: Iterable[tuple[tuple[str, ...], str]]) -> None:
    """Warn once of each keyword among the `reasons` that is not at its default."""
    given = _given(estimator)
    for names, reason in reasons:
        for name in (name for name in names if name in given):
            warnings.warn(f"{name}={given.pop(name)!r} has no effect: {reason}", stacklevel=2)


def _given(estimator: Any) -> dict[str, Any]:
    """The keywords that are not at their defaults."""
    own = next(kind for kind in type(estimator).__mro__ if kind.__module__.startswith("priorflow."))
    values = {
        name: (getattr(estimator, name), each.default)
        for name, each in inspect.signature(own).parameters.items()
    }
    return {name: value for name, (value, default) in values.items() if _frozen(value) != default}


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(value.items())
    is_list = isinstance(value, list | tuple | range) or int(getattr(value, "ndim", 0)) > 0
    return tuple(map(_frozen, value)) if is_list else value


def _read_members(given: Any) -> list[Member]:
    named = {kind().name: kind for kind in MEMBERS}

    def read(member: Any) -> Any:
        if isinstance(member, str):
            return named[member]() if member in named else None
        if isinstance(member, Member):
            member._validate_params()
            return member
        is_estimator = hasattr(member, "fit") and not isinstance(member, type)
        return Foreign(member) if is_estimator else None

    members = [read(member) for member in given]
    if not members or None in members:
        raise ValueError(
            "members must be a list of members, such as [Networks(), Trees()], of their names "
            f"({', '.join(named)}), or of scikit-learn estimators; got {given!r}"
        )
    return members


def _networks_only(options: Mapping[str, Any]) -> str | None:
    """The choice that rules other members out, if there is one."""
    if options["model"] != "ensemble":
        return f"model={options['model']!r}"
    if options.get("head") == "spline":
        return "head='spline'"
    return None


def _refuse_conflicts(options: Mapping[str, Any]) -> None:
    model, head, members = options["model"], options.get("head", "auto"), options["members"]
    if options["dropout"] and model in ("bayesian_mlp", "wide"):
        raise ValueError(f"model={model!r} has no dropout")
    if options["crossed_columns"] and model != "wide":
        raise ValueError("crossed_columns is for model='wide'")
    if head != "auto" and model in FLOW_MODELS:
        raise ValueError(f"head={head!r} needs a model that is no flow")
    if (inference := options["inference"]) != "variational":
        if model not in ("bayesian_mlp", "wide"):
            raise ValueError(
                f"inference={inference!r} is for model='bayesian_mlp' or 'wide', not {model!r}"
            )
        if not options["weight_uncertainty"]:
            raise ValueError(f"inference={inference!r} cannot go with weight_uncertainty=False")
    is_one_network = members is None or [type(member) for member in members] == [Networks]
    if not is_one_network and (choice := _networks_only(options)):
        raise ValueError(f"with {choice}, members can only be [Networks()]")


def _idle_keywords(options: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Keywords of a `Regressor` or `Classifier` that would do nothing, with the reason."""
    model = options["model"]
    members: list[Member] = options["members"] or [Networks()]
    own = [member.get_params() for member in members if isinstance(member, Networks)]
    if not own:
        yield _OF_NETWORKS[1:], "it is for the networks, which are not among the members"
        return
    given = tuple(name for name in own[0] if all(each[name] is not None for each in own))
    yield given, "Networks has its own value"
    has_flow = model in FLOW_MODELS
    if not has_flow and options.get("head") != "spline":
        yield ("n_blocks",), "it is the depth of a flow, or of head='spline'"
    if model != "ensemble":
        yield ("n_members", "embedding"), f"model={model!r} is one network, with no embeddings"
        if options["max_steps"] is not None:
            yield ("preset",), f"for model={model!r} it only sets max_steps"
    elif not has_flow and (options["patience"] or 0) >= _CHECKS_OF_THE_ENSEMBLE:
        yield ("patience",), f"the ensemble makes only {_CHECKS_OF_THE_ENSEMBLE} checks"
    if (inference := options["inference"]) != "variational":
        yield ("kl_weight",), f"inference={inference!r} gives the prior its full weight"
        yield ("learning_rate",), f"inference={inference!r} chooses its own step sizes"
        yield ("patience", "time_budget"), f"inference={inference!r} always takes all its steps"
    if model == "wide":
        yield ("n_hidden", *["hidden_size"] * (not has_flow)), "model='wide' has no hidden layers"
    if options["n_hidden"] == 0:
        yield ("dropout", *["hidden_size"] * (not has_flow)), "n_hidden=0 leaves no hidden layer"
    if model in FLOW_MODELS:
        yield (*_OF_THE_PRIOR, "weight_uncertainty"), "a flow's weights have no prior"
    if not options["weight_uncertainty"]:
        yield _OF_THE_PRIOR, "weight_uncertainty=False trains with no prior"
    if options["kl_weight"] == 0:
        yield ("prior_sigma_2",), "kl_weight=0 leaves the prior out of the loss"
    is_gaussian_by_default = model == "ensemble" or inference != "variational"
    if options["prior_pi"] == 1 or (options["prior_pi"] is None and is_gaussian_by_default):
        yield ("prior_sigma_2",), "the prior is one Gaussian unless prior_pi is under 1"
    if options["prior_pi"] == 0:
        yield ("prior_sigma_1",), "prior_pi=0 leaves only prior_sigma_2"
