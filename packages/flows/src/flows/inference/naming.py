"""Parameters by name, and their places among the columns of a flat tensor."""

import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

Shapes = Mapping[str, tuple[int, ...]]


def column_names(shapes: Shapes) -> list[str]:
    """`rate` for a number, and `effects[0]`, `effects[1]`, ... for an array."""
    names = [
        f"{name}[{', '.join(map(str, index))}]" if shape else name
        for name, shape in shapes.items()
        for index in itertools.product(*map(range, shape))
    ]
    if len(set(names)) < len(names):
        raise ValueError(f"two parameters are both called {max(names, key=names.count)!r}")
    return names


def by_name(theta: Tensor, shapes: Shapes) -> dict[str, Tensor]:
    """(B, D) to (B, *shape) for each name. A number is (B, 1), so that it broadcasts with data."""
    parts = theta.split([math.prod(shape) for shape in shapes.values()], 1)
    return {
        name: part.reshape(len(theta), *(shape or (1,)))
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def arguments(function: Callable[..., Any], known: Collection[str], role: str) -> list[str]:
    """The names among `known` that `function` asks for."""
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.name not in known and parameter.default is parameter.empty and not is_variadic:
            raise TypeError(f"{role} asks for {parameter.name!r}, but can have only {list(known)}")
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return list(known)
    return [parameter.name for parameter in parameters if parameter.name in known]


@dataclass(frozen=True)
class Named:
    """A function of named parameters as one of a flat tensor. It pickles if the function does."""

    function: Callable[..., Any]
    shapes: Shapes
    names: list[str]

    def __call__(self, theta: Tensor) -> Any:
        values = by_name(theta, self.shapes)
        return self.function(**{name: values[name] for name in self.names})


def on_flat_tensor(function: Callable[..., Any], shapes: Shapes, role: str) -> Callable[..., Any]:
    """A function that can be called with one argument takes the flat tensor; any other, names."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Compiled functions, such as torch's own, have no signature.
        return function
    try:
        (first,) = signature.bind(None).arguments
    except TypeError:
        return Named(function, shapes, arguments(function, shapes, role))
    if first in shapes and len(shapes) > 1 and first != "theta":
        warnings.warn(
            f"{role} gets all the parameters as one tensor, though its argument is named after one "
            f"of them. To get that one alone, write (*, {first})",
            stacklevel=3,
        )
    return function
