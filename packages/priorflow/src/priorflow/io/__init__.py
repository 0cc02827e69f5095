"""Files as people save them, to DataFrames and back. Nothing here imports torch."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from priorflow.io.errors import InputError
from priorflow.io.options import respell_flags

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["InputError", "read_table"]


def read_table(
    path: str | os.PathLike[str],
    *,
    column_kinds: Mapping[str, str] | None = None,
    drop: Iterable[str] = (),
    **options: Any,
) -> "pd.DataFrame":
    """Read delimited text, a workbook or Parquet as the command line reads it.

    Numbers are floats, dates keep their zone, and categories are text. `column_kinds` makes columns
    "numeric", "categorical", "date" or "text", and `drop` leaves some out. `options` are the fields
    of `priorflow.io.options.ReadingOptions`, such as `sheet` and `decimal`.

    What was skipped or assumed is told in a `UserWarning`. A fault raises `InputError`, a
    `ValueError` that names its place.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "export.csv")
    ...     _ = path.write_text("Zip;Price\\n007;1,5\\n120;2\\n")
    ...     read_table(path).to_dict("list")
    {'Zip': ['007', '120'], 'Price': [1.5, 2.0]}
    """
    # Imported here, as `priorflow --help` needs this package's options but not pandas.
    from priorflow.io.reader import read_for_fit

    drop = [drop] if isinstance(drop, str) else drop
    try:
        table = read_for_fit(path, kinds=column_kinds, drop=drop, **options)
    except InputError as error:
        raise InputError(respell_flags(str(error), "=")) from None
    for note in table.sheet.notes:
        warnings.warn(f"{path}: {respell_flags(note, '=')}", stacklevel=2)
    return table.features.reset_index(drop=True)
