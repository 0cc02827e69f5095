"""Keywords that the chosen model cannot use: an error if that matters, and else a warning."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from priorflow.members import Member, Networks
from priorflow.members.networks.outputs import FLOW_MODELS

_OF_THE_PRIOR = ("prior_sigma_1", "prior_sigma_2", "prior_pi", "kl_weight")
_OF_NETWORKS = (
    *("head", "embedding", "n_members", "hidden_size", "n_hidden", "n_blocks", "dropout"),
    *("weight_uncertainty", "learning_rate", "batch_size", "max_steps", "patience", "device"),
    *_OF_THE_PRIOR,
)
_CHECKS_OF_THE_ENSEMBLE = 5
IDLE_FRACTION = ("validation_fraction",), "fit was given validation_data"


def networks_only(options: Mapping[str, Any], n_targets: int) -> str | None:
    """The choice that rules other members out, if there is one."""
    if options["model"] != "ensemble":
        return f"model={options['model']!r}"
    if options.get("head") == "spline":
        return "head='spline'"
    return "several targets" if n_targets > 1 else None


def refuse_conflicts(options: Mapping[str, Any], n_targets: int) -> None:
    model, head, members = options["model"], options.get("head", "auto"), options["members"]
    if options["dropout"] and model in ("bayesian_mlp", "wide"):
        raise ValueError(f"model={model!r} has no dropout")
    if options["crossed_columns"] and model != "wide":
        raise ValueError("crossed_columns is for model='wide'")
    if head != "auto" and (model in FLOW_MODELS or n_targets > 1):
        raise ValueError(f"head={head!r} needs a single target, and a model that is no flow")
    if (inference := options["inference"]) != "variational":
        if model not in ("bayesian_mlp", "wide"):
            raise ValueError(
                f"inference={inference!r} is for model='bayesian_mlp' or 'wide', not {model!r}"
            )
        if n_targets > 1:
            raise ValueError(f"inference={inference!r} needs a single target")
        if not options["weight_uncertainty"]:
            raise ValueError(f"inference={inference!r} cannot go with weight_uncertainty=False")
    is_one_network = members is None or [type(member) for member in members] == [Networks]
    if not is_one_network and (choice := networks_only(options, n_targets)):
        raise ValueError(f"with {choice}, members can only be [Networks()]")


def warn_of_idle(estimator: Any, reasons: Iterable[tuple[tuple[str, ...], str]]) -> None:
    """Warn once of each keyword among the `reasons` that is not at its default."""
    defaults, warned = inspect.signature(type(estimator)).parameters, set()
    for names, reason in reasons:
        for name in names:
            value = getattr(estimator, name, None)
            if name in defaults and name not in warned and value != defaults[name].default:
                warned.add(name)
                warnings.warn(f"{name}={value!r} has no effect: {reason}", stacklevel=2)


def idle_keywords(
    options: Mapping[str, Any], n_targets: int
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Keywords of a `Regressor` or `Classifier` that would do nothing, with the reason."""
    model = options["model"]
    members: list[Member] = options["members"] or [Networks()]
    own = [member.get_params() for member in members if isinstance(member, Networks)]
    if not own:
        yield _OF_NETWORKS, "it is for the networks, which are not among the members"
        return
    given = tuple(name for name in own[0] if all(each[name] is not None for each in own))
    yield given, "Networks has its own value"
    has_flow = model in FLOW_MODELS or n_targets > 1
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
