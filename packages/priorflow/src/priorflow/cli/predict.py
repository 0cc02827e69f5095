"""`priorflow predict` and `priorflow sample`: the user's rows, with the model's answers added."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from priorflow.cli.density import write_synthetic_rows
from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say, say_notes, say_table
from priorflow.distributions.answers import (
    beside,
    percent,
    predict,
    reason_columns,
    total_columns,
    with_unfamiliar,
)
from priorflow.io.errors import InputError, check_limit
from priorflow.io.passthrough import rows_to_write
from priorflow.io.reader import TypedTable
from priorflow.io.text import as_text
from priorflow.io.writer import check_shape, check_table_output, write_table
from priorflow.report.evaluation import describe_threshold, is_conformal
from priorflow.report.novelty import Unfamiliar, describe_drift
from priorflow.report.words import figure

_MOST_PRINTED_TOTALS = 50


class Asked(NamedTuple):
    """What to write for each row. `reasons` are the last arguments of `reason_columns`."""

    level: float
    quantiles: list[float]
    reasons: tuple[int, str | None, str | None] | None
    costs: list[str] | None
    sets: bool
    per_class: bool


def run_predict(
    model: Path, data: Path, output: Path, asked: Asked, reading: dict[str, Any]
) -> None:
    check_table_output(output, model, data)
    _check_levels(asked.level, asked.quantiles)
    saved = SavedModel(model)
    if asked.reasons and saved.task == "density":
        raise InputError(f"{model}: --explain needs a target, and a density model has none")
    if asked.sets:
        saved.require("classification", "sets are of classes")
    saved.set_costs(asked.costs)
    table, estimator = saved.read(data, **reading), saved.estimator
    check_shape(output, *table.sheet.cells.shape)
    with blaming(data, table.sheet.unit):
        unfamiliar = Unfamiliar.of(estimator, table.features)
        dist: Any = predict(estimator, table.features)
        answer = dist.to_frame(asked.level, asked.quantiles)
        if asked.sets:
            answer = answer.assign(**dist.set_columns(asked.level, per_class=asked.per_class))
        answer = with_unfamiliar(answer, unfamiliar.rows)
        if asked.reasons:
            answer = answer.join(reason_columns(estimator, table.features, *asked.reasons))
    if asked.sets and not is_conformal(estimator):
        table.sheet.notes.append("the sets have no guarantee until the model is conformalized")
    if threshold := describe_threshold(estimator):
        table.sheet.notes.append(threshold)
    _write_back(table, answer, output)
    _warn(estimator, table, unfamiliar, "; see the column 'unfamiliar'")


def _warn(estimator: Any, table: TypedTable, unfamiliar: Unfamiliar, pointer: str = "") -> None:
    if unfamiliar.rows.any():
        say(f"warning: {unfamiliar}{pointer}")
    if drift := describe_drift(estimator, table.features):
        say(f"warning: {drift}")


def run_totals(
    model: Path,
    data: Path,
    output: Path | None,
    level: float,
    quantiles: list[float],
    by: list[str],
    reading: dict[str, Any],
) -> None:
    if output is not None:
        check_table_output(output, model, data)
    _check_levels(level, quantiles)
    saved = SavedModel(model)
    saved.require("regression", "--total adds up numbers")
    table, estimator = saved.read(data, **reading), saved.estimator
    names = list(dict.fromkeys(table.sheet.find_column(name) for name in by))
    with blaming(data, table.sheet.unit):
        dist, keys = estimator.predict_dist(table.features), table.sheet.cells[names]
        unfamiliar = Unfamiliar.of(estimator, table.features)
        totals = total_columns(dist, keys, unfamiliar.rows, level, quantiles)
    if is_conformal(estimator):
        table.sheet.notes.append("the conformal guarantee is for single rows, and not for totals")
    if output is None or len(totals) <= _MOST_PRINTED_TOTALS:
        shown = totals[["mean", "lower", "upper"]].map(figure)
        labels = [as_text(keys[name].iloc[totals.index]) for name in names]
        cells = zip(*labels, totals["rows"].map("{:,}".format), *shown.T.to_numpy(), strict=True)
        say(f"Expected totals, with their {percent(level)}% ranges", aside=False)
        say_table([*names, "rows", *shown], cells)
    if output is None:
        say_notes(table.sheet.notes)
    else:
        n_notes = len(table.sheet.notes)
        rows = rows_to_write(table, output.suffix.lower())[names].iloc[totals.index]
        del table.sheet.notes[n_notes:]  # they are about columns that are not written
        _write(table, rows, totals, output)
    _warn(estimator, table, unfamiliar)


def _check_levels(level: float, quantiles: list[float]) -> None:
    for flag, value in [("--level", level), *(("--quantile", each) for each in quantiles)]:
        if not 0 < value < 1:
            raise InputError(f"{flag} must be between 0 and 1, as 0.9 is for 90%; got {value}")


def run_sample(
    model: Path,
    data: Path | None,
    output: Path,
    n_draws: int,
    seed: int,
    given: list[str],
    reading: dict[str, Any],
) -> None:
    check_table_output(output, model, data)
    saved = SavedModel(model)
    estimator = saved.estimator
    if saved.task == "density":
        if data is not None:
            say(f"note: a density model draws whole rows, so {data} is not read")
        write_synthetic_rows(saved, output, n_draws, seed, given)
        return
    if given:
        raise InputError(f"{model}: --given is for a density model, and this is a {saved.task} one")
    if data is None:
        raise InputError(f"{model}: a {saved.task} model needs a file of rows to draw for")
    table = saved.read(data, **reading)
    check_limit("--draws", n_draws * len(table.features), "cells")
    check_shape(output, len(table.features), n_draws)
    with blaming(data, table.sheet.unit):
        draws = estimator.predict_dist(table.features).sample(n_draws, random_state=seed)
    columns = {f"draw_{at}": draw for at, draw in enumerate(draws, 1)}
    _write_back(table, pd.DataFrame(columns), output)


def _write_back(table: TypedTable, answers: pd.DataFrame, output: Path) -> None:
    _write(table, rows_to_write(table, output.suffix.lower()), answers, output)


def _write(table: TypedTable, rows: pd.DataFrame, answers: pd.DataFrame, output: Path) -> None:
    answered = beside(rows, answers)
    for name, new_name in zip(answers, answered.columns[rows.shape[1] :], strict=True):
        if new_name != name:
            table.sheet.notes.append(f"the file has a column {name!r}; the new one is {new_name!r}")
    say_notes(table.sheet.notes + write_table(answered, output, table.sheet.pandas_types))
    say(f"Wrote {len(rows):,} row{'s' * (len(rows) > 1)} to {output}", aside=False)
