"""A user's own file, read as the command line reads it."""

import hashlib
from dataclasses import fields
from pathlib import Path

from experiments import settings
from experiments.config import Dataset
from experiments.datasets import splits
from experiments.datasets.prepared import Table
from experiments.errors import PipelineError, unknown
from priorflow.io.options import ReadingOptions, respell_flags
from priorflow.io.parquet import files_of
from priorflow.io.reader import read_for_fit
from priorflow.io.text import match_names

_READER_KEYS = {"target", "task", "drop", "skip_missing_target"}
_READER_KEYS |= {option.name for option in fields(ReadingOptions)}


def read_users_table(name: str, entry: Dataset) -> Table:
    path = settings.checkout() / Path(str(entry.path)).expanduser()
    kinds = ({entry.group_by: "categorical"} if entry.group_by else {}) | entry.column_kinds
    try:
        table = read_for_fit(path, kinds=kinds, **entry.model_dump(include=_READER_KEYS))
    except ValueError as error:
        raise PipelineError(f"datasets.{name}: {respell_flags(str(error), ': ')}") from None
    for note in table.sheet.notes:
        print(f"prepare  {name}: {respell_flags(note, ': ')}", flush=True)
    frame, column_kinds = table.features.copy(), dict(table.kinds)

    kind, cuts = "random", splits.random_splits(len(frame), entry.splits, entry.test_fraction)
    if wanted := entry.group_by or entry.order_by:
        by = match_names([wanted], column_kinds).get(wanted)
        if by is None:
            raise PipelineError(f"datasets.{name}: {unknown('column', wanted, column_kinds)}")
        if frame[by].isna().any():
            line = frame[by].isna().idxmax()
            raise PipelineError(f"{path}, line {line}: {by!r} decides the splits, but is empty")
        if entry.group_by:
            groups = frame[by].astype(str).str.strip().str.casefold()
            kind, cuts = "grouped", splits.grouped_splits(groups, entry.splits, entry.test_fraction)
            del column_kinds[by]  # every test group is new, so its name says nothing
        elif column_kinds[by] == "categorical":
            raise PipelineError(f"{path}: `order_by` needs dates or numbers, and {by!r} holds text")
        else:
            cuts = splits.ordered_splits(frame[by], entry.splits, entry.test_fraction)
            kind = "time-ordered"

    target = None if table.target is None else str(table.target.name)
    if target is not None:
        frame[target] = table.target
    return Table(frame, table.task, target, column_kinds, cuts, kind, _sha256(path))


def _sha256(path: Path) -> str:
    """Of the file, or of a folder's Parquet parts end to end."""
    digest = hashlib.sha256()
    for part in files_of(path):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
