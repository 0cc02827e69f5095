"""`priorflow predict` and `priorflow sample`: the user's rows, with the model's answers added."""

from pathlib import Path
from typing import Any

import pandas as pd

from priorflow.cli.saved import SavedModel, blaming
from priorflow.cli.shell import say
from priorflow.distributions.answers import predict, synthetic_rows, with_unfamiliar
from priorflow.io.errors import InputError, check_limit
from priorflow.io.passthrough import rows_to_write
from priorflow.io.reader import TypedTable
from priorflow.io.writer import check_shape, check_table_output, write_table
from priorflow.report.novelty import describe_unfamiliar


def run_predict(
    model: Path,
    data: Path,
    output: Path,
    level: float,
    quantiles: list[float],
    reading: dict[str, Any],
) -> None:
    check_table_output(output, model, data)
    for flag, value in [("--level", level), *(("--quantile", each) for each in quantiles)]:
        if not 0 < value < 1:
            raise InputError(f"{flag} must be between 0 and 1, as 0.9 is for 90%; got {value:g}")
    saved = SavedModel(model)
    table, estimator = saved.read(data, **reading), saved.estimator
    check_shape(output, *table.sheet.cells.shape)
    with blaming(data):
        answer = predict(estimator, table.features).to_frame(level, quantiles)
        unfamiliar = estimator.is_unfamiliar(table.features)
    _write_back(table, with_unfamiliar(answer, unfamiliar), output)
    if unfamiliar.any():
        say(f"warning: {describe_unfamiliar(table, unfamiliar)}; see the column 'unfamiliar'")


def run_sample(
    model: Path, data: Path | None, output: Path, n_draws: int, seed: int, reading: dict[str, Any]
) -> None:
    check_table_output(output, model, data)
    saved = SavedModel(model)
    estimator = saved.estimator
    if saved.task == "density":
        check_limit("--draws", n_draws, "rows")
        check_limit("--draws", n_draws * len(estimator.column_kinds_), "cells")
        check_shape(output, n_draws, 1)
        if data is not None:
            say(f"note: a density model draws whole rows, so {data} is not read")
        rows = synthetic_rows(estimator, n_draws, seed)
        numbers = rows.select_dtypes(float).fillna(0)
        whole = numbers.columns[((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()]
        for note in write_table(rows.astype(dict.fromkeys(whole, "Int64")), output):
            say(f"note: {note}")
        say(f"Wrote {n_draws:,} synthetic rows to {output}", aside=False)
        return
    if data is None:
        raise InputError(f"{model}: a {saved.task} model needs a file of rows to draw for")
    table = saved.read(data, **reading)
    check_limit("--draws", n_draws * len(table.features), "cells")
    check_shape(output, len(table.features), n_draws)
    with blaming(data):
        draws = estimator.predict_dist(table.features).sample(n_draws, random_state=seed)
    columns = {f"draw_{at}": draw for at, draw in enumerate(draws, 1)}
    _write_back(table, pd.DataFrame(columns), output)


def _write_back(table: TypedTable, answers: pd.DataFrame, output: Path) -> None:
    rows, added = rows_to_write(table, output.suffix.lower()), {}
    for name, values in answers.items():
        new_name = name
        while new_name in rows:
            new_name = f"predicted_{new_name}"
        if new_name != name:
            table.sheet.notes.append(f"the file has a column {name!r}; the new one is {new_name!r}")
        added[new_name] = values.to_numpy()
    answered = pd.concat([rows, pd.DataFrame(added, rows.index)], axis=1)
    for note in table.sheet.notes + write_table(answered, output, table.sheet.pandas_types):
        say(f"note: {note}")
    say(f"Wrote {len(rows):,} rows to {output}", aside=False)
