"""Functions that a params file names as module:function: splits, metrics and rules."""

import pkgutil
from collections.abc import Callable
from typing import Any

from experiments.errors import PipelineError


def load_function(place: str, path: str) -> Callable[..., Any]:
    """`place` is the key that names it, for the message."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise PipelineError(f"{place}: cannot load {path}: {error}") from None
