"""The reference, from the code: the packages' public names, the commands and `params.yaml`."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import typer
from pydantic import BaseModel
from typer.cli import get_docs_for_click

from experiments import config
from experiments.__main__ import app as pipeline
from priorflow.cli.main import app as commands

# What the estimators return, which users meet without importing it.
_ANSWERS = (
    "priorflow.distributions.predictive.Predictive",
    "priorflow.distributions.total.Total",
    "priorflow.distributions.classes.ClassPredictive",
)
_SECTIONS = (
    config.Params,
    config.Dataset,
    config.Model,
    config.Search,
    config.Range,
    config.Acquisition,
    config.Metric,
)


def reference_pages() -> Iterator[tuple[str, str]]:
    """Each page's path in the site, and its Markdown."""
    modules = [f"priorflow.{name}" for name in ("recipe", "metrics", "plots")]
    estimators = [*_exports("priorflow"), *_ANSWERS, *_exports("priorflow.members")]
    pages = {
        "priorflow": _api("priorflow", [*estimators, *_exports("priorflow.io"), *modules]),
        "bayes": _api("bayes", _exports("bayes")),
        "flows": _api("flows", [*_exports("flows"), *_exports("flows.inference")]),
        "commands": "# Commands\n\n"
        + _usage(commands, "priorflow")
        + _usage(pipeline, "python -m experiments"),
        "params": "# params.yaml\n\n[Designing a study](../docs/studies.md) explains these keys.\n"
        + "".join(map(_keys, _SECTIONS)),
    }
    return ((f"reference/{name}.md", text) for name, text in pages.items())


def _exports(package: str) -> list[str]:
    module = import_module(package)
    return [f"{package}.{name}" for name in module.__all__]


def _api(package: str, names: list[str]) -> str:
    return f"# The names of {package}\n\n" + "".join(f"::: {name}\n\n" for name in names)


def _usage(app: typer.Typer, name: str) -> str:
    command: Any = typer.main.get_command(app)
    return get_docs_for_click(obj=command, ctx=typer.Context(command), name=name, indent=1)


def _keys(section: type[BaseModel]) -> str:
    lines = [f"\n## {section.__name__}\n", inspect.cleandoc(section.__doc__ or ""), ""]
    lines += ["| Key | Holds | Unless given |", "|---|---|---|"]
    schema = section.model_json_schema()
    for name, key in schema["properties"].items():
        field = section.model_fields[name]
        default = "Required" if field.is_required() else f"`{field.default!r}`"
        lines.append(f"| `{name}` | {_in_words(key)} | {default} |")
    return "\n".join(lines) + "\n"


def _in_words(schema: Any) -> str:
    """A JSON schema's type."""
    match schema:
        case {"$ref": path}:
            name = path.rpartition("/")[2]
            is_listed = name in (section.__name__ for section in _SECTIONS)
            return f"[{name}](#{name.lower()})" if is_listed else name
        case {"anyOf": options}:
            return " or ".join(_in_words(own) for own in options if own.get("type") != "null")
        case {"enum": values}:
            return "one of " + ", ".join(f"`{value}`" for value in values)
        case {"const": value}:
            return f"`{value}`"
        case {"type": "array", "items": item}:
            return f"a list of {_in_words(item)}"
        case {"patternProperties": values}:
            return f"names, each with {_in_words(next(iter(values.values())))}"
        case {"type": "object", "additionalProperties": value}:
            return f"names, each with {_in_words(value)}"
        case {"type": kind}:
            return kind
    return "any value"
