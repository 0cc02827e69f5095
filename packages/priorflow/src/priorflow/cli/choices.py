"""From the options of `priorflow fit` to an estimator."""

import re
from collections.abc import Callable
from typing import Any

import priorflow
from priorflow.cli.messages import flag_for
from priorflow.io.errors import InputError, listed, quoted
from priorflow.io.reader import TypedTable
from priorflow.io.roles import RELATIONS
from priorflow.table.levels import level_key

ESTIMATORS = {
    "regression": "Regressor",
    "classification": "Classifier",
    "density": "DensityEstimator",
}
_SIGNS = {"1": 1, "+1": 1, "up": 1, "-1": -1, "down": -1}


def read_choices(choices: dict[str, Any]) -> dict[str, Any]:
    """The estimator's parameters. `choices` are as typed, and None where the user gave none."""
    parameters = {name: value for name, value in choices.items() if value is not None}
    if not re.fullmatch(r"cpu|cuda(:\d+)?", parameters["device"]):
        raise InputError(f"--device takes cpu or cuda; got {quoted(parameters['device'])}")
    for name, (read, form) in _READERS.items():
        if (text := parameters.get(name, "auto")) != "auto":
            parameters[name] = _read(name, text, read, form)
    for name in _PAIRS:
        if name in parameters:
            parameters[name] = read_pairs(name, parameters[name])
    return parameters


def read_pairs(option: str, texts: list[str]) -> dict[str, Any] | str:
    """The values of a repeated option, by name.

    >>> read_pairs("monotonic", ["income=down", "debt=1"])
    {'income': -1, 'debt': 1}
    """
    if option == "class_weight" and texts == ["balanced"]:
        return "balanced"
    read_value, form = _PAIRS[option]

    def read_pair(text: str) -> tuple[str, Any]:
        name, value = text.rsplit("=", 1)
        return name, read_value(value.strip())

    pairs: dict[str, Any] = {}
    for name, value in (_read(option, text, read_pair, form) for text in texts):
        if name in pairs and pairs[name] != value:
            raise InputError(f"{flag_for(option)} names {quoted(name)} twice")
        pairs[name] = value
    return pairs


def _read(option: str, text: str, read: Callable[[str], Any], form: str) -> Any:
    try:
        return read(text)
    except (KeyError, ValueError):
        raise InputError(f"{flag_for(option)} takes {form}; got {quoted(text)}") from None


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


def _weight(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def _atoms(text: str) -> list[float] | None:
    return None if text == "none" else [float(each) for each in text.split(",")]


_READERS: dict[str, tuple[Any, str]] = {
    "support": (_support, "LOW:HIGH or LOW:"),
    "grid": (lambda text: None if text == "none" else float(text), "a step or 'none'"),
    "atoms": (_atoms, "numbers such as 0,500, or 'none'"),
    "members": (lambda text: [name.strip() for name in text.split(",")], "names"),
}
_PAIRS: dict[str, tuple[Any, str]] = {
    "class_weight": (_weight, "CLASS=WEIGHT or 'balanced'"),
    "costs": (float, "CLASS=COST, such as fraud=20"),
    "monotonic": (lambda text: _SIGNS[text.lower()], "COLUMN=up or COLUMN=down"),
}
