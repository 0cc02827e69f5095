"""A user's own file, read as the command line reads it."""

import hashlib
from dataclasses import fields
from pathlib import Path

import pandas as pd

from experiments import settings
from experiments.config import Dataset
from experiments.datasets import splits
from experiments.datasets.prepared import Table
from experiments.errors import PipelineError
from priorflow.io.options import ReadingOptions, respell_flags
from priorflow.io.parquet import files_of
from priorflow.io.reader import TypedTable, read_for_fit
from priorflow.io.roles import ROLES

_READER_KEYS = {"target", "task", "drop", "skip_missing_target"}
_READER_KEYS |= {option.name for option in fields(ReadingOptions)}


def read_users_table(name: str, entry: Dataset) -> Table:
    path = settings.checkout() / Path(str(entry.path)).expanduser()
    roles, options = (entry.model_dump(include=keys) for keys in (set(ROLES), _READER_KEYS))
    try:
        table = read_for_fit(path, kinds=entry.column_kinds, roles=roles, **options)
    except ValueError as error:
        raise PipelineError(f"datasets.{name}: {respell_flags(str(error), ': ')}") from None
    for note in table.sheet.notes:
        print(f"prepare  {name}: {respell_flags(note, ': ')}", flush=True)
    frame, (split_kind, cuts) = table.features.copy(), _split(table, entry, path)
    target = None if table.target is None else str(table.target.name)
    for column in (table.target, table.weights):
        if column is not None:
            frame[column.name] = column
    return Table(
        frame=frame,
        task=table.task,
        target=target,
        column_kinds={name: table.kinds[name] for name in table.needed},
        splits=cuts,
        split_kind=split_kind,
        sha256=_sha256(path),
        roles={role: name for role, name in table.roles.items() if name in frame and role in ROLES},
        ranges=table.ranges,
        may_have_atoms=True,
        series_by=entry.series_by,
    )


def _split(table: TypedTable, entry: Dataset, path: Path) -> tuple[str, list[splits.Split]]:
    def column_of(role: str) -> pd.Series | None:
        column = table.features.get(table.roles.get(role))
        if column is not None and column.isna().any():
            place = f"{path}, {table.sheet.unit} {column.isna().idxmax()}"
            raise PipelineError(f"{place}: {column.name!r} decides the splits, but is empty")
        return column

    groups, times, sizes = (
        column_of("group_by"),
        column_of("order_by"),
        (entry.splits, entry.test_fraction),
    )
    by_group = None if groups is None else splits.grouped_splits(groups, *sizes)
    if times is None:
        at_random = splits.random_splits(len(table.features), *sizes)
        return ("grouped", by_group) if by_group else ("random", at_random)
    if times.dtype.kind not in "fM":
        problem = f"`order_by` needs dates or numbers, and {times.name!r} holds text"
        raise PipelineError(f"{path}: {problem}")
    in_time = splits.ordered_splits(times, *sizes)
    return "time-ordered", splits.shared_rows(in_time, by_group) if by_group else in_time


def _sha256(path: Path) -> str:
    """Of the file, or of a folder's Parquet parts end to end."""
    digest = hashlib.sha256()
    for part in files_of(path):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
