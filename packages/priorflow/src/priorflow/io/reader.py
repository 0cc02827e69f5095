"""The one way from a user's file to a table that an estimator takes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd

from priorflow.io.columns import ColumnReader
from priorflow.io.errors import InputError, check_choice, check_limit, listed, quoted
from priorflow.io.files import Sheet, read_sheet
from priorflow.io.layout import Source
from priorflow.io.text import as_text, match_names, name_key, without_gaps
from priorflow.table.schema import KINDS

TASKS = ("regression", "classification", "density")

_FEW_CLASSES = 20


@dataclass
class TypedTable:
    """Typed columns, indexed by line or row number, and the sheet that they were read from."""

    features: pd.DataFrame
    target: pd.Series | None
    task: str
    kinds: dict[str, str]
    sheet: Sheet
    memory: dict[str, Any]  # what `read_for_model` should know of this file; JSON holds it


def read_for_fit(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    task: str | None = None,
    drop: Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    skip_missing_target: bool = False,
    **options: Any,
) -> TypedTable:
    """Read a table to fit on, inferring the task and the kinds that are not given.

    `options` are those of `ReadingOptions`. Any fault raises `InputError`, which names its place.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "a.csv").write_text("Zip;Price\\n007;1,5\\n120;2\\n007;3\\n")
    ...     table = read_for_fit(Path(folder, "a.csv"), target="price")
    >>> table.task, table.kinds, table.target.tolist()
    ('regression', {'Zip': 'categorical'}, [1.5, 2.0, 3.0])
    """
    check_choice("--task", task, TASKS)
    if task is not None and (task == "density") != (target is None):
        need = "models every column and takes no" if target else "needs"
        raise InputError(f"{path}: --task {task} {need} --target")
    for kind in (kinds or {}).values():
        check_choice("a column's kind", kind, KINDS)
    sheet = read_sheet(Source(path=Path(path), wanted=[target] if target else [], **options))
    reader = ColumnReader(sheet)
    declared = {_find(sheet, name): kind for name, kind in (kinds or {}).items()}
    left_out = {_find(sheet, name) for name in drop}
    outcomes = None
    if target is not None:
        target = _find(sheet, target)
        task = task or _infer_task(reader, target, declared.get(target))
        outcomes = _read_target(reader, target, task, skip_missing_target)
        _check_outcomes(outcomes, task, f"{path}, column {quoted(target)}")
    names = [name for name in sheet.cells if name != target and name not in left_out]
    if not names:
        raise InputError(f"{path}: no column is left to learn from; is --separator needed?")
    found = {name: declared.get(name) or reader.infer_kind(name) for name in names}
    remedy = (
        "; correct the cell, declare it a gap with --missing, "
        "or pass --categorical or --drop with the column's name"
    )
    features = pd.DataFrame({name: reader.read(name, found[name], remedy) for name in names})
    _note_marks(reader, sheet.source.missing or ())
    memory = {
        "habits": reader.habits,
        "columns": list(sheet.cells),
        "has_header": sheet.has_header,
        "missing": sheet.source.missing,
    }
    return TypedTable(features, outcomes, task or "density", found, sheet, memory)


def read_for_model(
    path: str | os.PathLike[str],
    kinds: Mapping[str, str],
    task: str,
    memory: Mapping[str, Any],
    *,
    target: str | None = None,
    skip_missing_target: bool = False,
    **options: Any,
) -> TypedTable:
    """Read the columns of a fitted model as their fitted `kinds`, and `target` if it is given."""
    was_unnamed = not memory.get("has_header", True)
    source = Source(path=Path(path), wanted=[*kinds], fitted_without_header=was_unnamed, **options)
    declared = source.missing or []
    sheet = read_sheet(replace(source, missing=[*(memory.get("missing") or ()), *declared]))
    if not sheet.has_header:
        _name_by_position(sheet, list(kinds), memory.get("columns"), memory.get("target") or target)
    columns = match_names(kinds, sheet.cells)
    if missing := [name for name in kinds if name not in columns]:
        raise InputError(
            f"{path}: missing column {listed(missing)}, which the model was fitted on; "
            f"the header has {listed(sheet.cells)}"
        )
    reader = ColumnReader(sheet, memory.get("habits"))
    outcomes = None
    if target is not None:
        outcomes = _read_target(reader, _find(sheet, target), task, skip_missing_target)
    features = pd.DataFrame({name: reader.read(columns[name], kinds[name]) for name in kinds})
    _note_marks(reader, declared)
    return TypedTable(features, outcomes, task, dict(kinds), sheet, dict(memory))


def _note_marks(reader: ColumnReader, declared: Iterable[str]) -> None:
    for option, names in reader.marked.items():
        reader.sheet.notes.append(f"took {quoted(option)} for a gap in {listed(names, 8)}")
    if idle := [option for option in declared if option not in reader.marked]:
        reader.sheet.notes.append(f"no cell that was read matches --missing {listed(idle)}")


def _find(sheet: Sheet, name: str) -> str:
    """The column that the user means: by name in any spelling, or as "first" or "last"."""
    name, names = str(name), list(sheet.cells)
    ends = {"first": names[0], "last": names[-1]}
    if found := match_names([name], names).get(name) or ends.get(name):
        return found
    close = [each for each in names if name_key(name) in name_key(each)]
    if len(close) != 1:
        close = get_close_matches(name, names, 1) if sheet.has_header else []
    hint = f"did you mean {quoted(close[0])}? " if close else ""
    if "," in name and all(match_names([part], names) for part in name.split(",")):
        hint = "repeat the option for each column; "
    raise InputError(
        f"{sheet.source.path}: no column {quoted(name)}; {hint}the columns are {listed(names)}"
    )


def _name_by_position(
    sheet: Sheet, features: list[str], trained: list[str] | None, target: str | None
) -> None:
    """Without a header, a file has the training file's columns, with or without the target."""
    full = trained or [*features, target or "target"]
    choices = (full, [name for name in full if name != target], features)
    for names in choices:
        if len(names) == sheet.cells.shape[1]:
            sheet.cells.columns = pd.Index(names)
            return
    raise InputError(
        f"{sheet.source.path}: without a header, a row needs "
        f"{' or '.join(map(str, sorted(set(map(len, choices)))))} cells, as in the training file; "
        f"{sheet.unit} {sheet.cells.index[0]} has {sheet.cells.shape[1]}"
    )


def _infer_task(reader: ColumnReader, target: str, kind: str | None) -> str:
    if kind == "categorical":
        return "classification"
    kind = kind or reader.infer_kind(target, stray_share=0.5)
    if kind == "date":
        raise InputError(
            f"{reader.sheet.source.path}, column {quoted(target)}: the target holds dates; "
            "turn them into numbers, such as the days since a start"
        )
    if kind == "categorical":
        labels = reader.read(target, kind).dropna()
        if labels.nunique() > max(_FEW_CLASSES, len(labels) / 2):
            raise reader.sheet.error(
                target,
                labels.index[0],
                f"the target has {labels.nunique():,} different texts, such as "
                f"{quoted(labels.iloc[0])}, in {len(labels):,} rows; if they are numbers, write "
                "them as such and pass --task regression, or else pass --task classification",
            )
        return "classification"
    numbers = reader.read(target, "numeric", "; if it is a class, pass --task classification")
    return "classification" if numbers.nunique() == 2 else "regression"


def _read_target(reader: ColumnReader, name: str, task: str, skip_missing: bool) -> pd.Series:
    """The target. With `skip_missing`, the rows that lack it leave the sheet."""
    sheet = reader.sheet
    outcomes = reader.read(name, "numeric" if task == "regression" else "categorical")
    gaps = outcomes.index[outcomes.isna()]
    if len(gaps) == len(outcomes):
        raise sheet.error(name, gaps[0], "the target is missing, here and in every other row")
    # A cell that holds something can be a gap only by --missing, which is leave enough to skip it.
    cells = as_text(sheet.cells[name][gaps])
    is_declared = cells.index.isin(without_gaps(cells, words_count=task != "regression").index)
    unexpected = cells[~is_declared] if name in set().union(*reader.marked.values()) else cells
    if len(unexpected) and not skip_missing:
        others = f", as in {len(unexpected) - 1:,} more" if len(unexpected) > 1 else ""
        cause = f" ({quoted(unexpected.iloc[0])} marks a gap)" if unexpected.iloc[0] else ""
        raise sheet.error(
            name,
            unexpected.index[0],
            f"the target is missing{cause}{others}; fill it in, or pass --skip-missing-target",
        )
    if len(gaps):
        sheet.notes.append(f"skipped {len(gaps):,} row(s) without a target")
        sheet.cells = sheet.cells.drop(gaps)
    return outcomes.drop(gaps)


def _check_outcomes(outcomes: pd.Series, task: str, where: str) -> None:
    if task == "classification":
        check_limit(where, outcomes.nunique(), "classes")
    if outcomes.nunique() < 2:
        raise InputError(f"{where}: the target is {quoted(outcomes.iloc[0])} in every row")
