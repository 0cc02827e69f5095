"""From the options of `priorflow fit` to an estimator."""

import re
from typing import Any

import priorflow
from priorflow.cli.messages import flag_for
from priorflow.cli.saved import ESTIMATORS
from priorflow.io.errors import InputError, listed, quoted
from priorflow.io.reader import TypedTable
from priorflow.io.roles import RELATIONS
from priorflow.table.levels import level_key


def read_choices(choices: dict[str, Any]) -> dict[str, Any]:
    """The estimator's parameters. `choices` are as typed, and None where the user gave none."""
    parameters = {name: value for name, value in choices.items() if value is not None}
    if not re.fullmatch(r"cpu|cuda(:\d+)?", parameters["device"]):
        raise InputError(f"--device takes cpu or cuda; got {quoted(parameters['device'])}")
    for name, (read, form) in _READERS.items():
        try:
            if parameters.get(name, "auto") != "auto":
                parameters[name] = read(parameters[name])
        except ValueError:
            given = listed([choices[name]] if isinstance(choices[name], str) else choices[name])
            raise InputError(f"{flag_for(name)} takes {form}; got {given}") from None
    return parameters


def new_estimator(table: TypedTable, parameters: dict[str, Any]) -> Any:
    estimator = getattr(priorflow, ESTIMATORS[table.task])(column_kinds=table.kinds)
    parameters = parameters | {role: table.roles[role] for role in RELATIONS if role in table.roles}
    for name in parameters.keys() - estimator.get_params().keys():
        raise InputError(f"{flag_for(name)} does not apply to {table.task}")
    if isinstance(weights := parameters.get("class_weight"), dict):
        parameters["class_weight"] = _by_class(weights, table)
    if signs := parameters.get("monotonic"):
        parameters["monotonic"] = {table.sheet.find_column(n): sign for n, sign in signs.items()}
    if names := parameters.get("series_by"):
        is_none = names == ["none"] and "none" not in table.kinds
        parameters["series_by"] = not is_none and [table.sheet.find_column(n) for n in names]
    try:
        estimator.set_params(**parameters)._validate_params()
    except ValueError as error:
        message = re.sub(r"The '(\w+)' parameter of \w+", lambda m: flag_for(m[1]), str(error))
        raise InputError(message) from error
    return estimator


def _by_class(weights: dict[str, float], table: TypedTable) -> dict[str, float]:
    """A weight for every class, under its spelling in the table."""
    assert table.target is not None
    classes = {level_key(label): label for label in table.target.unique()}
    for label in (label for label in weights if level_key(label) not in classes):
        known = listed(classes.values(), 8)
        raise InputError(f"--class-weight names {quoted(label)}, but the classes are {known}")
    given = {classes[level_key(label)]: weight for label, weight in weights.items()}
    return dict.fromkeys(classes.values(), 1.0) | given


def _support(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high


def _class_weights(texts: list[str]) -> str | dict[str, float]:
    if texts == ["balanced"]:
        return "balanced"
    weights = {label: float(weight) for label, weight in (text.rsplit("=", 1) for text in texts)}
    if not all(0 <= weight < float("inf") for weight in weights.values()):
        raise ValueError(weights)
    return weights


def _atoms(text: str) -> list[float] | None:
    return None if text == "none" else [float(each) for each in text.split(",")]


_READERS: dict[str, tuple[Any, str]] = {
    "support": (_support, "LOW:HIGH or LOW:"),
    "grid": (lambda text: None if text == "none" else float(text), "a step or 'none'"),
    "atoms": (_atoms, "numbers such as 0,500, or 'none'"),
    "members": (lambda text: [name.strip() for name in text.split(",")], "names"),
    "class_weight": (_class_weights, "CLASS=WEIGHT or 'balanced'"),
}
