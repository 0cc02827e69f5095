"""The manual's examples run. The blocks of one page share a namespace and a temporary folder."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
import torch
import typer
from typer.testing import CliRunner

from priorflow.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("packages/*/README.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(r"^ *```(\w*)(?: title=\S+)?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(?:\.venv/bin/)?priorflow (.*)", re.MULTILINE)


def examples(page):
    """Python blocks as code objects with the page's line numbers, and commands as word lists."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        language, code = block[1], textwrap.dedent(block[2])
        if language == "python":
            yield compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec")
        elif language in ("", "sh", "bash", "shell", "console"):
            for line in COMMAND.findall(code.replace("\\\n", " ")):
                yield shlex.split(line, comments=True)


def run_command(words):
    """Run it, with a short fit. One that names a reader's own file has only its options checked."""
    if "--help" not in words:
        command = typer.main.get_command(app).commands[words[0]]
        given = command.make_context(words[0], words[1:]).params
        inputs = [given["data"], None if words[0] == "fit" else given["model"]]
        missing = [str(path) for path in inputs if path and not Path(path).exists()]
        assert not any(path.startswith("data/") for path in missing), missing
        if missing:
            return
    shortened = [*words, "--max-steps", "10"] if words[0] == "fit" else words
    result = CliRunner().invoke(app, shortened, catch_exceptions=False)
    assert result.exit_code == 0, f"priorflow {shlex.join(words)}\n{result.output}"


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(PAGES) if any(examples(page))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for example in examples(page):
            if isinstance(example, list):
                run_command(example)
            else:
                exec(example, namespace)
