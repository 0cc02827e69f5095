"""The one way from a user's file to a table that an estimator takes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.io.columns import ColumnReader
from priorflow.io.errors import InputError, check_choice, check_limit, listed, quoted
from priorflow.io.files import read_sheet
from priorflow.io.layout import Sheet, Source
from priorflow.io.roles import CENSORING, find_censoring, find_roles, read_outcomes, read_weights
from priorflow.io.text import match_names
from priorflow.table.kinds import KINDS
from priorflow.table.schema import is_free_text

TASKS = ("regression", "classification", "density")

_FEW_CLASSES = 20
_KINDS_OF_ROLES = {"group_by": "categorical", "exposure": "numeric"}


@dataclass
class TypedTable:
    """Typed columns, indexed by line or row number, and the sheet that they were read from.

    `roles` names the columns that have one of the `ROLES`. If one censors the target, `ranges`
    holds the outcomes, and `target` a finite end of each.
    """

    features: pd.DataFrame
    target: pd.Series | None
    task: str
    kinds: dict[str, str]
    sheet: Sheet
    memory: dict[str, Any]  # what `read_for_model` should know of this file; JSON holds it
    roles: dict[str, str] = field(default_factory=dict)
    ranges: NDArray[np.void] | None = None
    weights: pd.Series | None = None

    @property
    def outcomes(self) -> Any:
        """An estimator's `y`."""
        return self.target if self.ranges is None else self.ranges

    @property
    def needed(self) -> list[str]:
        """The columns that every file must have, which that of the groups need not."""
        return [name for name in self.kinds if name != self.roles.get("group_by")]

    def written_as(self, name: str) -> str:
        """The built-in kind of a column's cells."""
        return KINDS[self.kinds[name]].written_as

    def take(self, rows: NDArray[np.intp]) -> "TypedTable":
        """The rows at these positions."""
        parts = {name: getattr(self, name) for name in ("features", "target", "ranges", "weights")}
        taken = {name: part.take(rows) for name, part in parts.items() if part is not None}
        return replace(self, **taken)


def read_for_fit(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    task: str | None = None,
    drop: Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    roles: Mapping[str, str | None] | None = None,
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
        check_choice("a column's kind", kind, tuple(KINDS))
    sheet = read_sheet(Source(path=Path(path), wanted=[target] if target else [], **options))
    reader = ColumnReader(sheet)
    declared = {sheet.find_column(name): kind for name, kind in (kinds or {}).items()}
    left_out: set[str | None] = {sheet.find_column(name) for name in drop}
    target = None if target is None else sheet.find_column(target)
    named = find_roles(sheet, roles or {}, target, left_out)
    declared = {named[r]: kind for r, kind in _KINDS_OF_ROLES.items() if r in named} | declared
    outcomes, ranges, weights = None, None, None
    if needs_numbers := [role for role in ("exposure", *CENSORING) if role in named]:
        if target is None or task == "classification":
            raise InputError(f"--{needs_numbers[0]} does not apply to {task or 'density'}")
        task = "regression"
    if target is not None:
        task = task or _infer_task(reader, target, declared.get(target))
        outcomes, ranges = read_outcomes(reader, target, task, named, skip_missing_target)
        where, n_values = f"{path}, column {quoted(target)}", outcomes.nunique()
        check_limit(where, n_values if task == "classification" else 0, "classes")
        if n_values < 2 and "upper" not in named:
            raise InputError(f"{where}: the target is {quoted(outcomes.iloc[0])} in every row")
    if "weight" in named:
        weights = read_weights(reader, named["weight"])
    left_out |= {target, *(named.get(role) for role in ("weight", *CENSORING))}
    names = [name for name in sheet.cells if name not in left_out]
    if not names:
        raise InputError(f"{path}: no column is left to learn from; is --separator needed?")
    found = {name: declared.get(name) or reader.infer_kind(name) for name in names}
    remedy = "; correct the cell, declare it a gap with --missing, "
    remedy += "or pass --categorical or --drop with the column's name"
    features = pd.DataFrame({name: reader.read(name, found[name], remedy) for name in names})
    for name in names:
        is_guess = target is not None and found[name] == "categorical" and name not in declared
        if is_guess and is_free_text(features[name]):
            found[name], features[name] = "text", reader.read(name, "text")
    _note_marks(reader, sheet.source.missing or ())
    memory = {
        "habits": reader.habits,
        "columns": list(sheet.cells),
        "has_header": sheet.has_header,
        "missing": sheet.source.missing,
        "roles": named,
    }
    task = task or "density"
    return TypedTable(features, outcomes, task, found, sheet, memory, named, ranges, weights)


def read_for_model(
    path: str | os.PathLike[str],
    kinds: Mapping[str, str],
    task: str,
    memory: Mapping[str, Any],
    *,
    target: str | None = None,
    censoring: Mapping[str, str | None] | None = None,
    skip_missing_target: bool = False,
    **options: Any,
) -> TypedTable:
    """Read the columns of a fitted model as their fitted `kinds`, and `target` if it is given.

    The column of groups may be absent. `censoring` overrules the roles in `memory`.
    """
    was_unnamed, roles = not memory.get("has_header", True), dict(memory.get("roles", {}))
    needed = [name for name in kinds if name != roles.get("group_by")]
    source = Source(path=Path(path), wanted=needed, fitted_without_header=was_unnamed, **options)
    declared = source.missing or []
    sheet = read_sheet(replace(source, missing=[*(memory.get("missing") or ()), *declared]))
    if not sheet.has_header:
        _name_by_position(sheet, list(kinds), memory, memory.get("target") or target)
    columns = match_names(kinds, sheet.cells)
    if missing := [name for name in needed if name not in columns]:
        raise InputError(
            f"{path}: missing column {listed(missing)}, which the model was fitted on; "
            f"the header has {listed(sheet.cells)}"
        )
    reader = ColumnReader(sheet, memory.get("habits"))
    kinds = {name: kind for name, kind in kinds.items() if name in columns}
    outcomes, ranges = None, None
    if target is not None:
        target = sheet.find_column(target)
        named = find_censoring(sheet, censoring or {}, roles, target)
        outcomes, ranges = read_outcomes(reader, target, task, named, skip_missing_target)
    features = pd.DataFrame({name: reader.read(columns[name], kinds[name]) for name in kinds})
    _note_marks(reader, declared)
    return TypedTable(features, outcomes, task, kinds, sheet, dict(memory), roles, ranges)


def _note_marks(reader: ColumnReader, declared: Iterable[str]) -> None:
    for option, names in reader.marked.items():
        reader.sheet.notes.append(f"took {quoted(option)} for a gap in {listed(names, 8)}")
    if idle := [option for option in declared if option not in reader.marked]:
        reader.sheet.notes.append(f"no cell that was read matches --missing {listed(idle)}")


def _name_by_position(
    sheet: Sheet, features: list[str], memory: Mapping[str, Any], target: str | None
) -> None:
    """Without a header, a file has the training file's columns, with or without the target."""
    full = memory.get("columns") or [*features, target or "target"]
    outcome = [target, *(memory.get("roles", {}).get(role) for role in CENSORING)]
    choices = (full, [name for name in full if name not in outcome], features)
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
            problem = (
                f"the target has {labels.nunique():,} different texts, such as "
                f"{quoted(labels.iloc[0])}, in {len(labels):,} rows; if they are numbers, write "
                "them as such and pass --task regression, or else pass --task classification"
            )
            raise reader.sheet.error(target, labels.index[0], problem)
        return "classification"
    numbers = reader.read(target, "numeric", "; if it is a class, pass --task classification")
    return "classification" if numbers.nunique() == 2 else "regression"
