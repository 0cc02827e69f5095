"""The public data sets of registry.yaml, and how each becomes a table."""

import functools
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel
from ruamel.yaml import YAML

from experiments import settings
from experiments.config import Task


class PublishedFile(BaseModel, extra="forbid"):
    name: str
    sha256: str
    url: str
    member: str | None = None
    maf_part: Literal["validation", "test"] | None = None


class ArenaFile(BaseModel, extra="forbid"):
    """A table that the user supplies, whose column `test` marks TabArena's first split."""

    file: str
    metric: Literal["rmse", "1-auc", "log_loss"]
    categorical: list[str] = []

    def find(self) -> Path | None:
        mirror = settings.data_mirror()
        return path if mirror and (path := mirror / "tabarena" / self.file).is_file() else None


class Source(BaseModel, extra="forbid"):
    task: Task
    credit: str
    licence: str
    files: list[PublishedFile] = []
    arena: ArenaFile | None = None
    read: dict[str, Any] = {}
    target: str | None = None
    drop: list[str] = []
    relabel: dict[str, str] = {}
    splits: int = 5

    def read_file(self, path: Path) -> pd.DataFrame:
        if path.suffix == ".npy":
            table = pd.DataFrame(np.load(path))
        elif path.suffix in (".xls", ".xlsx"):
            with warnings.catch_warnings():
                # pandas 3 announces other engines. Ours are those that priorflow installs.
                warnings.filterwarnings("ignore", "The (xlrd|default) engine")
                table = pd.read_excel(path, **self.read)
        else:
            table = pd.read_csv(path, **self.read)
        table.columns = [
            f"column_{c + 1}" if isinstance(c, int) else c.strip() for c in table.columns
        ]
        if self.relabel:
            table[self.target] = table[self.target].replace(self.relabel)
        return table.drop(columns=self.drop)


@functools.cache
def registry() -> dict[str, Source]:
    entries = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
    return {name: Source.model_validate(entry) for name, entry in entries.items()}


def is_absent(name: str) -> bool:
    """Whether this is a table of TabArena that the user has not supplied."""
    source = registry().get(name)
    return bool(source and source.arena and not source.arena.find())
