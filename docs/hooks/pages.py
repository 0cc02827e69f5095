"""MkDocs hooks: the site is the repository's Markdown where it lies, and a reference."""

import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files
from reference import reference_pages

from experiments.reporting.manual import PAGES

ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"\]\(([^)#:\s]+)[)#]")
_FORMULA = re.compile(r"^```math\n(.*?)^```", re.MULTILINE | re.DOTALL)


def on_files(files: Files, config: Any) -> Files:
    pages = {path for pattern in PAGES for path in ROOT.glob(pattern)}
    linked = {
        (page.parent / target).resolve()
        for page in pages
        for target in _LINK.findall(page.read_text(encoding="utf-8"))
    }
    names = sorted(path.relative_to(ROOT).as_posix() for path in pages | linked if path.is_file())
    own = [File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in names]
    generated = [File.generated(config, name, content=text) for name, text in reference_pages()]
    of_the_theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*own, *generated, *of_the_theme])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Formulas become MathML, so that the site needs no script from elsewhere."""
    return _FORMULA.sub(lambda formula: convert(formula[1], display="block"), markdown)
