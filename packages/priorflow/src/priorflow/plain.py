"""Fitted models as plain data: JSON and arrays, and the way back. No code is ever stored."""

import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Arrays = dict[str, NDArray[Any]]

_CLASSES: dict[str, type["Plain"]] = {}  # priorflow's own, by tag
_USER_CLASSES: dict[str, list[type["Plain"]]] = {}  # each definition of a "module:qualified.Name"
_USER, _SCRIPT = "user.", "__main__"


class UnknownClass(ValueError):
    """A model has a member or a kind of column of the user's, which this process lacks."""


class NeedsPickle(TypeError, ValueError):
    """A model cannot be saved as plain data."""


class Plain:
    """The base of what a model file can hold: a dataclass of JSON values, arrays and its like.

    Files know one of priorflow's classes by its `tag`, so its name and module may change. A field
    that is renamed keeps its place in files through `metadata={"tag": "the old name"}`.
    """

    tag: ClassVar[str] = ""

    def __init_subclass__(cls, tag: str = "", **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not is_own(cls):
            _USER_CLASSES.setdefault(_home(cls), []).append(cls)
            return
        cls.tag = tag
        if tag:
            _CLASSES[tag] = cls

    def contents(self) -> dict[str, Any]:
        """The keywords that make this object again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        # What was built from the contents and cached, such as a booster, is left behind.
        return self.contents()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The pipeline pickles some models, and an earlier pickle has a field under its tag.
        self.__dict__.update(_by_name(type(self), state))


def pack(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON, in which each array is a name. The arrays are added to `arrays`."""
    if isinstance(value, Plain):
        tags = _field_tags(type(value))
        contents = {tags.get(name, name): item for name, item in value.contents().items()}
        return _naming(type(value)) | {"of": pack(contents, arrays)}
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
    if hasattr(value, "fit"):
        raise NeedsPickle(
            f"the model holds another library's estimator, {type(value).__name__}, which only a "
            "pickle can store. A model file holds none, so use pickle or joblib for this model"
        )
    raise TypeError(f"a model file cannot hold {value!r}, of type {type(value).__name__}")


def unpack(
    value: Any, arrays: Arrays, upgrade: Callable[[str, Any], tuple[str, Any]] | None = None
) -> Any:
    """The inverse of `pack`. Only classes that are already imported can be named.

    `upgrade` takes the name and contents of an object of an earlier format, and gives today's.
    """

    def inner(item: Any) -> Any:
        return unpack(item, arrays, upgrade)

    match value:
        case {"class": name, "of": stored} if name.startswith(_USER):
            cls = _user_class(value)
            return cls(**_by_name(cls, inner(stored)))
        case {"class": name, "of": stored}:
            tag, contents = upgrade(name, inner(stored)) if upgrade else (name, inner(stored))
            return built(tag, **contents)
        case {"dict": pairs}:
            return {inner(key): inner(item) for key, item in pairs}
        case {"tuple": items}:
            return tuple(inner(items))
        case {"array": name}:
            return arrays[name]
        case list():
            return [inner(item) for item in value]
    return value


def built(tag: str, /, **contents: Any) -> Any:
    """An object of priorflow's, from its tag and its fields under the names that files know."""
    return _CLASSES[tag](**_by_name(_CLASSES[tag], contents))


def _by_name(cls: type[Plain], contents: dict[str, Any]) -> dict[str, Any]:
    names = {tag: name for name, tag in _field_tags(cls).items()}
    return {names.get(tag, tag): item for tag, item in contents.items()}


def _field_tags(cls: type) -> dict[str, str]:
    own = fields(cls) if is_dataclass(cls) else ()
    return {field.name: field.metadata["tag"] for field in own if "tag" in field.metadata}


def is_own(cls: type) -> bool:
    """Whether the class is priorflow's, and not a user's."""
    return cls.__module__.startswith("priorflow.")


def _home(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _naming(cls: type["Plain"]) -> dict[str, Any]:
    if is_own(cls):
        if not cls.tag:
            raise TypeError(f"{cls.__name__} has no tag, under which a model file could hold it")
        return {"class": cls.tag}
    naming = {"class": _USER + cls.__name__, "home": _home(cls)}
    # A function that defines a class makes another at each call.
    namesakes = _USER_CLASSES.get(_home(cls), [])
    is_local = "<locals>" in cls.__qualname__ and cls in namesakes
    return naming | {"definition": namesakes.index(cls)} if is_local else naming


def _user_class(naming: dict[str, Any]) -> type["Plain"]:
    """The class of that name and home. A script's class is known by its name alone, since it
    moves between scripts and modules, and so is one that was stored without a home."""
    name, home = naming["class"].removeprefix(_USER), naming.get("home", "")
    homes = [each for each, (first, *_) in _USER_CLASSES.items() if first.__name__ == name]
    if home in homes:
        homes = [home]
    elif home and not home.startswith(f"{_SCRIPT}:"):
        homes = [each for each in homes if each.startswith(f"{_SCRIPT}:")]
    if len(homes) != 1:
        rivals = f", and cannot choose between {' and '.join(homes)}" if homes else ""
        raise UnknownClass(
            f"the model needs the class {name}{f' ({home})' if home else ''}{rivals}: "
            "import or define it before you load the file"
        )
    definitions, (module, _, path) = _USER_CLASSES[homes[0]], homes[0].partition(":")
    if naming.get("definition") in range(len(definitions)):
        return definitions[naming["definition"]]
    # Not simply the latest: a class that comes back from a worker is first defined anew, empty.
    bound = getattr(sys.modules.get(module), path, None)
    return next((each for each in definitions if each is bound), definitions[-1])
