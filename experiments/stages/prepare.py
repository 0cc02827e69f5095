"""Check the configuration, verify and read the tables, and cut their splits."""

import pandas as pd

from experiments.config import Dataset
from experiments.datasets import splits
from experiments.datasets.fetch import fetch_all
from experiments.datasets.prepared import Table
from experiments.datasets.registry import registry
from experiments.engine.cache import digest, write_json
from experiments.errors import PipelineError, unknown
from experiments.study import Study, code_of
from priorflow.table.schema import infer_column_kinds


def run(study: Study) -> None:
    for name, entry in study.config.datasets.items():
        if entry.path is None and name not in registry():
            problem = unknown("data set", name, registry())
            raise PipelineError(f"{problem} (a file of your own needs `path` and `target`)")
    with study.replacing("prepare") as folder:
        code = {}
        for name, entry in study.config.datasets.items():
            table = _users_table(name, entry) if entry.path else _public_table(name, entry)
            table.write(folder / name)
            for model in entry.models:
                method = study.config.models[model].method_for(table.task)
                code[method] = code_of(method)
            print(
                f"prepare  {name}: {table.task}, {len(table.frame):,} rows, "
                f"{len(table.column_kinds)} features, {table.split_kind} splits: {entry.splits}",
                flush=True,
            )
        # As an output, this makes DVC run the later stages after any edit that matters to them.
        write_json(folder / "code.json", code, indent=1)


def _users_table(name: str, entry: Dataset) -> Table:
    from experiments.datasets.user_files import read_users_table

    return read_users_table(name, entry)


def _public_table(name: str, entry: Dataset) -> Table:
    source = registry()[name]
    if entry.splits > source.splits:
        raise PipelineError(
            f"datasets.{name}.splits is {entry.splits}, but the most it has is {source.splits}"
        )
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
    )
