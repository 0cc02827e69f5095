"""The manual's measured figures, which stand between `<!--FILE.NAME-->` and `<!--/-->` in a page.

Each is the variable NAME of the Jinja template docs/figures/FILE.jinja.
"""

import importlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import jinja2
import pandas as pd

from experiments.engine.cache import write_bytes
from experiments.errors import PipelineError
from experiments.reporting import quoting
from experiments.reporting.table import listed

PAGES = ("*.md", "data/README.md", "packages/*/README.md", "docs/**/*.md")
_CODE = r"^ *```(?s:.*?)^ *```|`[^`\n]+`"
_FIGURE = r"<!--(?P<file>\w+)\.(?P<name>\w+)-->(?:(?!<!--)(?s:.))*<!--/-->"
_STRAY_MARKER = r"(?P<stray><!-- *(?:\w+\.\w+|/) *-->)"
# Code comes first, so that a page can show the markers themselves.
_MARKED = re.compile(f"{_CODE}|{_FIGURE}|{_STRAY_MARKER}", re.MULTILINE)
_LINE_START = re.compile(r"\s*(?:[-*>]|\d+\.)?\s*")
_TABLE = re.compile(r"(?:^ *\|.*\n?)+", re.MULTILINE)
_NUMBERS = re.compile(r"(?=.*\d)(?:[\d\s.,±−+/()%×x*†e-]|to|ms|s|min|[MG]B)+")
_INEXACT = re.compile(r"\d\.\d|[±%]")


class Manual:
    """The pages of the repository at `root`, and the figures that its CSV files give."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(root / "docs/figures"),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        self._templates.globals |= {
            "read": cache(self._read),
            "reporting": lambda name: importlib.import_module(f"experiments.reporting.{name}"),
            "results": root / "docs/results",
        }
        self._templates.filters |= {"listed": listed, **quoting.FILTERS}

    def pages(self) -> list[Path]:
        return sorted(path for pattern in PAGES for path in self.root.glob(pattern))

    def stale_pages(self) -> dict[Path, str]:
        """The pages whose figures are out of date, each with the text that it should have."""
        stale = {}
        for page in self.pages():
            text = page.read_text(encoding="utf-8")
            try:
                fresh = _MARKED.sub(self._refreshed, text)
            except PipelineError as error:
                raise PipelineError(f"{page}: {error}") from error
            if fresh != text:
                stale[page] = fresh
        return stale

    def refresh(self) -> list[Path]:
        stale = self.stale_pages()
        for page, text in stale.items():
            write_bytes(page, text.encode())
        return list(stale)

    def _read(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.root / f"docs/results/{name}.csv")

    def _refreshed(self, found: re.Match[str]) -> str:
        if found["stray"]:
            raise PipelineError(f"{found[0]} is not one of a pair such as <!--a.b--> and <!--/-->")
        if not found["name"]:
            return found[0]
        marker = f"<!--{found['file']}.{found['name']}-->"
        try:
            template = self._templates.get_template(f"{found['file']}.jinja")
            figure = str(getattr(template.module, found["name"])).strip()
        except (jinja2.TemplateError, AttributeError, LookupError, OSError, ValueError) as error:
            raise PipelineError(f"{marker}: {type(error).__name__}: {error}") from error
        if "\n" in figure:
            return f"{marker}\n\n{figure}\n\n<!--/-->"
        if _LINE_START.fullmatch(found.string[: found.start()].rpartition("\n")[2]):
            raise PipelineError(f"put a word before {marker}, or Markdown takes its line for HTML")
        return f"{marker}{figure}<!--/-->"


def pasted_tables(text: str) -> Iterator[str]:
    """The header of each table of measurements that stands outside the markers.

    Those have numbers side by side, or several fractions. A column of limits or sizes has neither.
    """
    for table in _TABLE.findall(_MARKED.sub("code", text)):
        header, *rows = table.splitlines()
        numbers = [list(filter(_NUMBERS.fullmatch, row.strip(" |").split("|")[1:])) for row in rows]
        fractions = [cell for row in numbers for cell in row if _INEXACT.search(cell)]
        if len(fractions) > 1 or any(len(row) > 1 for row in numbers):
            yield header
