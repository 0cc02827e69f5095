"""The commands of a density model: `priorflow impute`, and `priorflow sample` of whole rows."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say, say_notes
from priorflow.distributions.answers import beside
from priorflow.io.errors import InputError, check_limit, listed
from priorflow.io.passthrough import rows_to_write
from priorflow.io.reader import TypedTable
from priorflow.io.text import as_text, exact_text, match_names
from priorflow.io.writer import check_shape, check_table_output, write_table


def run_impute(
    model: Path, data: Path, output: Path, n_draws: int | None, seed: int, reading: dict[str, Any]
) -> None:
    check_table_output(output, model, data)
    saved = SavedModel(model)
    saved.require("density", "impute needs a model of whole rows", "; fit one with --task density")
    table = saved.read(data, **reading)
    check_limit("--draws", (n_draws or 1) * table.sheet.cells.size, "cells")
    check_shape(output, (n_draws or 1) * len(table.features), table.sheet.cells.shape[1] + 1)
    with blaming(data, table.sheet.unit):
        filled = saved.estimator.impute(table.features, n_draws, seed)
    rows, each = rows_to_write(table, output.suffix.lower()), filled if n_draws else [filled]
    written = pd.concat([_with_fillings(rows, table, own) for own in each])
    if n_draws:
        numbers = np.arange(1, n_draws + 1).repeat(len(rows))
        written = beside(written, pd.DataFrame({"imputation": numbers}))
    if len(empty := each[0].columns[each[0].isna().any()]):
        table.sheet.notes.append(f"left {listed(empty, 5)} unfilled: no value is common enough")
    say_notes(table.sheet.notes + write_table(written, output, table.sheet.pandas_types))
    n_filled = int((table.features.isna() & each[0].notna()).to_numpy().sum())
    copies = f", in each of {n_draws:,} tables" if n_draws else ""
    say(f"Filled {n_filled:,} gap{'s' * (n_filled != 1)}{copies}, and wrote {output}", aside=False)


def write_synthetic_rows(
    saved: SavedModel, output: Path, n_draws: int, seed: int, given: Sequence[str]
) -> None:
    """`given` are conditions such as `region=north`."""
    names = list(saved.estimator.column_kinds_)
    check_limit("--draws", n_draws, "rows")
    check_limit("--draws", n_draws * len(names), "cells")
    check_shape(output, n_draws, 1)
    condition = _read_condition(given, names)
    with blaming(saved.path):
        drawn = saved.estimator.sample(n_draws, seed, given=condition)
    rows = pd.DataFrame(drawn, columns=names).infer_objects()
    say_notes(write_table(rows.apply(_whole_numbers), output))
    say(f"Wrote {n_draws:,} synthetic rows to {output}", aside=False)


def _read_condition(given: Sequence[str], names: list[str]) -> dict[str, str]:
    condition: dict[str, str] = {}
    for text in given:
        # Both a column's name and its value may hold an equals sign.
        splits = {text[:at]: text[at + 1 :] for at, sign in enumerate(text) if sign == "="}
        if not (found := match_names(splits, names)):
            raise InputError(f"--given {text}: expected COLUMN=VALUE, with one of {listed(names)}")
        typed, name = found.popitem()
        if name in condition:
            raise InputError(f"--given names the column {name!r} twice")
        condition[name] = splits[typed].strip()
    return condition


def _with_fillings(rows: pd.DataFrame, table: TypedTable, filled: pd.DataFrame) -> pd.DataFrame:
    """The file's `rows`, in which only the cells that were gaps have changed."""
    from priorflow.density.filling import with_fillings

    rows = rows.copy()
    for name, found in match_names(filled.columns, rows.columns).items():
        read, cells = table.features[name], rows[found]
        if not (is_gap := (read.isna() & filled[name].notna()).to_numpy()).any():
            continue
        fillings = _whole_numbers(filled[name][is_gap])
        if types.infer_dtype(cells) == "string":
            fillings = _spelled(fillings, as_text(cells[read.notna()]), read.dropna())
        rows[found] = with_fillings(cells, is_gap, fillings)
    return rows


def _whole_numbers(column: pd.Series) -> pd.Series:
    """Floats that are all whole are written without a point."""
    if not types.is_float_dtype(column):
        return column
    numbers = column.dropna()
    are_whole = (numbers % 1 == 0) & (numbers.abs() < 2**53)
    return column.astype("Int64") if are_whole.all() else column


def _spelled(fillings: pd.Series, texts: pd.Series, values: pd.Series) -> pd.Series:
    """`fillings` as text. Dates take the form in which the column's `texts` spell its `values`."""
    if types.is_datetime64_any_dtype(fillings) and len(texts):
        with warnings.catch_warnings(action="ignore"):
            forms = [guess_datetime_format(texts.iloc[0], first) for first in (False, True)]
        for form in filter(None, forms):
            parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
            if (parsed.array == pd.to_datetime(values, utc=True).array).all():
                return fillings.dt.strftime(form)
    return exact_text(fillings)
