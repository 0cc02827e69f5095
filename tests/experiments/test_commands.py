"""How the command lines read their arguments."""

import pytest
from typer.testing import CliRunner

from experiments.__main__ import main
from experiments.commands import ListCommand, new_app


@pytest.mark.parametrize(
    "line",
    [
        "--models a b --seed 3 table",
        "table --models a --seed 3 --models b",
        "--seed=3 table --models a b",
    ],
)
def test_a_list_runs_up_to_the_next_flag(line):
    app, seen = new_app(), []

    @app.command(cls=ListCommand)
    def command(name: str, models: list[str] | None = None, seed: int = 0):
        seen.append((name, models, seed))

    CliRunner().invoke(app, line)
    assert seen == [("table", ["a", "b"], 3)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("cells --splits one", "--splits"), ("cells --models", "--models"), ("trian", "trian")],
)
def test_a_mistyped_command_names_its_cause(project, capsys, line, cause):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == 2
    assert cause in capsys.readouterr().err
