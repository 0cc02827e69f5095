"""JSON files that appear whole or not at all."""

import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any


def write_json(path: Path, kind: str, content: dict[str, Any]) -> None:
    """A file that is replaced keeps its permissions, and a link to it stays a link."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8") as file:
            with suppress(OSError):  # There may be no old file, and some disks have no modes.
                shutil.copymode(path, partial)
            file.write(json.dumps({"kind": kind, "version": 1, **content}))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.pop("kind", None) != kind:
        raise ValueError(f"{path} is not a saved {kind}, or is damaged")
    if (version := content.pop("version", None)) != 1:
        raise ValueError(f"{path} has format version {version}; this release reads version 1")
    return content
