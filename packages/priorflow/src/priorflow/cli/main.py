"""The commands and their options. The work is imported only when it runs, so help is instant."""

import gc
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


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=text)


ModelFile = Annotated[Path, Argument(help="A file written by `priorflow fit`.")]
TableFile = Annotated[Path, Argument(help="A CSV, TSV, Excel or Parquet file.")]
OutputTable = Annotated[Path, Option("--output", "-o", help="A .csv, .tsv, .xlsx or .parquet.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
SkipMissingTarget = Annotated[
    bool, Option("--skip-missing-target", help="Leave out the rows that have no target.")
]
Target = Annotated[str | None, _column("The outcomes, if their name has changed.")]
Event = Annotated[
    str | None,
    Option(
        metavar="COLUMN[=VALUE]",
        help="The target is a time, which ended in the event where this is 1, yes or VALUE. "
        "Elsewhere it is censored.",
    ),
]
Upper = Annotated[
    str | None,
    _column("The outcome lies between the target and this column. An empty end is open."),
]
Costs = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS=COST",
        help="What it costs to get a row of this class wrong; by default 1. Repeat for several.",
    ),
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
    text: Annotated[list[str] | None, _columns("Read a column as free text.")] = None,
    skip_missing_target: SkipMissingTarget = False,
    group_by: Annotated[str | None, _column("New rows come from new groups of this.")] = None,
    order_by: Annotated[str | None, _column("New rows come later by this date or number.")] = None,
    series_by: Annotated[
        list[str] | None, _columns("Names each row's series, or 'none'. By default, detected.")
    ] = None,
    exposure: Annotated[
        str | None, _column("The expected outcome is proportional to this, such as years insured.")
    ] = None,
    weight: Annotated[str | None, _column("How much each row counts in the fit.")] = None,
    event: Event = None,
    upper: Upper = None,
    report: Annotated[
        Path | None,
        Option(help="First fit without some rows, and write an HTML page of the scores on those."),
    ] = None,
    preset: Annotated[
        Literal["default", "fast", "best"] | None,
        Option(help="'fast' trains a smaller stack; 'best' averages five fits."),
    ] = None,
    time_budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Give the best model that fits in this time.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Members to fit side by side; -1 for one a core.")
    ] = None,
    members: Annotated[
        str | None,
        Option(metavar="NAMES", help="What to stack, such as trees,linear."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="ensemble (the default), bayesian_mlp or wide; for regression also the flows "
            "maf, realnvp and nsf. Density takes auto (the default), masked or a flow."
        ),
    ] = None,
    inference: Annotated[
        Literal["variational", "sampling", "laplace", "ensemble"] | None,
        Option(help="How bayesian_mlp or wide finds its posterior. By default, variational."),
    ] = None,
    support: Annotated[
        str | None, Option(metavar="LOW:HIGH", help="The target's bounds, such as 0: or 0:100.")
    ] = None,
    grid: Annotated[
        str | None, Option(metavar="STEP", help="The step between the target's values, or 'none'.")
    ] = None,
    atoms: Annotated[
        str | None,
        Option(metavar="VALUES", help="Values with their own probability, as 0,500; or 'none'."),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        Option(metavar="CLASS=WEIGHT", help="Or 'balanced'. Repeat for several classes."),
    ] = None,
    cost: Costs = None,
    monotonic: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=up|down",
            help="The way in which the mean, or the later class's probability, must move as this "
            "column rises. Repeat for several.",
        ),
    ] = None,
    conformal: Annotated[
        bool,
        Option("--conformal", help="Set rows aside to guarantee the coverage of ranges or sets."),
    ] = False,
    max_steps: Annotated[int | None, Option(min=1, help="Training steps in each round.")] = None,
    device: Annotated[str, Option(help="Where to train: cpu or cuda.")] = "cpu",
    seed: Seed = 0,
    context: typer.Context,
) -> None:
    """Learn from a table, and write one model file."""
    from priorflow.cli.fit import run_fit

    kinds = {"numeric": numeric, "categorical": categorical, "date": date, "text": text}
    roles = {"group_by": group_by, "order_by": order_by, "exposure": exposure}
    roles |= {"weight": weight, "event": event, "upper": upper}
    reading = context.obj | {"drop": drop or (), "skip_missing_target": skip_missing_target}
    reading |= {"target": target, "task": task, "roles": roles}
    choices = {
        "preset": preset,
        "time_budget": time_budget,
        "n_jobs": jobs,
        "model": model,
        "inference": inference,
        "support": support,
        "grid": grid,
        "members": members,
        "atoms": atoms,
        "class_weight": class_weight or None,
        "costs": cost or None,
        "series_by": series_by or None,
        "monotonic": monotonic or None,
        "conformal": conformal or None,
        "max_steps": max_steps,
        "device": device,
        "random_state": seed,
    }
    run_fit(data, output, report, kinds, reading, choices)


@app.command(cls=TableCommand)
def predict(
    model: ModelFile,
    data: TableFile,
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .csv, .tsv, .xlsx or .parquet. Totals may do without."),
    ] = None,
    level: Annotated[
        float, Option(help="The probability between lower and upper, or of a set of classes.")
    ] = 0.9,
    quantile: Annotated[
        list[float] | None,
        Option(help="A quantile to add. Repeat for several. By default 0.1, 0.5 and 0.9."),
    ] = None,
    explain: Annotated[
        int | None, Option(min=1, metavar="N", help="Add each row's N largest reasons.")
    ] = None,
    explain_output: Annotated[
        str | None, Option(metavar="NAME", help="What the reasons explain: mean, std or a class.")
    ] = None,
    explain_only: Annotated[
        Literal["raising", "lowering"] | None,
        Option(help="Give only the reasons that raise what is explained, or that lower it."),
    ] = None,
    cost: Costs = None,
    sets: Annotated[
        bool, Option("--sets", help="Add the classes that cannot be ruled out at --level.")
    ] = False,
    per_class: Annotated[
        bool, Option("--per-class", help="Make the sets reach --level in the rows of each class.")
    ] = False,
    total: Annotated[
        bool, Option("--total", help="Give the rows' total with its range, in place of the rows.")
    ] = False,
    by: Annotated[list[str] | None, _columns("Give a total for each value of a column.")] = None,
    context: typer.Context,
) -> None:
    """Write the rows back with ranges or class probabilities."""
    if (explain_output is not None or explain_only) and not explain:
        context.fail("--explain-output and --explain-only need --explain N.")
    if (cost or sets or per_class) and (total or by):
        context.fail("--cost, --sets and --per-class are for classes, which have no --total.")
    if explain and (total or by):
        context.fail("--explain gives reasons for rows, and --total gives no rows: choose one.")
    from priorflow.cli.predict import Asked, run_predict, run_totals

    quantiles = quantile or [0.1, 0.5, 0.9]
    if total or by:
        run_totals(model, data, output, level, quantiles, by or [], context.obj)
    elif output is None:
        context.fail("Missing option '--output' / '-o'.")
    else:
        reasons = (explain, explain_output, explain_only) if explain else None
        asked = Asked(level, quantiles, reasons, cost, sets or per_class, per_class)
        run_predict(model, data, output, asked, context.obj)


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
    given: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Fix a column of synthetic rows. Repeat for several."),
    ] = None,
    seed: Seed = 0,
    context: typer.Context,
) -> None:
    """Draw outcomes for each row, or synthetic rows."""
    from priorflow.cli.predict import run_sample

    run_sample(model, data, output, draws, seed, given or [], context.obj)


@app.command(cls=TableCommand)
def impute(
    model: ModelFile,
    data: TableFile,
    *,
    output: OutputTable,
    draws: Annotated[
        int | None,
        Option("--draws", "-n", min=1, help="Write this many tables, with gaps drawn at random."),
    ] = None,
    seed: Seed = 0,
    context: typer.Context,
) -> None:
    """Fill a table's gaps with a density model."""
    from priorflow.cli.density import run_impute

    run_impute(model, data, output, draws, seed, context.obj)


@app.command(cls=TableCommand)
def evaluate(
    model: ModelFile,
    data: TableFile,
    *,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    report: Annotated[Path | None, Option(help="Write a self-contained HTML page.")] = None,
    by: Annotated[list[str] | None, _columns("Also score each segment of a column.")] = None,
    cost: Costs = None,
    target: Target = None,
    event: Event = None,
    upper: Upper = None,
    skip_missing_target: SkipMissingTarget = False,
    context: typer.Context,
) -> None:
    """Score a model on rows that it has not seen."""
    from priorflow.cli.evaluate import run_evaluate

    reading = context.obj | {"skip_missing_target": skip_missing_target}
    reading["censoring"] = {"event": event, "upper": upper}
    run_evaluate(model, data, target, report, as_json, by or [], cost, reading)


@app.command(cls=TableCommand)
def conformalize(
    model: ModelFile,
    data: TableFile,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    target: Target = None,
    skip_missing_target: SkipMissingTarget = False,
    context: typer.Context,
) -> None:
    """Calibrate a model's intervals or sets of classes on fresh rows, with no refit."""
    from priorflow.cli.conformalize import run_conformalize

    reading = context.obj | {"skip_missing_target": skip_missing_target}
    run_conformalize(model, data, output, target, reading)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may not fit the locale
    logging.getLogger("bs4").setLevel(logging.ERROR)  # it would repeat our own refusal
    # Collecting while libraries load, and at exit, costs a small prediction a fifth of its time.
    gc.disable()
    try:
        app()
    finally:
        gc.freeze()
