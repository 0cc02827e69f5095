"""`priorflow fit`: from a table to a model file."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

import priorflow
from priorflow.cli.advice import column_advice
from priorflow.cli.messages import fit_warnings
from priorflow.cli.saved import ESTIMATORS, blaming, remember
from priorflow.cli.shell import say
from priorflow.io.errors import InputError, listed, quoted
from priorflow.io.reader import TypedTable, read_for_fit
from priorflow.io.writer import check_output
from priorflow.progress import Progress as Check
from priorflow.table.schema import KINDS

_FEW_VALUES = 12


def run_fit(
    data: Path,
    output: Path,
    target: str | None,
    task: str | None,
    names_by_kind: dict[str, list[str]],
    reading: dict[str, Any],
    choices: dict[str, Any],
) -> None:
    """Fit and save. `choices` are the estimator's parameters, None where the user gave none."""
    check_output(output, data)
    if target is None and task is None:
        raise InputError(f"{data}: pass --target COLUMN, or --task density to model whole rows")
    kinds = {name: kind for kind, names in names_by_kind.items() for name in names}
    if len(kinds) < sum(len(set(names)) for names in names_by_kind.values()):
        raise InputError("a column can be only one of --numeric, --categorical and --date")
    parameters = _parameters(choices)
    table = read_for_fit(data, target=target, task=task, kinds=kinds, **reading)
    estimator = _estimator(table, parameters)
    _describe(table)
    warned = fit_warnings(column_advice(table), table.sheet.unit)
    with blaming(data), warned as give_advice, _progress(give_advice) as callback:
        outcomes = () if table.target is None else (table.target,)
        estimator.fit(table.features, *outcomes, callback=callback)
    remember(estimator, table)
    estimator.save(output)
    if step := getattr(estimator, "grid_step_", None):
        say(f"The target lies on a grid of step {step:g} (--grid overrules)", aside=False)
    if estimator.model == "ensemble":
        weights = estimator.member_weights_
        shares = (f"{name} {weights[name]:.0%}" for name in sorted(weights, key=weights.get)[::-1])
        say(f"Weights in the stack: {', '.join(shares)}", aside=False)
    say(f"Wrote {output}; NLL on held-out rows: {estimator.validation_nll_:.3f}", aside=False)


def _parameters(choices: dict[str, Any]) -> dict[str, Any]:
    parameters = {name: value for name, value in choices.items() if value is not None}
    if not re.fullmatch(r"cpu|cuda(:\d+)?", parameters["device"]):
        raise InputError(f"--device takes cpu or cuda; got {quoted(parameters['device'])}")
    if support := parameters.get("support"):
        try:
            low, high = (float(end) if end.strip() else None for end in support.split(":"))
        except ValueError:
            raise InputError(f"--support takes LOW:HIGH or LOW:; got {quoted(support)}") from None
        parameters["support"] = low, high
    if (grid := parameters.get("grid", "auto")) != "auto":
        try:
            parameters["grid"] = None if grid == "none" else float(grid)
        except ValueError:
            raise InputError(f"--grid takes a step or 'none'; got {quoted(grid)}") from None
    return parameters


def _estimator(table: TypedTable, parameters: dict[str, Any]) -> Any:
    estimator = getattr(priorflow, ESTIMATORS[table.task])(column_kinds=table.kinds)
    for name in parameters.keys() - estimator.get_params().keys():
        raise InputError(f"--{name} does not apply to {table.task}")
    try:
        estimator.set_params(**parameters)._validate_params()
    except ValueError as error:
        raise InputError(re.sub(r"The '(\w+)' parameter of \w+", r"--\1", str(error))) from error
    return estimator


def _describe(table: TypedTable) -> None:
    """Print what was decided, each decision with the flag that overrules it."""
    n_rows, n_gaps = len(table.features), table.features.isna().sum().sum()
    lines = [f"Read {n_rows:,} rows of {table.sheet.source.path}; {n_gaps:,} cells are missing"]
    lines += [f"  {note}" for note in table.sheet.notes]
    lines.append(f"Task: {table.task} (--task overrules)")
    if table.target is not None:
        values = table.target.value_counts().index
        if table.task == "classification":
            detail = f"{len(values)} classes: {listed(values, 8)}"
        else:
            detail = f"from {values.min():g} to {values.max():g}"
            if 2 < len(values) <= _FEW_VALUES < n_rows:
                detail += f", {len(values)} values; if they are labels, pass --task classification"
        lines.append(f"Target: {quoted(table.target.name)}, {detail}")
    lines.append("Columns (--numeric, --categorical, --date and --drop overrule):")
    for kind in KINDS:
        if names := [name for name in table.kinds if table.kinds[name] == kind]:
            lines.append(f"  {kind}: {listed(names, 50)}")
    for line in lines:
        say(line, aside=False)


@contextmanager
def _progress(on_check: Callable[[], None]) -> Iterator[Callable[[Check], None]]:
    """A bar on a terminal; in a log, a line for each fifth of the work."""
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    fifths_shown = set()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=None)

        def show(check: Check) -> None:
            on_check()
            text = f"Training, validation NLL {check.validation_loss:.3f}"
            if math.isnan(check.validation_loss):
                text = "Training on all the rows"
            bar.update(task, description=text, completed=check.step, total=check.total_steps)
            fifth = 5 * check.step // check.total_steps
            if not console.is_terminal and fifth not in fifths_shown:
                fifths_shown.add(fifth)
                say(f"{text}, step {check.step:,} of {check.total_steps:,}")

        yield show
        # Training may stop early, and not every member reports its steps.
        bar.update(task, description="Trained", completed=1, total=1)
