"""A Griffe extension that shows a docstring's closing doctest as an example."""

import re
import textwrap
from typing import Any

from griffe import Extension, Object

_DOCTEST = re.compile(r"^>>> .*", re.MULTILINE | re.DOTALL)


class Examples(Extension):
    def on_instance(self, *, obj: Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _DOCTEST.sub(_as_section, obj.docstring.value)


def _as_section(doctest: re.Match[str]) -> str:
    return "Examples:\n" + textwrap.indent(doctest[0], "    ")
