"""A user's own file, read as the command line reads it."""

import hashlib

from priorflow.cli.reader import read_table

from experiments import settings
from experiments.config import Dataset
from experiments.datasets import splits
from experiments.datasets.prepared import Table
from experiments.errors import PipelineError, unknown

_READER_KEYS = {"target", "sheet", "no_header", "encoding", "separator", "decimal", "date_order"}


def read_users_table(name: str, entry: Dataset) -> Table:
    path = settings.checkout() / str(entry.path)
    task = None if entry.task == "density" else entry.task
    kinds = ({entry.group_by: "categorical"} if entry.group_by else {}) | entry.column_kinds
    try:
        options = entry.model_dump(include=_READER_KEYS)
        table = read_table(path, task=task, drop=entry.drop, kinds=kinds, **options)
    except ValueError as error:
        raise PipelineError(f"datasets.{name}: {error}") from None
    frame, column_kinds = table.features.copy(), dict(table.kinds)

    if by := entry.group_by or entry.order_by:
        if by not in column_kinds:
            raise PipelineError(f"datasets.{name}: {unknown('column', by, column_kinds)}")
        if frame[by].isna().any():
            line = frame[by].isna().idxmax()
            raise PipelineError(
                f"{path}, line {line}: column {by!r} is empty, but decides the splits"
            )
    if entry.group_by:
        groups = frame[entry.group_by].astype(str).str.strip().str.casefold()
        kind, cuts = "grouped", splits.grouped_splits(groups, entry.splits, entry.test_fraction)
        del column_kinds[entry.group_by]  # every test group is new, so its name says nothing
    elif entry.order_by:
        if column_kinds[entry.order_by] == "categorical":
            raise PipelineError(f"{path}: `order_by` needs dates or numbers, and {by!r} holds text")
        times = frame[entry.order_by]
        kind, cuts = "time-ordered", splits.ordered_splits(times, entry.splits, entry.test_fraction)
    else:
        kind, cuts = "random", splits.random_splits(len(frame), entry.splits, entry.test_fraction)

    target = None if table.target is None else str(table.target.name)
    if target is not None:
        frame[target] = table.target
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return Table(frame, table.task, target, column_kinds, cuts, kind, sha256)
