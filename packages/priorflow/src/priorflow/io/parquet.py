"""A Parquet file, or a folder of them, with every column in its stored type."""

import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from priorflow.io.errors import InputError, check_limit, listed, unreadable_as
from priorflow.io.layout import Sheet, Source
from priorflow.io.text import tidy

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_SPARK_TIMES = {"coerce_int96_timestamp_unit": "us"}  # in nanoseconds, years past 2262 wrap round
# Formats that keep old and deleted rows in their parts, by the log that says which parts count.
_LOGS = {"_delta_log": "Delta Lake", "metadata/*.metadata.json": "Iceberg", ".hoodie": "Hudi"}


def files_of(path: Path) -> list[Path]:
    """The file itself; or a folder's parts, without its writer's records, part-2 before part-10."""
    if not path.is_dir():
        return [path]
    shown = (p for p in path.rglob("*") if all(n[0] not in "._" for n in p.relative_to(path).parts))
    parts = filter(Path.is_file, shown)
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def read_parquet(source: Source) -> Sheet:
    if source.path.is_dir():
        _refuse_logged_table(source.path)
    parts, n_rows = files_of(source.path), 0
    if not parts:
        raise InputError(f"{source.path}: the folder holds no Parquet files")
    for part in parts:
        with unreadable_as(part, "Parquet"):
            size = pq.read_metadata(part)
        n_rows += size.num_rows
        check_limit(source.path, n_rows, "rows")
        check_limit(source.path, size.num_columns, "columns")
        check_limit(source.path, n_rows * size.num_columns, "cells")
    pa.array(pd.array([], "period[D]"))  # makes pandas teach Arrow its periods and intervals
    tables = [_read_part(part, source.path) for part in parts]
    for part, table in zip(parts, tables, strict=True):
        if odd := sorted(set(table.column_names) ^ set(tables[0].column_names)):
            raise InputError(f"{part}: its columns differ from {parts[0].name}'s in {listed(odd)}")
    with unreadable_as(source.path, "Parquet"):
        table = pa.concat_tables(tables, promote_options="permissive")
        described = (table.schema.pandas_metadata or {}).get("columns", [])
        pandas_types = {tidy(str(each.get("field_name", each["name"]))): each for each in described}
    columns = [_with_far_dates_as_text(column) for column in table.columns]
    cells = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))))
    cells = cells.set_axis(cells.index + 1).loc[source.first_row : source.last_row]
    names = [tidy(name) for name in table.column_names]
    far = [name for at, name in enumerate(names) if columns[at].type != table[at].type]
    notes = [f"read {listed(far)} as text, for dates outside the years 1 to 9999"] if far else []
    return Sheet(source, cells=cells, header=names, notes=notes, pandas_types=pandas_types)


def _refuse_logged_table(folder: Path) -> None:
    """Also if the folder holds such a table further down, or is the data or a partition of one."""
    root = next(f for f in (folder.resolve() / "_").parents if not re.search("=|^data$", f.name))
    for log, kind in _LOGS.items():
        if any(root.glob(log)) or any(folder.rglob(log)):
            raise InputError(
                f"{folder}: this is a table in the format of {kind}, whose files also hold old "
                "and deleted rows; export its current rows to plain Parquet"
            )


def _with_far_dates_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Python has no such dates. Databases store infinity as the largest number of the type."""
    if not (pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)):
        return column
    moments = column.to_numpy()
    ticks, years = moments.astype(np.int64), moments.astype("M8[Y]").astype(np.int64) + 1970
    is_infinite = abs(ticks) == 2 ** (column.type.bit_width - 1) - 1
    if not (is_far := (is_infinite | (years < 1) | (years > 9999)) & ~np.isnat(moments)).any():
        return column
    far = np.where(is_infinite, np.where(ticks < 0, "-infinity", "infinity"), moments.astype(str))
    return pc.if_else(is_far, far, pc.if_else(is_far, None, column).cast(pa.string()))


def _read_part(part: Path, root: Path) -> pa.Table:
    """Its columns: first a data frame's named index, and last those of folders like `year=2024`."""
    with unreadable_as(part, "Parquet"), pq.ParquetFile(part, **_SPARK_TIMES) as file:
        table = file.read()
        table.validate(full=True)
        for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
            name, values = None, range(0)  # the description may outlive columns and rows
            if isinstance(index, dict):  # a range, which is stored as its ends
                name, values = index["name"], range(index["start"], index["stop"], index["step"])
            elif index in table.column_names:
                name, values, table = index, table[index], table.drop_columns(index)
            if name and not str(name).startswith("__") and len(values) == len(table):
                table = table.add_column(0, str(name), pa.table({"index": values})[0])
    for folder in part.relative_to(root).parts[:-1]:
        name, sign, value = map(unquote, folder.partition("="))
        if sign and name not in table.column_names:
            cell = pa.scalar(None if value == _NO_VALUE else value, pa.string())
            table = table.append_column(name, pa.repeat(cell, len(table)))
    return table
