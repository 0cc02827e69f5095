"""Fitted models as plain data: JSON and arrays, and the way back. No code is ever stored."""

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Arrays = dict[str, NDArray[Any]]

_CLASSES: dict[str, type["Plain"]] = {}


class Plain:
    """The base of what a model file can hold: a dataclass of JSON values, arrays and its like.

    A class's name and its fields' names are part of the file format.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _CLASSES[_stored_name(cls)] = cls

    def contents(self) -> dict[str, Any]:
        """The keywords that make this object again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        # What was built from the contents and cached, such as a booster, is left behind.
        return self.contents()


def pack(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON, in which each array is a name. The arrays are added to `arrays`."""
    if isinstance(value, Plain):
        return {"class": _stored_name(type(value)), "of": pack(value.contents(), arrays)}
    if isinstance(value, dict):
        return {"dict": [[pack(key, arrays), pack(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [pack(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name := str(len(arrays))] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, np.generic | np.ndarray):
        return pack(value.tolist(), arrays)
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a model file cannot hold {value!r}, of type {type(value).__name__}")


def unpack(value: Any, arrays: Arrays) -> Any:
    """The inverse of `pack`. Only classes that are already imported can be named."""
    match value:
        case {"class": name, "of": contents}:
            if name not in _CLASSES:
                raise ValueError(
                    f"the model needs the class {name.removeprefix('user.')}: "
                    "import or define it before you load the file"
                )
            return _CLASSES[name](**unpack(contents, arrays))
        case {"dict": pairs}:
            return {unpack(key, arrays): unpack(item, arrays) for key, item in pairs}
        case {"tuple": items}:
            return tuple(unpack(items, arrays))
        case {"array": name}:
            return arrays[name]
        case list():
            return [unpack(item, arrays) for item in value]
    return value


def _stored_name(cls: type) -> str:
    return cls.__name__ if cls.__module__.startswith("priorflow.") else f"user.{cls.__name__}"
