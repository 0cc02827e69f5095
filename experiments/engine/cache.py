"""Finished work, kept under the hash of everything that it depends on."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from priorflow.atomic import atomic_path

Record = dict[str, Any]


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    write_bytes(path, json.dumps(content, indent=indent).encode() + b"\n")


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        Path(temporary).write_bytes(content)


class Cache:
    """A folder of entries. Each is a JSON record, with any number of named files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, key: str) -> bool:
        return (self.folder / key / "record.json").is_file()

    def get(self, key: str) -> Record:
        return read_json(self.folder / key / "record.json")

    def put(self, key: str, record: Record, files: dict[str, bytes] | None = None) -> None:
        for name, content in (files or {}).items():
            write_bytes(self.folder / key / name, content)
        # Written last: an entry exists only once it is whole.
        write_json(self.folder / key / "record.json", record | {"key": key})

    def adopt(self, key: str, exported: Path) -> None:
        """Take an entry back from a stage's outputs, as after `dvc pull` into a fresh clone."""
        if key in self or not (exported / "record.json").is_file():
            return
        if (record := read_json(exported / "record.json")).get("key") == key:
            others = (file for file in exported.iterdir() if file.name != "record.json")
            self.put(key, record, {file.name: file.read_bytes() for file in others})

    def export(self, key: str, destination: Path) -> None:
        """Copy an entry's files, but not the hidden leftovers of an interrupted write."""
        destination.mkdir(parents=True, exist_ok=True)
        for file in (self.folder / key).glob("[!.]*"):
            shutil.copyfile(file, destination / file.name)
