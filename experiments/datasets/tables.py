"""From an entry of `datasets` to its table and splits."""

import hashlib
from dataclasses import replace

import pandas as pd

from experiments.config import Dataset
from experiments.datasets import splits
from experiments.datasets.everyday import everyday_tables
from experiments.datasets.fetch import fetch_all
from experiments.datasets.prepared import Table
from experiments.datasets.registry import ArenaFile, Source, registry
from experiments.engine.cache import digest
from experiments.engine.plugins import load_function
from experiments.errors import PipelineError, unknown
from priorflow.table.schema import infer_column_kinds

_EVERYDAY_TEST_FRACTION = 0.25


def check_entry(name: str, entry: Dataset) -> None:
    """Name the mistakes that show before any table is read."""
    base, known = str(entry.base), [*registry(), *everyday_tables()]
    if entry.path is None and base not in known:
        problem = unknown("data set", base, known)
        raise PipelineError(f"{problem} (a file of your own needs `path` and `target`)")
    if entry.split_function:
        load_function(f"datasets.{name}.split", entry.split_function)
    elif not entry.path and base in registry() and entry.splits > (most := registry()[base].splits):
        raise PipelineError(
            f"datasets.{name}.splits is {entry.splits}, but the most it has is {most}"
        )


def read_table(name: str, entry: Dataset) -> Table:
    if entry.path:
        from experiments.datasets.user_files import read_users_table

        table = read_users_table(name, entry)
    elif entry.base in registry():
        table = _published_table(str(entry.base), entry)
    else:
        table = _everyday_table(str(entry.base), entry)
    if path := entry.split_function:
        cuts = _chosen_splits(f"datasets.{name}.split", path, entry, table)
        table = replace(table, splits=cuts, split_kind=entry.split)
    return replace(table, train_rows=next(iter(entry.train_rows), None))


def _chosen_splits(place: str, path: str, entry: Dataset, table: Table) -> list[splits.Split]:
    function, cuts = load_function(place, path), []
    for index in range(entry.splits):
        try:
            chosen = function(table.features, table.outcomes, index, **entry.split_params)
            cuts.append(splits.chosen_split(chosen, len(table.frame), index))
        except Exception as error:
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise PipelineError(f"{place}: {entry.split} gave no split {index}: {cause}") from None
    return cuts


def _everyday_table(name: str, entry: Dataset) -> Table:
    source = everyday_tables()[name]
    X, y = source.load()
    return Table(
        frame=X.assign(**{source.target: y}),
        task=source.task,
        target=source.target,
        column_kinds=infer_column_kinds(X),
        splits=splits.random_splits(len(X), entry.splits, _EVERYDAY_TEST_FRACTION),
        split_kind="random",
        sha256=source.sha256(),
        credit=f"{source.source}, from the package {source.package}",
        purpose=source.purpose,
    )


def _published_table(name: str, entry: Dataset) -> Table:
    source = registry()[name]
    if source.arena:
        return _arena_table(name, source, source.arena)
    parts = [source.read_file(path) for path in fetch_all(name, source.files)]
    frame = pd.concat(parts, ignore_index=True)
    if len(parts) == 2:
        cuts = [splits.given_split(*map(len, parts))]
    else:
        cuts = splits.random_splits(len(frame), entry.splits)
    checksums = [file.sha256 for file in source.files]
    return Table(
        frame=frame,
        task=source.task,
        target=source.target,
        column_kinds=infer_column_kinds(frame.drop(columns=source.target or [])),
        splits=cuts,
        split_kind="standard",
        sha256=checksums[0] if len(parts) == 1 else digest(checksums),
        credit=f"{source.credit}; {source.licence}",
        purpose="design",
    )


def _arena_table(name: str, source: Source, arena: ArenaFile) -> Table:
    if (path := arena.find()) is None:
        raise PipelineError(f"{name} needs $PRIORFLOW_DATA_MIRROR/tabarena/{arena.file}")
    frame = pd.read_csv(path)
    if missing := {"test", source.target, *arena.categorical} - set(frame):
        raise PipelineError(f"{path} has no column {missing.pop()!r}")
    is_test = frame.pop("test").astype(bool)
    kinds = infer_column_kinds(frame.drop(columns=source.target))
    return Table(
        frame=pd.concat([frame[~is_test], frame[is_test]], ignore_index=True),
        task=source.task,
        target=source.target,
        column_kinds=kinds | dict.fromkeys(arena.categorical, "categorical"),
        splits=[splits.given_split(int((~is_test).sum()), int(is_test.sum()))],
        split_kind="standard",
        sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
        credit=f"{source.credit}; {source.licence}",
        purpose="design",
    )
