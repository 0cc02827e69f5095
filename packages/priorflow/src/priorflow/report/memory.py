"""What a model remembers of its training file, in order to judge later ones."""

import hashlib
from typing import Any

from priorflow.io.reader import TypedTable
from priorflow.report.novelty import extents
from priorflow.report.overlap import row_memory


def memory_of(table: TypedTable) -> dict[str, Any]:
    """For JSON. `read_for_model` hands it back as the later table's `memory`."""
    learned = {"sha256": _digest(table), "extents": extents(table), "rows": row_memory(table)}
    return table.memory | learned


def is_the_training_table(table: TypedTable) -> bool:
    """Also where rows repeat too often to be told apart, or a file has no checksums of them."""
    return table.memory.get("sha256") == _digest(table)


def _digest(table: TypedTable) -> str:
    """Of the first rows as they were read, so that it is the same in every file format."""
    head = table.features[:100].to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(f"{len(table.features)}\n{head}".encode()).hexdigest()
