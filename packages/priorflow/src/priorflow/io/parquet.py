"""A Parquet file, or a folder of them, with every column in its stored type."""

import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from priorflow.io.errors import InputError, check_limit, listed, unreadable_as
from priorflow.io.layout import Layout, Source
from priorflow.io.text import tidy

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def files_of(path: Path) -> list[Path]:
    """The file itself; or a folder's parts, without its writer's records, part-2 before part-10."""
    if not path.is_dir():
        return [path]
    parts = [
        part
        for part in path.rglob("*")
        if part.is_file() and not any(name[0] in "._" for name in part.relative_to(path).parts)
    ]
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def read_parquet(source: Source) -> tuple[pd.DataFrame, Layout]:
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
        pandas_types = {tidy(each["field_name"]): each for each in described}
    cells = pd.DataFrame(
        {at: pd.arrays.ArrowExtensionArray(column) for at, column in enumerate(table.columns)}
    )
    names = [tidy(name) for name in table.column_names]
    return cells.set_axis(cells.index + 1), Layout(names, 1, True, pandas_types=pandas_types)


def _read_part(part: Path, root: Path) -> pa.Table:
    """Its columns: first a data frame's named index, and last those of folders like `year=2024`."""
    with unreadable_as(part, "Parquet"), pq.ParquetFile(part) as file:
        table = file.read()
        table.validate(full=True)
        for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
            if isinstance(index, str):
                name, values = index, table[index]
                table = table.drop_columns(name)
            else:  # a range, which is stored as its ends
                name, ends = index["name"], (index["start"], index["stop"], index["step"])
                values = pa.array(range(*ends)[: len(table)], pa.int64())
            if name and not str(name).startswith("__") and len(values) == len(table):
                table = table.add_column(0, str(name), values)
    for folder in part.relative_to(root).parts[:-1]:
        name, sign, value = map(unquote, folder.partition("="))
        if sign and name not in table.column_names:
            cell = pa.scalar(None if value == _NO_VALUE else value, pa.string())
            table = table.append_column(name, pa.repeat(cell, len(table)))
    return table
