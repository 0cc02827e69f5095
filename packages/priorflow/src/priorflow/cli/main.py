"""The commands and their options. The work is imported only when it runs, so help is instant."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from priorflow.cli.shell import TableCommand

app = typer.Typer(
    help="Honest predictive distributions for tables in CSV, TSV, Excel or Parquet files.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _columns(text: str) -> Any:
    return Option(metavar="COLUMN", help=f"{text} Repeat for several.")


ModelFile = Annotated[Path, Argument(help="A file written by `priorflow fit`.")]
TableFile = Annotated[Path, Argument(help="A CSV, TSV, Excel or Parquet file.")]
OutputTable = Annotated[Path, Option("--output", "-o", help="A .csv, .tsv, .xlsx or .parquet.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
SkipMissingTarget = Annotated[
    bool, Option("--skip-missing-target", help="Leave out the rows that have no target.")
]


@app.command(cls=TableCommand)
def fit(
    data: TableFile,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="What to predict: a name, 'first' or 'last'.")
    ] = None,
    task: Annotated[
        Literal["regression", "classification", "density"] | None,
        Option(help="By default, text or two values are classes. Density needs no target."),
    ] = None,
    drop: Annotated[list[str] | None, _columns("Leave a column out.")] = None,
    numeric: Annotated[list[str] | None, _columns("Read a column as numbers.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read a column as categories.")] = None,
    date: Annotated[list[str] | None, _columns("Read a column as dates.")] = None,
    skip_missing_target: SkipMissingTarget = False,
    preset: Annotated[
        Literal["default", "fast"] | None, Option(help="'fast' trains a smaller stack.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="ensemble (the default), bayesian_mlp or wide; for regression also the flows "
            "maf, realnvp and nsf. Density takes a flow, by default nsf."
        ),
    ] = None,
    support: Annotated[
        str | None, Option(metavar="LOW:HIGH", help="The target's bounds, such as 0: or 0:100.")
    ] = None,
    grid: Annotated[
        str | None, Option(metavar="STEP", help="The step between the target's values, or 'none'.")
    ] = None,
    conformal: Annotated[
        bool, Option("--conformal", help="Set rows aside to guarantee the intervals' coverage.")
    ] = False,
    max_steps: Annotated[int | None, Option(min=1, help="Training steps in each round.")] = None,
    device: Annotated[str, Option(help="Where to train: cpu or cuda.")] = "cpu",
    seed: Seed = 0,
    context: typer.Context,
) -> None:
    """Learn from a table, and write one model file."""
    from priorflow.cli.fit import run_fit

    kinds = {"numeric": numeric or [], "categorical": categorical or [], "date": date or []}
    reading = context.obj | {"drop": drop or (), "skip_missing_target": skip_missing_target}
    choices = {
        "preset": preset,
        "model": model,
        "support": support,
        "grid": grid,
        "conformal": conformal or None,
        "max_steps": max_steps,
        "device": device,
        "random_state": seed,
    }
    run_fit(data, output, target, task, kinds, reading, choices)


@app.command(cls=TableCommand)
def predict(
    model: ModelFile,
    data: TableFile,
    *,
    output: OutputTable,
    level: Annotated[float, Option(help="The probability between lower and upper.")] = 0.9,
    quantile: Annotated[
        list[float] | None,
        Option(help="A quantile to add. Repeat for several. By default 0.1, 0.5 and 0.9."),
    ] = None,
    context: typer.Context,
) -> None:
    """Write the rows back with ranges or class probabilities."""
    from priorflow.cli.predict import run_predict

    run_predict(model, data, output, level, quantile or [0.1, 0.5, 0.9], context.obj)


@app.command(cls=TableCommand)
def sample(
    model: ModelFile,
    data: Annotated[
        Path | None, Argument(help="The rows to draw for. A density model takes none.")
    ] = None,
    *,
    output: OutputTable,
    draws: Annotated[
        int, Option("--draws", "-n", min=1, help="Outcomes for each row, or synthetic rows.")
    ] = 100,
    seed: Seed = 0,
    context: typer.Context,
) -> None:
    """Draw outcomes for each row, or synthetic rows."""
    from priorflow.cli.predict import run_sample

    run_sample(model, data, output, draws, seed, context.obj)


@app.command(cls=TableCommand)
def evaluate(
    model: ModelFile,
    data: TableFile,
    *,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    report: Annotated[Path | None, Option(help="Write a self-contained HTML page.")] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcomes, if their name has changed.")
    ] = None,
    skip_missing_target: SkipMissingTarget = False,
    context: typer.Context,
) -> None:
    """Score a model on rows that it has not seen."""
    from priorflow.cli.evaluate import run_evaluate

    reading = context.obj | {"skip_missing_target": skip_missing_target}
    run_evaluate(model, data, target, report, as_json, reading)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may not fit the locale
    logging.getLogger("bs4").setLevel(logging.ERROR)  # it would repeat our own refusal
    app()
