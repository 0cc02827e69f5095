"""A first `make` with an unfit Python says so, and leaves nothing that stops the next one."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

TOO_OLD = "#!/bin/sh\nexit 1\n"
TOO_NEW = f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = (3, 15, 0); $2"\n'
WITHOUT_TORCH = '#!/bin/sh\n[ "$3" != install ]\n'
WITHOUT_VENV = '#!/bin/sh\n[ "$1" = -c ] || { mkdir -p .venv/bin; exit 1; }\n'


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def make(repository, folder, python, target=".venv/.created"):
    command = ["make", "-f", repository / "Makefile", target, f"PYTHON={python}", "PROJECTS="]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("python", "message"),
    [(TOO_OLD, "3.11 to 3.14"), (TOO_NEW, "3.11 to 3.14"), (WITHOUT_VENV, "python3-venv")],
    ids=["old", "new", "no venv"],
)
def test_an_unfit_python_is_named_and_leaves_nothing(repository, tmp_path, python, message):
    made = make(repository, tmp_path, script(tmp_path / "python", python))
    assert made.returncode
    assert message in made.stderr
    assert not (tmp_path / ".venv").exists()


def test_a_broken_environment_is_replaced(repository, tmp_path):
    python = script(tmp_path / ".venv/bin/python", TOO_OLD)
    assert make(repository, tmp_path, sys.executable).returncode == 0
    assert subprocess.run([python, "-c", "import pip"]).returncode == 0


def test_an_empty_environment_that_torch_refuses_is_removed(repository, tmp_path):
    python = script(tmp_path / ".venv/bin/python", WITHOUT_TORCH)
    made = make(repository, tmp_path, python, ".venv/.installed")
    assert "Name another PYTHON or TORCH" in made.stderr
    assert not (tmp_path / ".venv").exists()
