"""Check the configuration, verify and read the tables, and cut their splits."""

import hashlib
import os

import pandas as pd

from experiments.config import Dataset
from experiments.datasets import splits
from experiments.datasets.dependencies import link
from experiments.datasets.fetch import fetch_all
from experiments.datasets.prepared import Prepared, Table
from experiments.datasets.registry import ArenaFile, Source, registry
from experiments.engine.cache import digest, write_json
from experiments.errors import PipelineError, unknown
from experiments.reporting.scores import RESERVED
from experiments.scoring import metric_function
from experiments.study import Study, code_of, scoring_code_of
from priorflow.table.schema import infer_column_kinds


def run(study: Study) -> None:
    for name, entry in study.config.datasets.items():
        if entry.path is None and name not in registry():
            problem = unknown("data set", name, registry())
            raise PipelineError(f"{problem} (a file of your own needs `path` and `target`)")
    for name, metric in study.config.metrics.items():
        if name in RESERVED:
            raise PipelineError(f"metrics.{name}: the table of scores has that name already")
        metric_function(name, metric.function)
    if os.environ.get("DVC_STAGE") == "prepare":  # else DVC would miss the next edit of a new file
        link(study.config)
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
            pooled = [model for model in entry.models if study.config.models[model].folds]
            if pooled and not Prepared(folder / name).has_plain_outcomes:
                print(
                    f"prepare  {name}: with atoms, censoring, an exposure or weights, `folds` does "
                    f"not apply: one plain fit of {', '.join(pooled)}",
                    flush=True,
                )
        # As outputs, these make DVC run the later stages after any edit that matters to them.
        metrics = {name: each.model_dump() for name, each in study.config.metrics.items()}
        scoring = scoring_code_of(each["function"] for each in metrics.values())
        write_json(folder / "scoring.json", {"code": scoring, "metrics": metrics}, indent=1)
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
    )
